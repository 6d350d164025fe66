#!/usr/bin/env bash
# Build the wheel, install it with no extra, and use it away from the checkout.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
cd "$(mktemp -d)"
trap 'rm -rf "$PWD"' EXIT
export CDNET_CACHE=$PWD/cache

"${PYTHON:-python3}" -m venv venv
venv/bin/pip wheel --quiet --no-deps "$checkout"
venv/bin/pip install --quiet --no-compile --constraint "$checkout/constraints.txt" cdnet-*.whl
PATH=$PWD/venv/bin:$PATH

cdnet train --config=quickstart --config.train.epochs=1
cdnet predict runs/quickstart "$(find cache -name rust_0000.png)" --explain=pictures | grep synthetic
test -s pictures/rust_0000.png.heat.jpg
for folder in static templates; do
    diff -r "$checkout/cdnet/report/$folder" venv/lib/*/site-packages/cdnet/report/"$folder"
done
(cdnet export runs/quickstart 2>&1 || true) | grep -F '[onnx]'
