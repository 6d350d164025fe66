"""A stand-in for `gcloud compute tpus tpu-vm ssh|scp --worker=all`, whose workers are folders.

As with gcloud, the command is split at spaces and joined again, no signal reaches it, and it is run
again after a dropped connection. `DROP=early` drops each worker's first connection at its first
line of output, and `DROP=late` once the command has ended.
"""

import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def connect(home, command, drop=False):
    with subprocess.Popen(
        ["bash", "-c", " ".join(command.split(" "))],
        cwd=home,
        env=os.environ | {"HOME": str(home)},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    ) as session:
        for line in session.stdout:
            if drop:
                os.killpg(session.pid, signal.SIGHUP)
                break
            os.write(1, line)
    return session.returncode


def ssh(home):
    command = sys.argv[-1].removeprefix("--command=")
    if drop := os.environ.get("DROP"):
        connect(home, command, drop == "early")
    return connect(home, command)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    homes = sorted(Path(os.environ["WORKERS"]).iterdir())
    if sys.argv[4] == "scp":
        for home in homes:
            shutil.copy(sys.argv[5], home)
    else:
        with ThreadPoolExecutor(len(homes)) as pool:
            codes = list(pool.map(ssh, homes))
        sys.exit(next(filter(None, codes), 0))
