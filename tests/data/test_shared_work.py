"""Real processes on loopback share the decoding and the frozen features."""

import json
import os
import shutil
import socket
import subprocess
import sys
import zlib

import pytest

from cdnet.data.photos import decode
from cdnet.data.quality.copies.signatures import IMAGE_SIZE
from cdnet.main import main
from tests.helpers import STORED, encoded, leaf, prepared, read_csv, train_words
from tests.processes import assert_close, end

pytestmark = pytest.mark.slow

FROZEN = {
    "model.start_from": STORED.parent / "format-2" / "classifier",
    "train.freeze_backbone": True,
    "train.views": 2,
    "train.epochs": 1,
    "train.optimizer": "sgd",
}


@pytest.fixture
def start(tmp_path):
    """Starts a host for each cache. `variables` has further variables for each host."""
    started = []

    def start(mode, caches, data, settings=None, variables=None):
        with socket.create_server(("127.0.0.1", 0)) as free:
            job = [f"--coordinator=127.0.0.1:{free.getsockname()[1]}", f"--processes={len(caches)}"]
        for host, cache in enumerate(caches):
            words = train_words(data[host], tmp_path / "run", settings)
            own = {"CDNET_CACHE": str(cache), "JAX_PLATFORMS": "cpu"}
            command = [sys.executable, "-m", "tests.data.counting_host", tmp_path / f"{host}.json"]
            process = subprocess.Popen(
                [*command, mode, *words, *job, f"--process-id={host}"],
                env=os.environ | own | (variables[host] if variables else {}),
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
            )
            started.append(process)
        return started[-len(caches) :]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def finish(hosts):
    """What each host did."""
    for host in hosts:
        end(host, 0)
    return [json.loads(host.args[3].read_text()) for host in hosts]


def assert_all_stop(hosts, cause):
    for host in hosts:
        output = end(host, 2, timeout=50)  # That is too soon for the heartbeat.
        assert cause in output and "Traceback" not in output, output


def assert_even_shares(shares, total, passes=1):
    assert len({str(each) for share in shares for each in share}) == total
    assert sum(map(len, shares)) == total
    assert max(map(len, shares)) - min(map(len, shares)) <= passes


def decoded(done, size=32):
    return [[photo for side, photo in each["decoded"] if side == size] for each in done]


def true_pixels(folder):
    def checksum(file):
        with file.open("rb") as opened:
            return zlib.crc32(decode.decode(opened, 32).pixels.tobytes())

    files = [file for file in folder.glob("*/*") if file.stat().st_size]
    return {str(file.relative_to(folder)): checksum(file) for file in files}


def stored_photos(cache):
    return sum(file.stat().st_size for file in cache.glob("photos/*/*.rows")) / (32 * 32 * 3)


@pytest.fixture(scope="module")
def alone(leaves, tmp_path_factory):
    run = tmp_path_factory.mktemp("alone")
    assert main(train_words(leaves, run, FROZEN)) == 0
    return run


@pytest.mark.parametrize("caches", ["aa", "ab"])
def test_two_hosts_each_do_half_and_match_one_host(start, leaves, alone, tmp_path, caches):
    folders, devices = [tmp_path / name for name in caches], [{"JAX_NUM_CPU_DEVICES": "2"}] * 2
    done = finish(start("train", folders, [leaves] * 2, FROZEN, devices))
    for size in (32, IMAGE_SIZE):
        assert_even_shares(decoded(done, size), 83)
    # The photos come first, to recognise the earlier model's, and the augmented views after them.
    assert_even_shares([each["features"] for each in done], 2 * 59 + 8 + 16, passes=2)
    assert [each["devices"] for each in done] == [2, 2]
    assert list(map(stored_photos, folders)) == [83, 83]
    assert read_csv(tmp_path / "run/split.csv") == read_csv(alone / "split.csv")
    assert_close(tmp_path / "run", alone)


def test_hosts_with_own_copies_of_the_data_and_partly_shared_caches(
    start, leaves, tmp_path, monkeypatch
):
    """Host 0 has one class cached already. Hosts 1 and 2 share a disk."""
    first = shutil.copytree(leaves, tmp_path / "first")
    damaged, original, *_ = sorted(first.glob("*/*"))
    damaged.write_bytes(b"")
    shutil.copy(original, original.with_name("twin.png"))
    second, caches = shutil.copytree(first, tmp_path / "second"), [tmp_path / n for n in "abb"]
    monkeypatch.setenv("CDNET_CACHE", str(caches[0]))
    settings = {"data.path": str(first), "data.image_size": 32}
    cached = prepared(settings | {"data.include": ("synthetic rust", "synthetic mildew")}).photos

    done = finish(start("load", caches, [first, second, second]))
    shares = [[photo for photo in share if photo != zlib.crc32(b"")] for share in decoded(done)]
    assert sum(map(len, shares)) == 83 - len(cached)
    assert list(map(stored_photos, caches)) == [83] * 3
    for each in done:
        assert each["pixels"] == true_pixels(first)
        assert each["findings"] == list(prepared(settings).findings.lines())


def test_a_host_never_keeps_pixels_of_a_file_that_differs_from_its_own(
    start, leaves, tmp_path, monkeypatch
):
    other = shutil.copytree(leaves, tmp_path / "other")
    for file in sorted(other.glob("*/*"))[:2]:  # One falls to each host.
        file.write_bytes(encoded(leaf(1)))
    hosts = start("load", [tmp_path / "a", tmp_path / "b"], [leaves, other])
    assert_all_stop(hosts, "The hosts differ on the data")
    for cache, folder in (("a", leaves), ("b", other)):
        monkeypatch.setenv("CDNET_CACHE", str(tmp_path / cache))
        photos = prepared({"data.path": str(folder), "data.image_size": 32}).cache
        pixels = {name: zlib.crc32(photos.read([name]).data) for name in photos.places}
        assert pixels == true_pixels(folder)


def test_a_host_that_fails_ends_a_busy_one_with_its_cause(start, leaves, tmp_path):
    variables = [{"DECODING": "is slow"}, {"DECODING": "fails"}]
    hosts = start("load", [tmp_path / "a"] * 2, [leaves] * 2, variables=variables)
    assert_all_stop(hosts, "ran out of memory")


def test_a_host_that_fails_ends_a_waiting_one_with_its_cause(start, leaves, tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a/photos").write_text("This is no folder.")
    assert_all_stop(start("load", [tmp_path / "a", tmp_path / "b"], [leaves] * 2), "/a/photos")


def test_hosts_fill_a_cache_in_a_bucket_once(bucket, start):
    settings = {"data.image_size": IMAGE_SIZE}
    done = finish(start("load", [f"{bucket.url}/cache"] * 2, ["", ""], settings))
    assert_even_shares(decoded(done, IMAGE_SIZE), len(done[0]["pixels"]))
    assert done[0]["pixels"] == done[1]["pixels"]
    changes = [each for each in bucket.requests if each.endswith(".png") and "GET" not in each]
    assert sorted(changes) == [f"POST {n}" for n in bucket.names("cache/") if n.endswith(".png")]
    assert len(changes) == 4 * 6
    packs = [name for name in bucket.names("cache/photos/") if name.endswith(".rows")]
    assert len(packs) == 2
