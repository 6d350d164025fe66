#!/usr/bin/env bash
# Train with N processes on this machine, as N hosts would:
#   launch/local.sh N --config=quickstart [--config.KEY=VALUE ...] [--workdir=DIR]
# On a machine with GPUs, process i takes GPU i.
set -euo pipefail

if [[ ! ${1:-} =~ ^[1-9][0-9]*$ ]]; then
    echo "Usage: $0 N --config=CONFIG [more arguments of cdnet train]" >&2
    exit 2
fi
count=$1
shift
python=${PYTHON:-python3}
port=$("$python" -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')

processes=()
for ((id = 0; id < count; id++)); do
    JAX_LOCAL_DEVICE_IDS=$id "$python" -m cdnet.main train "$@" \
        "--coordinator=127.0.0.1:$port" "--processes=$count" "--process-id=$id" &
    processes+=($!)
done
trap 'kill -TERM "${processes[@]}" 2> /dev/null || true' TERM INT

result=0
for process in "${processes[@]}"; do
    # A signal ends `wait` early, while the process is still saving.
    while kill -0 "$process" 2> /dev/null; do wait "$process" || true; done
    wait "$process" || { code=$?; ((result)) || result=$code; }
done
exit "$result"
