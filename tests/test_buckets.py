"""Errors, listings and the lock of a bucket, with gcsfs against the emulator."""

import socket
import subprocess
import sys
import threading
import time
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cdnet
from cdnet.main import main
from cdnet.runtime import all_hosts, bucket_lock, bucket_timeouts, paths, retries
from cdnet.runtime.bucket_lock import BucketLock, Taken
from cdnet.runtime.hosts import Hosts
from cdnet.training import checkpoint_files
from cdnet.training.checkpoints import Checkpoints, Snapshot
from cdnet.workflows import run_folder
from cdnet.workflows.entry import entry_point
from tests.emulator import Handler
from tests.helpers import STORED

EXIT_CODES = {401: 2, 403: 2, 429: 42, 502: 42, 503: 42}  # A JobSet fails for good at 2.


@pytest.fixture
def pauses(bucket, monkeypatch):
    """The pauses that gcsfs would have made between its tries."""
    pauses = []

    async def skip(seconds):
        pauses.append(seconds)

    monkeypatch.setattr("gcsfs.retry.asyncio", types.SimpleNamespace(sleep=skip))
    monkeypatch.setattr(retries, "PAUSES", (0,) * len(retries.PAUSES))
    return pauses


@pytest.fixture
def folder(bucket, pauses, monkeypatch):
    """A work folder in the bucket, whose lock expires in 2 s."""
    monkeypatch.setattr(bucket_lock, "RENEWAL_SECONDS", 0.1)
    monkeypatch.setattr(bucket_lock, "EXPIRY_SECONDS", 2)
    return paths.output_folder(f"{bucket.url}/run", "--workdir")


@pytest.mark.parametrize("status", EXIT_CODES)
def test_a_lasting_error_does_not_make_a_checkpoint_damaged(bucket, folder, status):
    bucket.upload(STORED / "classifier" / "checkpoints", "run")
    before = bucket.names()
    bucket.intercept = lambda request: "/arrays/d/" in request and status
    with pytest.raises(retries.ReadFailed, match="step 12 could not be read") as caught:
        Checkpoints(folder).restore(None)
    assert caught.value.exit_code == EXIT_CODES[status]
    assert bucket.names() == before


@pytest.mark.parametrize("status", EXIT_CODES)
def test_a_failed_save_asks_for_a_restart_only_after_an_outage(bucket, folder, status):
    bucket.intercept, checkpoints = lambda request: status, Checkpoints(folder)
    checkpoints.save(Snapshot(1, {"weights": np.ones(3)}))
    with pytest.raises(cdnet.UserError, match="could not be written") as caught:
        checkpoints.finish()
    assert caught.value.exit_code == EXIT_CODES[status]


@pytest.mark.parametrize("status", EXIT_CODES)
def test_a_lasting_error_is_explained_and_not_retried_twice_over(bucket, folder, status, capsys):
    bucket.write("run/photo", b"pixels")
    bucket.intercept = lambda request: status
    with pytest.raises(retries.ReadFailed) as caught:
        retries.retry((folder / "photo").read_bytes, "photo")
    assert caught.value.exit_code == EXIT_CODES[status]
    assert status == 403 or bucket.requests.count("GET run/photo") == 6  # gcsfs's own tries.
    assert main(["train", "--config=quickstart", f"--workdir={folder}"]) == EXIT_CODES[status]
    assert "Check " in capsys.readouterr().err


def test_a_missing_object_is_a_mistake(folder):
    assert main(["audit", f"{folder}/absent"]) == 2


