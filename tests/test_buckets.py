"""Errors, listings and the lock of a bucket, with gcsfs against the emulator."""

import asyncio
import subprocess
import sys
import threading
import time
import types
from concurrent.futures import ThreadPoolExecutor

import pytest

import cdnet
from cdnet.runtime import bucket_lock, paths, retries
from cdnet.runtime.bucket_lock import BucketLock, Taken
from cdnet.training import checkpoint_files
from cdnet.training.checkpoints import Checkpoints
from tests.helpers import STORED


@pytest.fixture
def folder(bucket, monkeypatch):
    """A work folder in the bucket. gcsfs retries without its pauses, and a lock expires in 2 s."""
    monkeypatch.setattr(
        "gcsfs.retry.asyncio", types.SimpleNamespace(sleep=lambda _: asyncio.sleep(0))
    )
    monkeypatch.setattr(bucket_lock, "RENEWAL_SECONDS", 0.1)
    monkeypatch.setattr(bucket_lock, "EXPIRY_SECONDS", 2)
    return paths.output_folder(f"{bucket.url}/run", "--workdir")


@pytest.mark.parametrize("status", [401, 403, 429, 502, 503])
def test_a_lasting_error_does_not_make_a_checkpoint_damaged(bucket, folder, status):
    bucket.upload(STORED / "classifier" / "checkpoints", "run")
    before = bucket.names()
    bucket.intercept = lambda request: "/arrays/d/" in request and status
    with pytest.raises(retries.ReadFailed, match="step 12 could not be read"):
        Checkpoints(folder).restore(None)
    assert bucket.names() == before


@pytest.mark.parametrize("status", [401, 429, 502, 503])
def test_a_lasting_error_is_explained_and_not_retried_twice_over(bucket, folder, status):
    bucket.write("run/photo", b"pixels")
    bucket.intercept = lambda request: status
    with pytest.raises(retries.ReadFailed):
        retries.retry((folder / "photo").stat, "photo")
    assert bucket.requests.count("GET run/photo") == 6  # These are gcsfs's own tries.
    with pytest.raises(cdnet.UserError, match="Check the connection"):
        cdnet.open_run(folder)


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
