import os
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

from cdnet.data.listing import Folder
from cdnet.data.photos import cache, decode
from cdnet.data.sources import inventory
from cdnet.runtime import paths
from cdnet.runtime.errors import UserError
from tests.helpers import encoded, leaf, prepared


@pytest.fixture
def folder(leaves, tmp_path):
    return shutil.copytree(leaves, tmp_path / "data")


@pytest.fixture
def decoded(monkeypatch):
    """The files decoded so far."""
    files, real = [], decode.decode
    monkeypatch.setattr(
        decode, "decode", lambda file, *a, **k: files.append(file) or real(file, *a, **k)
    )
    return files


def build(folder, size=32):
    files = Folder(paths.as_path(folder))
    return cache.build(files, inventory.scan(files).photos, size)[0]


def assert_current(photos, folder):
    names = sorted(str(file.relative_to(folder)) for file in folder.glob("*/*"))
    assert sorted(photos.places) == names
    for name, pixels in zip(names, photos.read(names), strict=True):
        with (folder / name).open("rb") as file:
            np.testing.assert_array_equal(pixels, decode.decode(file, photos.size).pixels)


def test_only_what_changed_is_decoded_again(folder, decoded):
    build(folder)
    removed, changed, *_ = sorted(folder.glob("*/*"))
    removed.unlink()
    changed.write_bytes(encoded(leaf(1)))
    changed.with_name("new.png").write_bytes(encoded(leaf(2)))
    photos = build(folder)
    assert len(decoded) == 83 + 2
    assert_current(photos, folder)
    assert_current(build(folder, 40), folder)


def test_a_change_that_keeps_size_and_date(folder):
    file = next(folder.glob("*/*"))
    file.write_bytes(encoded(leaf(1), "BMP"))
    before = file.stat()
    build(folder)
    file.write_bytes(encoded(leaf(2), "BMP"))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert_current(build(folder), folder)


@pytest.mark.parametrize("ending", ["rows", "json"])
def test_a_cut_file_in_the_cache_is_made_again(folder, ending):
    file = next(build(folder).packs.folder.glob(f"*.{ending}"))
    file.write_bytes(file.read_bytes()[:100])
    assert_current(build(folder), folder)


BUILD = """
import os, sys
from cdnet.runtime import paths
from cdnet.data.photos import cache, packs
from cdnet.data.listing import Folder
from cdnet.data.sources import inventory
packs.PACK_ROWS, files, written, replace = 10, Folder(paths.as_path(sys.argv[1])), [], os.replace
def replace_or_die(*names):
    written.append(names)
    os.kill(os.getpid(), 9) if len(written) == int(sys.argv[2]) else replace(*names)
os.replace = replace_or_die
assert len(cache.build(files, inventory.scan(files).photos, 32)[0].places) == 83
"""


def test_a_kill_loses_one_pack_at_most(folder, decoded):
    assert subprocess.run([sys.executable, "-c", BUILD, folder, "6"]).returncode == -signal.SIGKILL
    photos = build(folder)
    assert len(decoded) == 83 - 20
    assert_current(photos, folder)
    # The unfinished pack might be another host's work, until it is a day old.
    files = list(photos.packs.folder.iterdir())
    assert len(files) == 3 * 2 + 2
    for file in files:
        os.utime(file, (0, time.time() - 25 * 3600))
    with photos.packs.writing():
        assert len(list(photos.packs.folder.iterdir())) == 3 * 2


def test_two_runs_at_once_decode_each_photo_once(folder):
    runs = [subprocess.Popen([sys.executable, "-c", BUILD, folder, "0"]) for _ in range(2)]
    assert [run.wait() for run in runs] == [0, 0]
    photos = build(folder)
    assert (
        sum(file.stat().st_size for file in photos.packs.folder.glob("*.rows")) == 83 * 32 * 32 * 3
    )
    assert_current(photos, folder)


def test_unreadable_photos_are_skipped_up_to_the_limit(folder):
    settings = {"data.path": str(folder), "data.image_size": 32}
    files = sorted(folder.glob("*/*"))
    files[0].write_bytes(b"")
    files[1].unlink()
    files[1].symlink_to("nowhere")
    data = prepared(settings)
    assert list(data.findings.unreadable.values()) == [
        "empty, or not a photo in a known format",
        "missing",
    ]
    assert len(data.photos) == 81
    for file in files[2:5]:
        file.write_bytes(b"")
    with pytest.raises(UserError, match="5 of 83 photos cannot be read"):
        prepared(settings)
