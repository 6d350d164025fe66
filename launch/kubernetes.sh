#!/usr/bin/env bash
# Train as a Kubernetes JobSet, one pod per GPU node, from an image built with launch/Dockerfile:
#   launch/kubernetes.sh IMAGE --config=pdr2018 --config.data.path=gs://... --workdir=gs://...
# These environment variables configure the job: NAME (by default a new one, cdnet-XXXXXXXX),
# NODES (default 2), GPUS (per node, default 4) and WORKER_CACHE (the pods' CDNET_CACHE).
# With DRY_RUN=1, print the manifest and apply nothing.
set -euo pipefail

if (($# < 2)) || [[ $1 == -* ]]; then
    echo "Usage: $0 IMAGE --config=CONFIG --workdir=gs://BUCKET/RUN [more arguments]" >&2
    exit 2
fi
if [[ " $* " != *" --workdir"[=\ ]gs://* ]]; then
    echo "A pod's disk vanishes with it: give --workdir=gs://BUCKET/RUN" >&2
    exit 2
fi
nodes=${NODES:-2} gpus=${GPUS:-4}
if [[ ! $nodes =~ ^[1-9][0-9]*$ || ! $gpus =~ ^[0-9]+$ ]]; then
    echo "NODES ($nodes) must be a whole number from 1, and GPUS ($gpus) one from 0." >&2
    exit 2
fi

# Values go in as JSON, which is YAML. Kubernetes reads $(NAME) in them, unless the $ is doubled.
manifest=$("${PYTHON:-python3}" - "$(dirname "$0")/jobset.yaml" "$nodes" "$gpus" "$@" << 'PYTHON'
import json, os, pathlib, secrets, string, sys

template, nodes, gpus, image, *words = sys.argv[1:]
values = {
    "name": os.environ.get("NAME") or f"cdnet-{secrets.token_hex(4)}",
    "nodes": int(nodes),
    "gpus": int(gpus),
    "platforms": "cuda,cpu" if int(gpus) else "cpu",
    "cache": os.environ.get("WORKER_CACHE", "/tmp/cdnet"),
    "image": image,
    "arguments": [word.replace("$", "$$") for word in ("train", "--distributed", *words)],
}
text = string.Template(pathlib.Path(template).read_text())
print(text.substitute({key: json.dumps(value, ensure_ascii=False) for key, value in values.items()}))
PYTHON
)
if [[ -n ${DRY_RUN:-} ]]; then
    echo "$manifest"
else
    kubectl apply --filename=- <<< "$manifest"
fi
