#!/bin/bash
# Installs the package outside the checkout, from its tarball and from a git URL of HEAD, and uses each on the sandbox.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

# Any file that is made, removed or written to changes this, even one that is removed again: its folder's time moves.
fingerprint() {
  find node_modules -printf '%p %s %T@\n' | sort
}

use_command() {
  node_modules/.bin/lanes launch --sandbox --wait --issue 1 --intent cpu-small -- sh -c 'echo 42 >answer.txt' >verdict.json
  node_modules/.bin/lanes fetch --sandbox --issue 1 --to results >/dev/null
  [[ $(<results/outputs/answer.txt) == 42 ]] || fail "the output was not fetched"
  node_modules/.bin/lanes finalize --sandbox --issue 1 >/dev/null
  node --input-type=module -e 'import { Lanes } from "issue-lanes/operations";
    const { url, close } = await new Lanes({ sandbox: true }).dashboard();
    for (const path of ["", "main.js", "main.css"]) if (!(await fetch(url + path)).ok) throw new Error(path);
    close()'
}

# Here the packages that go in the runner's bundle lie beside Lanes, and not inside it.
use_runner() {
  node_modules/.bin/lanes launch --sandbox --detach --wait --timeout 5m --issue 2 --intent cpu-small -- true >/dev/null
}

use_library() {
  cp -r "$root/examples/orchestrator.ts" "$root/examples/own-program" .
  "$root/node_modules/.bin/tsc" --strict --skipLibCheck --module node16 --target es2022 --types node \
    --typeRoots "$root/node_modules/@types" orchestrator.ts own-program/index.ts
  node orchestrator.js from-library
  [[ $(<from-library/outputs/accuracy.txt) == 0.97 ]] || fail "the library fetched no output"
  node --input-type=module -e 'import { Lane, Lanes, LaneError } from "issue-lanes"; if (!(Lane && Lanes && LaneError)) throw 1'
  (
    eval "$(node_modules/.bin/lanes sandbox env)"
    cd own-program
    rm index.ts
    pulumi stack init dev
    pulumi up --yes --skip-preview --non-interactive
    ../node_modules/.bin/lanes wait --issue 7 --lane-suffix own >/dev/null
    pulumi destroy --yes --skip-preview --non-interactive
  )
}

# The installs need the network. What follows them gets none.
if [[ ${1:-} == --installed ]]; then
  export LANES_HOME=$PWD/../home-$2
  trap 'node_modules/.bin/lanes sandbox stop >/dev/null' EXIT
  before=$(fingerprint)
  use_command
  [[ $2 == git ]] || use_library
  [[ $2 == git ]] || use_runner
  diff <(echo "$before") <(fingerprint) || fail "something was written among the installed packages"
  exit
fi

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
(cd "$root" && npm pack --silent --pack-destination "$scratch" >/dev/null)
for source in tarball git; do
  mkdir "$scratch/$source"
  cd "$scratch/$source"
  echo '{ "private": true }' >package.json
  if [[ $source == git ]]; then package=git+file://$root; else package=$(echo "$scratch"/*.tgz); fi
  npm install --no-audit --no-fund --loglevel error "$package"
  "$root/scripts/loopback-only.sh" "$root/scripts/test-package.sh" --installed "$source"
  echo "The package works when installed from the $source source."
done
