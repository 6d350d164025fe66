#!/usr/bin/env bash
# Train on every worker of a TPU VM, after tpu-install.sh:
#   launch/tpu.sh NAME ZONE --config=pdr2018 --config.data.path=gs://... --workdir=gs://...
# Ctrl-C makes the workers save and stop. The job outlives a lost connection or a closed terminal,
# and the same command then follows it again.
# WORKER_CACHE sets the workers' CDNET_CACHE, and PYTHON names their interpreter.
# With DRY_RUN=1, print the command and run nothing.
set -euo pipefail

if (($# < 3)) || [[ $1 == -* || $2 == -* ]]; then
    echo "Usage: $0 NAME ZONE --config=CONFIG --workdir=gs://BUCKET/RUN [more arguments]" >&2
    exit 2
fi
name=$1 zone=$2
shift 2
if [[ " $* " != *" --workdir"[=\ ]gs://* ]]; then
    echo "The workers share no disk: give --workdir=gs://BUCKET/RUN" >&2
    exit 2
fi

launch=$(date +%s)-$$-$RANDOM
trainer=(env "JAX_PLATFORMS=tpu,cpu" ${WORKER_CACHE:+"CDNET_CACHE=$WORKER_CACHE"}
    "${PYTHON:-python3}" -m cdnet.main train --distributed "$@")

# Runs tpu-worker.sh on every worker with the action given, or prints the command that would.
on_workers() {
    local remote command
    remote=(bash -c "$(< "$(dirname "$0")/tpu-worker.sh")" tpu-worker "$1" "$launch" "${trainer[@]}")
    command=(gcloud compute tpus tpu-vm ssh "$name" "--zone=$zone" --worker=all
        "--command=$(printf '%q ' "${remote[@]}")")
    if [[ -n ${DRY_RUN:-} ]]; then
        printf '%q ' "${command[@]}"
        echo
    else
        "${command[@]}"
    fi
}

# Ctrl-C ends gcloud, but no signal crosses SSH. So a second connection stops the job.
stop() {
    trap - INT
    echo "Stopping the workers, which save first." >&2
    on_workers stop || exit $?
    exit 130
}
trap stop INT
on_workers run
