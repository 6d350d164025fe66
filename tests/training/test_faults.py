"""Jobs of two real hosts end loudly, or go on, when a disk, a bucket or a host fails."""

import signal
import threading
import time

import pytest

from cdnet.runtime import paths
from tests.helpers import assert_same_run, read_metrics
from tests.processes import ENDLESS, assert_close, end, steps, wait_for

pytestmark = pytest.mark.slow

LIMIT_SECONDS = 120
FULL_DISK = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (2**16, 2**16))"
QUIET = "import logging; logging.getLogger('cdnet').setLevel(30)"  # Its pipe would fill up.
SHORT_LOCK = """
from cdnet.runtime import bucket_lock
bucket_lock.RENEWAL_SECONDS, bucket_lock.EXPIRY_SECONDS = 0.5, 3
"""
# tests/test_buckets.py adds up the real pauses.
SHORT_PAUSES = """
import asyncio, types, gcsfs.retry
gcsfs.retry.asyncio = types.SimpleNamespace(sleep=lambda seconds: asyncio.sleep(seconds / 20))
"""
IN_SCORING = """
import os
from cdnet.tasks.classification import Classification
Classification.score = lambda *_: {}
"""


def end_all(hosts, code, cause):
    deadline = time.monotonic() + LIMIT_SECONDS
    for host in hosts:
        output = end(host, code, deadline - time.monotonic())
        assert cause in output and "Traceback" not in output, output


def committed(bucket):
    names = [name.split("/") for name in bucket.names("run/checkpoints/")]
    return sorted(int(name[2]) for name in names if name[3:] == ["commit_success.txt"])


@pytest.fixture(scope="module")
def with_own_caches(runs, tmp_path_factory):
    """The folder of an unbroken `run` on two hosts, and of their caches `0` and `1`."""
    folder = tmp_path_factory.mktemp("own_caches")
    setup = {host: f"import os; os.environ['CDNET_CACHE'] = '{folder}/{host}'" for host in (0, 1)}
    runs.finish(folder / "run", hosts=2, setup=setup)
    return folder


def test_no_host_has_compiled_programs_that_the_other_lacks(with_own_caches, reference_run):
    assert not list(with_own_caches.glob("*/compiled/*"))
    assert_close(with_own_caches / "run", reference_run)


def test_kills_during_saves_and_passing_errors_with_everything_in_a_bucket(
    runs, bucket, leaves, with_own_caches, tmp_path, monkeypatch
):
    monkeypatch.setenv("CDNET_CACHE", f"{bucket.url}/cache")
    job = {"folder": f"{bucket.url}/run", "settings": {"data.path": bucket.upload(leaves, "data")}}
    job |= {"hosts": 2, "setup": {0: SHORT_LOCK + SHORT_PAUSES, 1: SHORT_PAUSES}}

    def kill_during_save(step):
        """Lets all but the largest part of the checkpoint arrive."""
        reached = threading.Event()

        def hold(request):
            if request.startswith(f"POST run/checkpoints/{step}/arrays/ocdbt.process_0/d/"):
                reached.set()
                return 503

        bucket.intercept, hosts = hold, runs.start(**job)
        wait_for(lambda: reached.is_set() and bucket.names(f"run/checkpoints/{step}/"), hosts[0])
        for host in hosts:
            host.kill()
        for host in hosts:
            end(host, -signal.SIGKILL)

    kill_during_save(4)
    assert committed(bucket) == []
    kill_during_save(12)
    assert committed(bucket) == [4, 8]

    errors = {
        "GET run/checkpoints/8/arrays/": [503, 401],
        "POST run/checkpoints/12/": [429, 503],
        "POST run/model/model.safetensors": [401],
        "GET run/config.json": [429],
        "GET cache/": [503],
    }
    bucket.intercept = lambda request: next(
        (left.pop() for start, left in errors.items() if left and request.startswith(start)), None
    )
    runs.finish(**job)
    assert not any(errors.values())
    run = bucket.download("run", tmp_path)
    assert read_metrics(run)["resumed_from_step"] == 8
    assert_same_run(run, with_own_caches / "run")
    assert sorted(child.name for child in run.glob("checkpoints/*")) == ["12", "14"]
    assert [child.name for child in run.glob(".*")] == [".cdnet"]  # No lock stays behind.
    assert bucket.names("cache/compiled/jit")


def test_a_full_disk_ends_both_hosts_only_if_it_is_the_leads(runs, reference_run, tmp_path):
    runs.finish(tmp_path, {"train.epochs": 1})
    end_all(runs.start(tmp_path, hosts=2, setup={0: FULL_DISK}), 2, "File too large")
    assert max(steps(tmp_path)) == 7
    runs.finish(tmp_path, hosts=2, setup={1: FULL_DISK})
    assert_close(tmp_path, reference_run)


def test_a_work_folder_that_is_not_shared_is_refused_before_any_work(runs, tmp_path):
    hosts = runs.start(tmp_path / "0", hosts=2, on_last=[f"--workdir={tmp_path}/1"])
    end_all(hosts, 2, "do not share the work folder")
    assert not list(tmp_path.glob("*/*"))


def test_a_host_that_is_lost_in_scoring_ends_the_other(runs, tmp_path):
    setup = {1: IN_SCORING.format("os.kill(os.getpid(), 9)")}
    lead, other = runs.start(tmp_path, {"train.epochs": 1}, hosts=2, setup=setup)
    end(other, -signal.SIGKILL)
    end_all([lead], 42, "lost another")
    assert max(steps(tmp_path)) == 7


def test_an_unforeseen_error_on_one_host_reaches_the_other(runs, tmp_path):
    setup = {1: IN_SCORING.format("1 / 0")}
    lead, other = runs.start(tmp_path, {"train.epochs": 1}, hosts=2, setup=setup)
    assert "ZeroDivisionError" in end(other, 1)
    output = end(lead, 1, LIMIT_SECONDS)
    assert "Host 1 failed" in output and "ZeroDivisionError" in output


def test_a_second_trainer_is_refused_and_a_lasting_outage_ends_the_first(runs, bucket, monkeypatch):
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(paths.cache_folder() / "compiled"))
    monkeypatch.setenv("CDNET_CACHE", f"{bucket.url}/cache")
    folder, settings = f"{bucket.url}/run", ENDLESS | {"train.checkpoint_every": 10}
    hosts = runs.start(folder, settings, hosts=2, setup={0: QUIET + SHORT_PAUSES, 1: SHORT_PAUSES})
    wait_for(lambda: committed(bucket), hosts[0])
    end_all(runs.start(folder, settings), 2, "Another run is writing")
    newest = committed(bucket)[-1]
    wait_for(lambda: committed(bucket)[-1] > newest, hosts[0])

    bucket.intercept = lambda request: 503
    newest = committed(bucket)[-1]
    end_all(hosts, 42, "Service Unavailable, 503")
    assert newest in committed(bucket)
