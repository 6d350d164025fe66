#!/usr/bin/env bash
# The part of tpu.sh that runs on each worker:
#   tpu-worker.sh run|stop LAUNCH_ID COMMAND...
# `run` starts the command apart from the SSH session, unless it is running already, and `stop`
# sends it SIGTERM. Both then print its log until it ends, and leave with its exit code.
set -euo pipefail

action=$1 launch=$2
shift 2
job=$HOME/.cdnet-tpu/job
PATH=$HOME/.cdnet-tpu/venv/bin:$PATH
mkdir -p "$job/launches"
touch "$job/log"

# The job holds running.lock for as long as it lives. Only one session at a time may act on it.
is_running() { ! flock --shared --nonblock "$job/running.lock" true; }
exec 8> "$job/session.lock"
flock 8

first_byte=1
if is_running && [[ $(< "$job/command") != "${*@Q}" ]]; then
    echo "This worker is busy with another job: $(< "$job/command")" >&2
    echo "To stop that job, launch it again and press Ctrl-C." >&2
    exit 2
elif [[ $action == stop ]]; then
    first_byte=$(($(wc -c < "$job/log") + 1))
    if is_running; then
        kill -TERM -- "-$(< "$job/group")" || true # It may have just ended.
    fi
# gcloud repeats a command whose connection dropped, perhaps after the job has ended.
elif ! is_running && [[ ! -e $job/launches/$launch ]]; then
    echo "${*@Q}" > "$job/command"
    rm -f "$job/exit-code"
    : > "$job/log"
    {
        flock 9
        # shellcheck disable=SC2016 # The inner shell expands these.
        setsid bash -c 'trap : TERM; "$@"; echo $? > "$0"' "$job/exit-code" "$@" \
            < /dev/null &>> "$job/log" 8>&- &
    } 9> "$job/running.lock"
    echo $! > "$job/group"
fi
touch "$job/launches/$launch"
exec 8>&-

flock --shared "$job/running.lock" true &
tail --follow --sleep-interval=0.1 --pid=$! --bytes="+$first_byte" "$job/log"
if [[ ! -s $job/exit-code ]]; then
    echo "The job left no exit code: it was killed, or it never started." >&2
    exit 1
fi
exit "$(< "$job/exit-code")"
