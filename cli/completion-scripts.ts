// Each script hands its words to `lanes __complete`, which prints a kind, and then lines of the form WORD<tab>HELP.
export type Shell = "bash" | "zsh" | "fish";

const bash = `_lanes() {
  local words=() count=0 word previous= kind help current=\${COMP_WORDS[COMP_CWORD]}
  # Bash splits words at = and :, so they are joined again.
  for word in "\${COMP_WORDS[@]:1:COMP_CWORD}"; do
    if [[ $count != 0 && ($word == [=:] || ($previous == [=:] && $word == [!-]*)) ]]; then
      words[count - 1]+=$word
    else
      words[count++]=$word
    fi
    previous=$word
  done
  [[ $current == [=:] ]] && current=
  local lead=\${words[count - 1]%"$current"} action=-f
  COMPREPLY=()
  {
    read -r kind
    while IFS=$'\\t' read -r word help; do COMPREPLY+=("\${word#"$lead"}"); done
  } < <(lanes __complete -- "\${words[@]}" 2>/dev/null)
  # The Bash of macOS has no compopt.
  if [[ $kind == files || $kind == folders ]]; then
    [[ $kind == folders ]] && action=-d
    compopt -o filenames 2>/dev/null
    while IFS= read -r word; do COMPREPLY+=("$word"); done < <(compgen "$action" -- "$current")
  elif [[ \${COMPREPLY[0]-} == *= ]]; then
    compopt -o nospace 2>/dev/null
  fi
  return 0
}
complete -F _lanes lanes
`;

const zsh = `#compdef lanes
_lanes() {
  local -a lines candidates
  lines=("\${(@f)$(lanes __complete -- "\${(@Q)words[2,CURRENT-1]}" "$PREFIX" 2>/dev/null)}")
  candidates=("\${(@)\${(@)lines[2,-1]%$'\\t'}/$'\\t'/:}")
  case $lines[1] in
    files) compset -P 1 '--*='; _files ;;
    folders) compset -P 1 '--*='; _files -/ ;;
    *) if [[ $candidates[1] == *= ]]; then _describe lanes candidates -S ''; else _describe lanes candidates; fi ;;
  esac
}
# As a file on fpath this is the function's body. Otherwise it only defines the function.
if [[ $funcstack[1] == _lanes ]]; then _lanes "$@"; else compdef _lanes lanes; fi
`;

const fish = `function __lanes_complete
    set -l words (commandline -opc)
    set -e words[1]
    set -l current (commandline -ct)
    set -l lines (lanes __complete -- $words "$current" 2>/dev/null)
    set -l lead (string match -r -- '^--[^=]*=' "$current")
    set -l path (string replace -r -- '^--[^=]*=' '' "$current")
    switch "$lines[1]"
        case files
            # An unknown command gets fish's own completion of files.
            set lines "$lead"(complete -C "__lanes_no_command $path")
        case folders
            set lines "$lead"(__fish_complete_directories "$path")
        case words
            set -e lines[1]
        case '*'
            return
    end
    string join -- \\n $lines
end
complete -c lanes -f -a '(__lanes_complete)'
`;

export const SCRIPTS: Record<Shell, string> = { bash, zsh, fish };
