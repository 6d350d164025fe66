#!/usr/bin/env bash
# Install this checkout, and the Python that it needs, on every worker of a TPU VM:
#   launch/tpu-install.sh NAME ZONE
# Everything goes into ~/.cdnet-tpu on the workers, where tpu.sh looks first.
set -euo pipefail

if (($# != 2)) || [[ $1 == -* || $2 == -* ]]; then
    echo "Usage: $0 NAME ZONE" >&2
    exit 2
fi
name=$1 zone=$2

folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT
tar -czf "$folder/cdnet-source.tar.gz" -C "$(dirname "$0")/.." --exclude=__pycache__ \
    .python-version pyproject.toml constraints.txt README.md LICENSE cdnet configs
gcloud compute tpus tpu-vm scp "$folder/cdnet-source.tar.gz" "$name:" "--zone=$zone" --worker=all

# The stock image's Python is too old, so uv fetches the one that .python-version names.
gcloud compute tpus tpu-vm ssh "$name" "--zone=$zone" --worker=all --command='set -e
rm -rf ~/.cdnet-tpu/source
mkdir -p ~/.cdnet-tpu/source
cd ~/.cdnet-tpu/source
tar -xzf ~/cdnet-source.tar.gz
python3 -m pip install --quiet --upgrade --target ../uv uv
../uv/bin/uv venv --allow-existing ../venv
../uv/bin/uv pip install --python ../venv --constraint constraints.txt \
    --reinstall-package cdnet ".[tpu,gcs]"'
