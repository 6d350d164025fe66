"""A Cloud Storage emulator on loopback, and the `bucket` fixture that points every client at it."""

import contextlib
import fcntl
import functools
import http.server
import io
import os
import socket
import struct
import threading
from http import HTTPStatus
from urllib.parse import parse_qs, unquote, urlparse

import fsspec
import pytest

NAME = "bucket"


class Bucket:
    """The emulator's one bucket, at `url`.

    `requests` lists each request as "METHOD object name". `intercept` is called with that text
    first. It may wait, or return an HTTP status with which the request then fails.
    """

    url = f"gs://{NAME}"

    def __init__(self):
        from gcp_storage_emulator.handlers import buckets
        from gcp_storage_emulator.storage import Storage

        self.storage, self.lock = Storage(use_memory_fs=True), threading.Lock()
        self.storage._write_config_to_file = lambda: None  # It would dump all names at each write.
        buckets.create_bucket(NAME, self.storage)
        self.requests, self.intercept = [], lambda request: None

    def names(self, prefix=""):
        with self.lock:
            return sorted(n for n in self.storage.objects.get(NAME, {}) if n.startswith(prefix))

    def write(self, name, content):
        from gcp_storage_emulator.handlers import objects

        described = objects._make_object_resource("", NAME, name, "text/plain", str(len(content)))
        with self.lock:
            self.storage.create_file(NAME, name, content, objects._checksums(content, described))

    def upload(self, folder, prefix):
        """Copies a local folder into the bucket, and returns its URL there."""
        for file in filter(os.path.isfile, folder.rglob("*")):
            self.write(f"{prefix}/{file.relative_to(folder)}", file.read_bytes())
        return f"{self.url}/{prefix}"

    def download(self, prefix, folder):
        for name in self.names(f"{prefix}/"):
            file = folder / name.removeprefix(f"{prefix}/")
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(self.storage.get_file(NAME, name))
        return folder


class Handler(http.server.BaseHTTPRequestHandler):
    """Adds faults to the emulator, and `ifGenerationMatch`, which it ignores."""

    def __init__(self, bucket, *arguments):
        self.bucket, self.storage = bucket, bucket.storage
        with contextlib.suppress(ConnectionError):  # Tests kill their clients.
            super().__init__(*arguments)

    def answer(self):
        from gcp_storage_emulator.server import Request, Router

        body = self.rfile.read(length := int(self.headers.get("Content-Length", 0)))
        if len(body) < length:
            return
        if "uploadType=multipart" in self.path:
            # gcsfs ends a file with a bare LF, and the emulator would drop a CR just before that.
            content, _, boundary = body.rpartition(b"\n--")
            body = content + b"\r\n--" + boundary
            self.headers.replace_header("Content-Length", str(len(body)))
        url, self.rfile = urlparse(self.path), io.BytesIO(body)
        query = {key: values[0] for key, values in parse_qs(url.query).items()}
        name = query.get("name") or unquote(url.path.partition("/o/")[2]) or query.get("prefix", "")
        if query.get("uploadType") in ("multipart", "resumable") and not name:
            data = Request(self, self.command).data
            name = query.get("upload_id") or data.get("meta", data)["name"]
            self.rfile.seek(0)
        self.bucket.requests.append(request := f"{self.command} {name}")
        if status := self.bucket.intercept(request):
            return self.refuse(status)
        with self.bucket.lock:
            generation = self.storage.objects.get(NAME, {}).get(name, {}).get("generation", "0")
            if query.get("ifGenerationMatch", generation) != generation:
                return self.refuse(412)
            Router(self).handle(self.command)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = answer

    def refuse(self, status):
        message = "Invalid Credentials" if status == 401 else HTTPStatus(status).phrase
        body = f'{{"error": {{"code": {status}, "message": "{message}"}}}}'.encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 1024


@contextlib.contextmanager
def only_loopback():
    """Cuts this thread, and all that it starts, off from the network, if it has the right to."""
    with contextlib.ExitStack() as stack:
        try:
            before = stack.enter_context(open("/proc/thread-self/ns/net"))
            os.unshare(os.CLONE_NEWNET)
        except OSError:
            pass  # The variables below still send every client to the emulator.
        else:
            stack.callback(os.setns, before)
            with socket.socket() as any_socket:  # SIOCSIFFLAGS with IFF_UP: `ip link set lo up`.
                fcntl.ioctl(any_socket, 0x8914, struct.pack("16sH22x", b"lo", 1))
        yield


@pytest.fixture
def bucket(monkeypatch):
    """An empty bucket, for this process and those that the test starts."""
    bucket = Bucket()
    with only_loopback(), Server(("127.0.0.1", 0), functools.partial(Handler, bucket)) as server:
        address = f"127.0.0.1:{server.server_port}"
        # No client may look for real credentials, endpoints or a metadata server.
        for name, value in {
            "STORAGE_EMULATOR_HOST": f"http://{address}",
            "TENSORSTORE_GCS_HTTP_URL": f"http://{address}",
            "TENSORSTORE_GCS_BACKEND": "gcs",
            "GOOGLE_AUTH_TOKEN_FOR_TESTING": "dummy",
            "NO_GCE_CHECK": "true",
            "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
            "EPATH_USE_TF": "false",
            "no_proxy": "127.0.0.1",
            **dict.fromkeys(("FSSPEC_GCS", "FSSPEC_GS"), '{"token": "anon"}'),
            **dict.fromkeys(("GCE_METADATA_HOST", "GCE_METADATA_IP", "GCE_METADATA_ROOT"), address),
        }.items():
            monkeypatch.setenv(name, value)
        for protocol in ("gs", "gcs"):  # fsspec has read its variables already.
            monkeypatch.setitem(fsspec.config.conf, protocol, {"token": "anon"})
        # An earlier test's client, and the thread that makes its requests, are in another network.
        fsspec.get_filesystem_class("gs").clear_instance_cache()
        fsspec.asyn.reset_lock()
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield bucket
        server.shutdown()