def test_a_bucket_out_of_reach_asks_for_a_restart(bucket, pauses, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        assert main(["train", "--config=quickstart", f"--workdir={bucket.url}/run"]) == 42


@pytest.mark.parametrize("size", [1, 2**25], ids=["no answer", "a stalled upload"])
def test_a_silent_bucket_is_given_up_within_90_seconds(bucket, pauses, monkeypatch, size):
    seconds, done = bucket_timeouts.SILENCE_SECONDS, threading.Event()
    monkeypatch.setattr(bucket_timeouts, "SILENCE_SECONDS", 0.2)
    monkeypatch.setattr(Handler, "do_POST", lambda _: done.wait(15))  # It reads no body.
    file, started = paths.as_path(f"{bucket.url}/file"), time.monotonic()
    with pytest.raises(retries.ReadFailed) as caught:
        retries.retry(lambda: file.fs.pipe_file(file.path, bytes(size)), "file")
    done.set()
    assert caught.value.exit_code == 42
    assert time.monotonic() - started < 15
    assert (len(pauses) + 1) * seconds + sum(pauses) < 90


def test_a_slow_transfer_may_outlast_the_timeout(bucket, monkeypatch):
    def answer_slowly(handler):
        size = int(handler.headers["Content-Length"])
        for start in range(0, size, 2**20):
            handler.rfile.read(min(2**20, size - start))
            time.sleep(0.05)
        handler.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
        for piece in (b'{"generation": "1"', *[b" "] * 15, b"}"):
            handler.wfile.write(piece)
            time.sleep(0.1)
        bucket.requests.append(size)

    monkeypatch.setattr(bucket_timeouts, "SILENCE_SECONDS", 1)
    monkeypatch.setattr(Handler, "do_POST", answer_slowly)
    file = paths.as_path(f"{bucket.url}/file")
    file.fs.pipe_file(file.path, bytes(2**25))
    assert len(bucket.requests) == 1 and bucket.requests[0] > 2**25


def test_an_outage_does_not_pass_for_a_folder_that_is_not_shared(bucket, folder, monkeypatch):
    hosts = Hosts()
    hosts.count = 2
    monkeypatch.setattr(all_hosts, "group", lambda: hosts)
    bucket.intercept = lambda request: request.startswith("POST") and 502
    with pytest.raises(cdnet.UserError) as caught, entry_point():
        run_folder.check_shared(folder)
    assert caught.value.exit_code == 42


def test_a_damaged_checkpoint_is_set_aside_whole(bucket, folder):
    bucket.upload(STORED / "classifier" / "checkpoints", "run")
    before, aside = bucket.names(), checkpoint_files.set_aside(folder, 12)
    assert bucket.names() == [name.replace("/12/", f"/{aside.name}/") for name in before]
    assert checkpoint_files.saved_steps(folder) == []


def test_a_work_folder_shows_what_another_host_has_written_since(bucket, folder):
    bucket.write("run/first", b"")
    assert len(list(folder.iterdir())) == 1
    bucket.write("run/second", b"")
    assert paths.exists(paths.as_path(folder / "second"))


def test_xla_gets_no_autotuning_cache_in_a_bucket(bucket, monkeypatch):
    monkeypatch.setenv("CDNET_CACHE", bucket.url)
    code = """
from jax._src.compiler import get_compile_options
from cdnet.runtime import process
process.configure_jax()
assert b"autotune_cache_dir" not in get_compile_options(1, 1).SerializeAsString()
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_bucket_without_gcsfs_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "gcsfs", None)
    with pytest.raises(cdnet.UserError, match=r"pip install .*\[gcs\]"):
        paths.as_path("gs://bucket/run")


def test_of_two_rivals_for_a_dead_holders_lock_one_wins(bucket, folder):
    bucket.write("run/.lock", b"a killed run")
    writes, both_have_tried = threading.Barrier(2), threading.Barrier(2)

    def write_together(request):
        if request.startswith("POST") and bucket.requests.count(request) <= 2:
            writes.wait(30)

    def wins(_):
        try:
            with BucketLock(folder / ".lock"):
                both_have_tried.wait(30)
                return True
        except Taken:
            both_have_tried.wait(30)
            return False

    bucket.intercept = write_together
    with ThreadPoolExecutor(2) as pool:
        assert sorted(pool.map(wins, range(2))) == [False, True]
    assert not bucket.names()


def test_a_holder_outlasts_an_outage_but_stops_once_it_is_replaced(bucket, folder):
    with BucketLock(folder / ".lock") as lock:
        bucket.intercept = lambda request: 503
        time.sleep(0.3)
        bucket.intercept = lambda request: None
        time.sleep(1.2)
        lock.check()
        bucket.write("run/.lock", b"another run")
        time.sleep(1.2)
        with pytest.raises(cdnet.UserError, match="lost its lock"):
            lock.check()
    assert bucket.names() == ["run/.lock"]
