import { join, quote } from "shlex";

const RESERVED_WORD = /^(if|then|elif|else|fi|time|for|in|until|while|do|done|case|esac|coproc|select|function)$/;

/** A Bash command line that runs exactly `argv`. */
export function commandLine([program = "", ...args]: string[]): string {
  // Unquoted, the shell would take these first words for a keyword or an assignment, and not for a program.
  const isSyntax = quote(program) === program && (RESERVED_WORD.test(program) || program.includes("="));
  return [isSyntax ? `'${program}'` : quote(program), ...(args.length > 0 ? [join(args)] : [])].join(" ");
}
