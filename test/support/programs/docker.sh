#!/bin/bash
# Stands in for the Docker client, in a sandbox guest that has namespaces. It logs each call. As with Docker's vfs driver
# and --pid host, the container is a folder of its own, and `exec` starts a process that is not the caller's child, with
# only the image's variables and those that were named. `npm run test:vm` has the real one.
set -eu
echo "$*" >>"$(dirname "$(realpath "$0")")/calls"
readonly STATE=/workspace/.cache/docker
readonly ROOT=$STATE/root
variables=(PATH=/usr/bin:/bin:/toolkit HOME=/home/ml MODEL_DIR=/model PYTHONPATH=/app HF_HOME=/baked IN_IMAGE=yes)

mount_into_root() {
  mkdir -p "$ROOT$1"
  mount --rbind "$1" "$ROOT$1"
}

case $1 in
  pull) [[ $3 != missing ]] || { echo 'manifest unknown' >&2 && exit 1; } ;;
  run)
    mkdir -p "$ROOT/ckpt"
    echo 'of the image' >"$ROOT/ckpt/README"
    # NVIDIA's toolkit brings its programs into a container that has GPUs.
    if [[ $* == *--gpus* ]]; then
      printf '#!/bin/sh\necho "%s"\n' "$(nvidia-smi --list-gpus)" | install -D /dev/stdin "$ROOT/toolkit/nvidia-smi"
    fi
    mkfifo "$STATE/started"
    env -i PATH="$PATH:/usr/sbin:/sbin" setsid --fork unshare --mount "$0" first-process "$@"
    cat "$STATE/started" >"$STATE/pid"
    ;;
  first-process)
    mount --bind "$ROOT" "$ROOT"
    for path in /bin /lib* /usr /dev /proc; do mount_into_root "$path"; done
    for word; do [[ $word != --volume=* ]] || mount_into_root "${word#*:}"; done
    exec chroot "$ROOT" bash -c "echo \$\$ >$STATE/started; ${*: -1}"
    ;;
  inspect) cat "$STATE/pid" ;;
  exec)
    shift
    folder=/
    while [[ $1 == --* ]]; do
      value=${1#*=}
      case $1 in
        --workdir=*) folder=$value ;;
        --env=*=*) variables+=("$value") ;;
        --env=*) variables+=("$value=${!value}") ;;
      esac
      shift
    done
    shift
    # Only a command's pipe reaches the log once the client is gone, so the client passes on nothing but `env`.
    [[ $1 == env ]] || exec >/dev/null 2>&1
    ulimit -Sn 1024
    exec env -i "${variables[@]}" setsid --fork --wait \
      nsenter --target "$(<"$STATE/pid")" --mount --root env --chdir="$folder" "$@"
    ;;
esac
