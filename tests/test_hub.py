"""Hugging Face's real client, against a stand-in for the Hub on loopback."""

import dataclasses
import hashlib
import http.server
import io
import os
import re
import subprocess
import sys
import threading
import zipfile
from pathlib import Path

import huggingface_hub
import pytest
from huggingface_hub import constants

from cdnet.models import pretrained
from cdnet.models.backbones import BACKBONES, TIMM
from cdnet.models.backbones.base import Weights
from cdnet.runtime.errors import UserError
from cdnet.runtime.hub import HubFile

ROOT = Path(__file__).parents[1]
OLDER, PINNED, NEWER = "a" * 40, "b" * 40, "c" * 40
PUBLISHED = {
    spec.weights.repository: spec.weights
    for spec in (TIMM | BACKBONES).values()
    if spec.weights and spec.weights.sha256
}


class Hub(http.server.HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.commits, self.main, self.requests = {}, None, []
        self.cut_once_at = None


class Handler(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        hub = self.server
        hub.requests.append((self.command, self.path, self.headers))
        revision, _, name = self.path.partition("/resolve/")[2].partition("/")
        commit = hub.main if revision == "main" else revision
        if (content := hub.commits.get(commit, {}).get(name)) is None:
            return self.send_error(404)
        start = int(self.headers.get("Range", "0").strip("bytes=-"))
        self.send_response(206 if start else 200)
        self.send_header("X-Repo-Commit", commit)
        self.send_header("ETag", hashlib.sha256(content).hexdigest())
        self.send_header("Content-Length", str(len(content) - start))
        self.send_header("Content-Range", f"bytes {start}-{len(content) - 1}/{len(content)}")
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content[start : hub.cut_once_at])
            if hub.cut_once_at and hub.cut_once_at < len(content):
                hub.cut_once_at = None

    do_GET = do_HEAD


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Points the client at the stand-in, and pins resnet50 to a file that holds b"pinned"."""
    with Hub() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        # The environment may set a timeout for its own mirror that a socket cannot take.
        monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", constants.DEFAULT_ETAG_TIMEOUT)
        monkeypatch.delenv("HF_HUB_ETAG_TIMEOUT", raising=False)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("HF_TOKEN", "not-a-token")
        weights = Weights("lab/net", PINNED, hashlib.sha256(b"pinned").hexdigest(), "MIT")
        spec = dataclasses.replace(BACKBONES["resnet50"], weights=weights)
        monkeypatch.setitem(BACKBONES, "resnet50", spec)
        yield server
        server.shutdown()


def upload(hub, commit, content):
    hub.commits[commit], hub.main = {pretrained.FILE: content}, commit


def test_a_later_upload_does_not_change_the_weights(hub):
    upload(hub, PINNED, b"pinned")
    upload(hub, NEWER, b"retrained")
    huggingface_hub.hf_hub_download("lab/net", pretrained.FILE)  # As another program might.
    assert pretrained.find("resnet50").read_bytes() == b"pinned"


@pytest.mark.parametrize("commit", [OLDER, PINNED])
def test_the_same_weights_cached_from_main_need_no_network(hub, commit):
    upload(hub, commit, b"pinned")
    huggingface_hub.hf_hub_download("lab/net", pretrained.FILE)
    hub.requests.clear()
    assert pretrained.find("resnet50").read_bytes() == b"pinned"
    assert hub.requests == []


def test_weights_that_are_not_pinned_are_described_by_the_file_that_came(hub):
    upload(hub, OLDER, b"first")
    digest = hashlib.sha256(b"first").hexdigest()
    wanted = {"repository": "timm/resnet34.a1_in1k", "commit": OLDER, "sha256": digest}
    assert pretrained.describe("timm/resnet34") == wanted
    upload(hub, NEWER, b"retrained")  # The cached copy stays in use.
    assert pretrained.describe("timm/resnet34") == wanted


def test_a_failed_download_says_what_to_do(hub):
    with pytest.raises(UserError, match=rf"(?s)404.*tree/{PINNED}.*model\.weights=FILE"):
        pretrained.find("resnet50")


FETCH = f"""
import sys
from cdnet.data.download import Source
from cdnet.runtime import paths
from cdnet.runtime.hub import HubFile

archive, table = (HubFile("lab/leaves", "{PINNED}", name, "dataset") for name in sys.argv[2:])
Source(archive, "raw/(.+)", (table,)).fetch(paths.as_path(sys.argv[1]))
"""


def test_a_data_set_comes_from_the_users_endpoint_and_resumes(hub, tmp_path):
    chunk = constants.DOWNLOAD_CHUNK_SIZE
    photo, archive = os.urandom(chunk + 2000), io.BytesIO()
    with zipfile.ZipFile(archive, "w") as packed:
        packed.writestr("raw/1.jpg", photo)
    hub.commits[PINNED] = {"data.zip": archive.getvalue(), "groups/map.json": b"{}"}
    hub.cut_once_at = chunk + 1000
    folder, home = tmp_path / "leaves", tmp_path / "home"
    variables = {"HF_ENDPOINT": hub.url, "HF_TOKEN": "key", "HF_HOME": str(home)}
    command = [sys.executable, "-c", FETCH, folder, *hub.commits[PINNED]]
    subprocess.run(command, env=variables, cwd=ROOT, check=True)

    assert {file.name: file.read_bytes() for file in folder.iterdir()} == {
        "1.jpg": photo,
        "map.json": b"{}",
    }
    assert not (home / "hub").exists()  # No second copy is kept.
    path = f"/datasets/lab/leaves/resolve/{PINNED}/data.zip"
    assert [
        (headers["Authorization"], headers["Range"])
        for *request, headers in hub.requests
        if request == ["GET", path]
    ] == [("Bearer key", None), ("Bearer key", f"bytes={chunk}-")]


def test_the_manual_gives_each_revision_and_licence():
    rows = (ROOT / "docs/backbones.md").read_text("utf-8")
    for weights in PUBLISHED.values():
        assert re.fullmatch("[0-9a-f]{40}", weights.revision)
        row = f"| `{weights.repository}` | `{weights.revision}` | {weights.licence} |"
        assert row in rows


@pytest.mark.slow
@pytest.mark.parametrize("name", PUBLISHED)
def test_the_real_hub_has_this_digest_and_licence(name, tmp_path):
    weights = PUBLISHED[name]
    try:
        card = HubFile(weights.repository, weights.revision, "README.md").download("", tmp_path)
    except UserError:
        pytest.skip("the model card cannot be downloaded here")
    assert f"\nlicense: {weights.licence.lower()}\n" in card.read_text("utf-8")
    url = huggingface_hub.hf_hub_url(weights.repository, pretrained.FILE, revision=weights.revision)
    assert huggingface_hub.get_hf_file_metadata(url).etag == weights.sha256
