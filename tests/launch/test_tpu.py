"""The TPU scripts, with real processes as the workers of a stand-in for gcloud."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

LAUNCH = Path(__file__).parents[2] / "launch"
# It trains until a file gives it an exit code, or for 30 seconds.
TRAINER = """
echo started >> ~/events
trap 'echo saved | tee -a ~/events; exit 143' TERM
echo training
while [[ ! -s ~/finish ]] && ((SECONDS < 30)); do sleep 0.02; done
exit "$(< ~/finish)"
"""


def write_program(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(f"#!/usr/bin/env bash\n{text}\n")
    file.chmod(0o755)


class Pod:
    def __init__(self, folder):
        self.bin, self.workers = folder / "bin", folder / "workers"
        self.homes = [self.workers / name for name in "01"]
        for home in self.homes:
            write_program(home / ".cdnet-tpu/venv/bin/python3", TRAINER)
        stand_in = Path(__file__).with_name("gcloud.py")
        write_program(self.bin / "gcloud", f'exec "{sys.executable}" "{stand_in}" "$@"')

    def start(self, script, *words, **variables):
        variables |= {"PATH": f"{self.bin}:{os.environ['PATH']}", "WORKERS": str(self.workers)}
        return subprocess.Popen(
            # A test run in the background ignores these signals, and would pass that on.
            ["env", "--default-signal=INT,HUP", LAUNCH / script, "pod", "zone", *words],
            env=variables,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def train(self, **variables):
        """Returns the launcher, once it has shown that both workers are training."""
        launcher = self.start("tpu.sh", "--workdir=gs://b/run", **variables)
        assert [launcher.stdout.readline() for _ in self.homes] == ["training\n"] * 2
        return launcher

    def finish(self, code):
        for home in self.homes:
            (home / "finish").write_text(str(code))

    def events(self):
        first, second = ((home / "events").read_text().split() for home in self.homes)
        assert first == second
        return first


@pytest.fixture
def pod(tmp_path):
    yield (pod := Pod(tmp_path))
    pod.finish(0)


def outcome(launcher):
    output, _ = launcher.communicate(timeout=20)
    return launcher.returncode, output


def test_ctrl_c_makes_every_worker_save_and_a_new_launch_goes_on(pod):
    launcher = pod.train()
    os.killpg(launcher.pid, signal.SIGINT)
    code, output = outcome(launcher)
    assert (code, output.count("saved"), pod.events()) == (143, 2, ["started", "saved"])
    pod.finish(0)
    assert outcome(pod.train())[0] == 0
    assert pod.events() == ["started", "saved", "started"]


@pytest.mark.parametrize("drop", ["early", "late"])
def test_a_dropped_connection_starts_no_second_trainer(pod, drop):
    launcher = pod.train(DROP=drop)
    pod.finish(7)
    assert (outcome(launcher)[0], pod.events()) == (7, ["started"])


def test_a_job_outlives_its_terminal_and_keeps_others_out(pod):
    first = pod.train()
    os.killpg(first.pid, signal.SIGHUP)
    outcome(first)
    code, output = outcome(pod.start("tpu.sh", "--workdir=gs://b/other"))
    assert (code, output.count("busy with another job")) == (2, 2)
    again = pod.train()
    pod.finish(0)
    assert (outcome(again)[0], pod.events()) == (0, ["started"])


def test_installing_uploads_only_the_package(pod):
    write_program(pod.bin / "python3", "")
    for home in pod.homes:
        write_program(home / ".cdnet-tpu/uv/bin/uv", 'echo "$1" >> ~/events')
    assert outcome(pod.start("tpu-install.sh"))[0] == 0
    assert pod.events() == ["venv", "pip"]
    for home in pod.homes:
        source = home / ".cdnet-tpu/source"
        assert {path.name for path in source.iterdir() if path.is_dir()} == {"cdnet", "configs"}
        assert (source / ".python-version").exists()
