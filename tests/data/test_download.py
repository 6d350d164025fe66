import dataclasses
import http.server
import io
import json
import re
import threading
import zipfile

import pytest

from cdnet import config
from cdnet.data import catalog, download
from cdnet.runtime.errors import UserError
from tests.helpers import encoded, leaf, prepared

AWKWARD = ["what?.jpg", "a&b%20c.JPG.jpg", "Leaf.jpg", "leaf.jpg", "CON.jpg", "x" * 300 + ".jpg"]


def archive(names):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as packed:
        for seed, name in enumerate(names):
            packed.writestr(name, encoded(leaf(seed, 40)))
    return file.getvalue()


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """Points a catalogue entry at a local server, and gives the list of paths that it is asked."""
    monkeypatch.setenv("CDNET_CACHE", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    answers, asked = {}, []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            status, body, sent = answers[self.path]
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[:sent])

    server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    def point(name, body, status=200, sent=None, leaf_map=b"{}"):
        answers.update({"/data.zip": (status, body, sent), "/leaf-map.json": (200, leaf_map, None)})
        known, base = catalog.CATALOG[name], f"http://127.0.0.1:{server.server_port}"
        extras = (f"{base}/leaf-map.json",) * len(known.source.json_files)
        source = download.Source(f"{base}/data.zip", known.source.members, extras)
        monkeypatch.setitem(catalog.CATALOG, name, dataclasses.replace(known, source=source))
        return asked

    yield point
    server.shutdown()
    server.server_close()


def test_plantdoc_unpacks_once_under_portable_names(serve, tmp_path):
    names = [f"top/train/rust/{name}" for name in AWKWARD]
    names += ["top/train/scab/1.jpg", "top/test/scab/1.jpg", "top/example.png"]
    names += ["top/train/Tomato two spotted spider mites leaf/1.jpg"]
    asked = serve("plantdoc", archive(names))
    settings = config.flatten(config.load("plantdoc", {"data.image_size": 32}))
    data = prepared(settings)
    unpacked = [photo.name.rpartition("/")[2] for photo in data.photos if photo.label == "rust"]
    assert unpacked == [
        "CON_.jpg",
        "Leaf.jpg",
        "a&b%20c.JPG.jpg",
        "leaf~2.jpg",
        "what_.jpg",
        "x" * 120 + ".jpg",
    ]
    assert prepared(settings).fingerprint() == data.fingerprint()
    assert data.classes == ["rust", "scab"]
    assert asked == ["/data.zip"]


def test_members_cannot_leave_the_folder(serve, tmp_path):
    serve("plantdoc", archive(["top/train/../../../out.jpg", "top/train/..\\..\\..\\out.jpg"]))
    folder = catalog.locate("plantdoc", "")
    assert [file.is_relative_to(f"{folder}/train") for file in tmp_path.rglob("*.jpg")] == [
        True
    ] * 2


def test_plantvillage_keeps_a_leaf_on_one_side(serve):
    names = [
        f"raw/{kind}/A___{c}/u___{c} {n}.JPG"
        for kind in ("color", "grayscale")
        for c in "xy"
        for n in range(9)
    ]
    leaves = {f"{c} {n}": [f"A___{c}:::{n // 3}"] for c in "xy" for n in range(9)}
    serve("plantvillage", archive(names), leaf_map=json.dumps(leaves).encode())
    data = prepared({"data.name": "plantvillage", "data.val_fraction": 0})
    assert (len(data.photos), len(data.split("test"))) == (18, 6)
    assert len({(photo.group, photo.split) for photo in data.photos}) == 6


GOOD = archive(["top/train/rust/1.jpg"])


@pytest.mark.parametrize(
    "answer, message",
    [
        ((b"", 403), "refused the download: 403"),
        ((b"", 404), "refused the download: 404"),
        ((b"<html>Sign in</html>",), "such as a web page"),
        ((GOOD, 200, 500), "failed or was cut"),
        ((GOOD[:200] + b"????" + GOOD[204:],), "damaged"),
        ((archive(["other.jpg"]),), "none of the expected folders"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_failed_download_leaves_nothing_and_can_be_repeated(serve, tmp_path, answer, message):
    serve("plantdoc", *answer)
    with pytest.raises(UserError, match=message):
        catalog.locate("plantdoc", "")
    assert [file for file in (tmp_path / "datasets").iterdir() if file.suffix != ".lock"] == []
    serve("plantdoc", GOOD)
    catalog.locate("plantdoc", "")
    assert (tmp_path / "datasets/plantdoc/train/rust/1.jpg").exists()


def test_every_download_names_a_commit():
    sources = [entry.source for entry in catalog.CATALOG.values()]
    for source in (each for each in sources if isinstance(each, download.Source)):
        for origin in (source.archive, *source.json_files):
            assert re.search(r"\b[0-9a-f]{40}\b", str(origin))
