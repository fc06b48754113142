#!/usr/bin/env bash
# Install reloc outside the checkout, from a built wheel and from a git URL, and build and locate with each.
# Takes the committed state, and needs the network for the dependencies.
#   benchmarks/install.sh
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
unset PYTHONPATH

python=$("$root/scripts/find-python")
git clone --quiet "$root" clone
"$python" -m venv venv
install() { venv/bin/pip install --quiet --constraint clone/constraints.txt "$@"; }

build_and_locate() {
    venv/bin/reloc build scene/capture --out "$1.reloc" --effort quick
    locate "$1"
}

locate() {
    located=$(venv/bin/reloc locate "$1.reloc" scene/medium/images --camera scene/medium/camera.yaml --json | grep -c '"status": "ok"')
    echo "$1: located $located of $(find scene/medium/images -type f | wc -l) queries, $SECONDS s in"
}

venv/bin/pip wheel --quiet --no-deps --wheel-dir dist ./clone
install "$(echo dist/reloc-*.whl)[mapping]"
venv/bin/python -m reloc_sim.atrium scene --small
build_and_locate wheel

venv/bin/pip uninstall --quiet --yes reloc
install "git+file://$work/clone" # the mapping tools are still there
build_and_locate git

echo "With only what a robot needs:"
"$python" -m venv --clear venv
install dist/reloc-*.whl
locate wheel
