"""Real processes on loopback: kills, full disks and several hosts."""

import os
import random
import shutil
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from cdnet.runtime.job import HEARTBEAT_SECONDS
from tests.helpers import assert_same_run, read_metrics, weights
from tests.processes import ENDLESS, assert_close, end, steps, wait_for

pytestmark = pytest.mark.slow

LONG = {"train.epochs": 30, "train.checkpoint_every": 10}


@pytest.fixture(scope="module")
def straight_long(runs, tmp_path_factory):
    runs.finish(folder := tmp_path_factory.mktemp("long"), LONG)
    return folder


def test_kills_between_and_during_saves(runs, straight_long, tmp_path):
    def saving():
        return [
            child
            for child in tmp_path.glob("checkpoints/*tmp*")
            if int(child.name.split(".")[0]) > 80
        ]

    (process,) = runs.start(tmp_path, LONG)
    wait_for(lambda: max(steps(tmp_path), default=0) >= 30, process)
    process.kill()
    end(process, -signal.SIGKILL)

    (process,) = runs.start(tmp_path, LONG)
    while True:  # Freeze it, to be sure that the kill finds the save half done.
        wait_for(saving, process)
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)
        if saving():
            break
        process.send_signal(signal.SIGCONT)
    process.kill()
    end(process, -signal.SIGKILL)

    runs.finish(tmp_path, LONG)
    assert read_metrics(tmp_path)["resumed_from_step"] >= 80
    assert_same_run(tmp_path, straight_long)


@pytest.mark.parametrize("seed", range(int(os.environ.get("CDNET_TEST_KILLS", 2))))
def test_a_kill_at_a_random_moment(runs, straight_long, tmp_path, seed):
    took = (straight_long / "metrics.json").stat().st_mtime - (
        straight_long / "config.json"
    ).stat().st_mtime
    delay = random.Random(seed).uniform(0, took)
    for attempt in range(10):  # A run that ends before its kill proves nothing: try sooner.
        folder = tmp_path / str(attempt)
        (process,) = runs.start(folder, LONG)
        wait_for((folder / "config.json").exists, process)
        time.sleep(delay * 0.7**attempt)
        process.kill()
        process.communicate()
        if not (folder / "metrics.json").exists():
            break
    assert process.returncode == -signal.SIGKILL
    runs.finish(folder, LONG)
    assert_same_run(folder, straight_long)


def test_a_disk_that_takes_no_more_leaves_the_last_checkpoint(runs, reference_run, tmp_path):
    runs.finish(tmp_path, {"train.epochs": 1})
    limited = ["bash", "-c", 'ulimit -f 64; exec "$@"', "-", sys.executable, "-m", "cdnet.main"]
    output = end(runs.open([*limited, *runs.words(tmp_path)]), 2)
    assert "checkpoint could not be written" in output and "File too large" in output
    assert "Traceback" not in output
    assert max(steps(tmp_path)) == 7
    runs.finish(tmp_path)
    assert_same_run(tmp_path, reference_run)


def test_two_hosts_of_two_devices_match_one_process(runs, reference_run, tmp_path):
    lead, other = runs.finish(tmp_path, hosts=2, devices=2)
    assert "4 × cpu on 2 hosts" in lead
    assert "Epoch" not in other and "Report" not in other
    assert read_metrics(tmp_path)["test"]["count"] == 19
    assert_close(tmp_path, reference_run)


def test_hosts_that_see_different_data_both_stop(runs, leaves, tmp_path):
    next(shutil.copytree(leaves, tmp_path / "data").glob("*/*")).unlink()
    hosts = runs.start(tmp_path / "run", hosts=2, on_last=[f"--config.data.path={tmp_path}/data"])
    for host in hosts:
        assert "The hosts differ on the data" in end(host, 2)


def test_accumulation_is_the_same_on_two_hosts(runs, tmp_path):
    for hosts in (1, 2):
        runs.finish(tmp_path / str(hosts), {"train.accumulate": 2}, hosts)
    assert_close(tmp_path / "2", tmp_path / "1")


def test_a_guided_step_is_the_same_on_two_hosts(runs, tmp_path):
    guided = {"model.head": "channel_spatial", "data.image_size": 128, "train.batch_size": 48}
    guided |= {"train.epochs": 1, "train.optimizer": "sgd"}
    guided |= dict.fromkeys(("model.p_fsa", "model.b_fsa", "model.ssr"), True)  # Their defaults.
    for hosts in (2, 1):
        runs.finish(tmp_path / str(hosts), guided, hosts)
    for name, value in weights(tmp_path / "1").items():
        np.testing.assert_allclose(weights(tmp_path / "2")[name], value, atol=1e-4, err_msg=name)


def test_a_lesion_run_is_the_same_on_two_hosts(runs, masked, tmp_path):
    lesions = {"data.path": masked, "model.head": "lesions", "train.epochs": 1}
    lesions |= dict.fromkeys(("model.p_fsa", "model.b_fsa", "model.ssr"), True)  # Their defaults.
    for hosts in (2, 1):
        runs.finish(tmp_path / str(hosts), lesions, hosts)
    for name, value in weights(tmp_path / "1").items():
        np.testing.assert_allclose(weights(tmp_path / "2")[name], value, atol=1e-3, err_msg=name)
    assert read_metrics(tmp_path / "2")["test"]["count"] == 12


@pytest.mark.parametrize("first, then", [(2, 1), (1, 2)])
def test_a_run_resumes_on_another_number_of_hosts(runs, reference_run, tmp_path, first, then):
    runs.finish(tmp_path, {"train.epochs": 1}, hosts=first, devices=first)
    runs.finish(tmp_path, hosts=then, devices=then)
    assert read_metrics(tmp_path)["resumed_from_step"] == 7
    assert_close(tmp_path, reference_run)


def test_sigterm_to_one_host_stops_both_at_a_good_checkpoint(runs, tmp_path):
    run, unbroken = tmp_path / "run", tmp_path / "unbroken"
    hosts = runs.start(run, ENDLESS, hosts=2)
    wait_for((run / "history.csv").exists, hosts[0])
    hosts[1].terminate()
    for host in hosts:
        end(host, 143)
    (saved,) = steps(run)
    for folder in (run, unbroken):
        runs.finish(folder, {"train.epochs": saved // 7 + 2}, hosts=2)
    assert read_metrics(run)["resumed_from_step"] == saved
    assert_same_run(run, unbroken)


@pytest.mark.parametrize("killed", [0, 1])
def test_sigkill_of_one_host_ends_the_other(runs, tmp_path, killed):
    hosts = runs.start(tmp_path, ENDLESS | {"train.checkpoint_every": 20}, hosts=2)
    wait_for(lambda: steps(tmp_path), hosts[0])
    hosts[killed].kill()
    hosts[1 - killed].communicate(timeout=HEARTBEAT_SECONDS + 30)
    assert hosts[1 - killed].returncode != 0


def test_the_local_launcher_passes_signals_and_spaces_through(runs, tmp_path):
    folder, script = tmp_path / "my run", Path(__file__).parents[2] / "launch" / "local.sh"
    launcher = runs.open([script, "2", *runs.words(folder, ENDLESS)])
    try:
        wait_for((folder / "history.csv").exists, launcher)
    finally:
        launcher.terminate()
    assert "on 2 hosts" in end(launcher, 143)
    (saved,) = steps(folder)
    end(runs.open([script, "2", *runs.words(folder, {"train.epochs": saved // 7 + 1})]), 0)
    assert read_metrics(folder)["resumed_from_step"] == saved
