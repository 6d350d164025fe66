"""Start cdnet in real processes, as one host or as several on loopback."""

import os
import socket
import subprocess
import sys
import time

import numpy as np
import pytest

from tests.helpers import read_csv, train_words, weights

# SGD, because Adam turns rounding errors in tiny gradients into whole steps. 19 photos are tested.
SETTINGS = {
    "train.optimizer": "sgd",
    "train.learning_rate": 0.001,
    "data.test_fraction": 0.22,
    "data.val_fraction": 0.15,
}
MAIN = "\nimport runpy; runpy.run_module('cdnet.main', run_name='__main__')"
ENDLESS = {"train.epochs": 10_000, "train.checkpoint_every": 10**6}


class Runs:
    def __init__(self, leaves):
        self.leaves, self.started = leaves, []

    def words(self, folder, settings=None):
        return train_words(self.leaves, folder, SETTINGS | (settings or {}))

    def open(self, command, devices=1, **options):
        variables = {
            "JAX_PLATFORMS": "cpu",
            "JAX_NUM_CPU_DEVICES": str(devices),
            "PYTHON": sys.executable,
        }
        process = subprocess.Popen(
            command,
            env=os.environ | variables,
            stderr=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            **options,
        )
        self.started.append(process)
        return process

    def start(self, folder, settings=None, hosts=1, devices=1, on_last=(), setup=None):
        """`setup` maps the number of a host to Python code that it runs first."""
        words = [self.words(folder, settings) for _ in range(hosts)]
        if hosts > 1:
            with socket.create_server(("127.0.0.1", 0)) as free:
                job = [f"--coordinator=127.0.0.1:{free.getsockname()[1]}", f"--processes={hosts}"]
            words = [[*each, *job, f"--process-id={host}"] for host, each in enumerate(words)]
        words[-1] += on_last
        return [
            self.open([sys.executable, "-c", (setup or {}).get(host, "") + MAIN, *each], devices)
            for host, each in enumerate(words)
        ]

    def finish(self, *arguments, **options):
        return [end(process, 0) for process in self.start(*arguments, **options)]


def end(process, code, timeout=180):
    output = "".join(process.communicate(timeout=timeout))
    assert process.returncode == code, output
    return output


def wait_for(condition, process):
    deadline = time.monotonic() + 120
    while not condition():
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.001)


def steps(folder):
    return [int(child.name) for child in folder.glob("checkpoints/*") if child.name.isdecimal()]


@pytest.fixture(scope="session")
def runs(leaves):
    runs = Runs(leaves)
    yield runs
    for process in runs.started:
        process.kill()
        process.wait()


@pytest.fixture(scope="session")
def reference_run(runs, tmp_path_factory):
    runs.finish(folder := tmp_path_factory.mktemp("straight"))
    return folder


def assert_close(run, other):
    for name, value in weights(other).items():
        np.testing.assert_allclose(weights(run)[name], value, rtol=1e-3, atol=2e-5, err_msg=name)
    for file, exact, close in (
        ("history.csv", "step", "loss"),
        ("predictions.csv", "image", "confidence"),
    ):
        rows, wanted = read_csv(run / file), read_csv(other / file)
        assert [row[exact] for row in rows] == [row[exact] for row in wanted]
        np.testing.assert_allclose(
            *([float(row[close]) for row in table] for table in (rows, wanted)), rtol=1e-3
        )
