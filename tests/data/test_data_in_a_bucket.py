"""Data and caches in an emulated bucket."""

import unicodedata

import numpy as np
import pytest

from cdnet.data import sources, upload
from cdnet.data.photos import cache, decode
from cdnet.runtime import paths
from cdnet.runtime.errors import UserError
from tests.helpers import encoded, leaf


def build(place):
    listing = sources.read(place)
    return cache.build(listing.files, [photo.name for photo in listing.photos], 32)


@pytest.fixture
def manifest(bucket, leaves, tmp_path, monkeypatch):
    monkeypatch.setenv("CDNET_CACHE", str(tmp_path))
    rows = [f"{f.relative_to(leaves)},{f.parent.name}" for f in sorted(leaves.glob("*/*"))]
    bucket.write("data/all.csv", "\n".join(["image,label", *rows]).encode())
    return bucket.upload(leaves, "data") + "/all.csv"


def test_a_manifest_costs_one_request_a_new_photo_and_none_a_cached_one(bucket, manifest, leaves):
    for most in (83 + 10, 10):
        listing = sources.read(manifest)
        bucket.requests.clear()
        photos, _ = cache.build(listing.files, [photo.name for photo in listing.photos], 32)
        assert len(bucket.requests) < most
    for file in leaves.glob("*/*"):
        with file.open("rb") as opened:
            wanted = decode.decode(opened, 32).pixels
        np.testing.assert_array_equal(photos.read([str(file.relative_to(leaves))])[0], wanted)


def test_changed_missing_and_decomposed_objects_are_noticed(bucket, manifest):
    before, _ = build(manifest)
    changed, accented, absent = min(before.places), "é/é.png", ["nowhere/a.png", "b.png"]
    bucket.write(f"data/{changed}", encoded(leaf(1)))
    bucket.write(unicodedata.normalize("NFD", f"data/{accented}"), encoded(leaf(2)))
    files = sources.read(manifest).files
    after, skipped = cache.build(files, [*before.places, accented, *absent], 32)
    assert skipped == dict.fromkeys(absent, "missing")
    for name, seed in ((changed, 1), (accented, 2)):
        np.testing.assert_array_equal(after.read([name])[0], decode.decode(leaf(seed), 32).pixels)


def test_a_run_leaves_alone_what_another_is_uploading(bucket):
    def fill(folder):
        for name in ("a/theirs [1].png", "a/new.png"):
            paths.write_atomically(folder / name, "ours")

    def fail(folder):
        raise UserError("The download was cut.")

    folder = paths.as_path(f"{bucket.url}/set")
    bucket.write("set/a/theirs [1].png", b"theirs")
    with pytest.raises(UserError):
        upload.fill_once(folder, fail)
    assert bucket.names() == ["set/a/theirs [1].png"]
    upload.fill_once(folder, fill)
    assert [(folder / "a" / n).read_text() for n in ("theirs [1].png", "new.png")] == [
        "theirs",
        "ours",
    ]
    upload.fill_once(folder, fail)
