"""Get the files of ONNX Runtime Web, in the one version that the exported page is tested with."""

import hashlib
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

from upath import UPath

from cdnet.data import download
from cdnet.runtime import paths
from cdnet.runtime.console import log
from cdnet.runtime.errors import UserError
from cdnet.runtime.paths import PathLike

VERSION = "1.31.1"
PACKAGE = f"onnxruntime-web@{VERSION}"
# Each file of the package's dist/, with its name in the page's folder and its SHA-256. Some web
# hosts do not serve .mjs as JavaScript.
FILES = {
    "ort.wasm.bundle.min.mjs": (
        "runtime/ort.js",
        "51bd7168175767324ab0acfcfc4ca94a096a3826e3ebac9ccc4f195eb865f8dd",
    ),
    "ort-wasm-simd-threaded.wasm": (
        "runtime/ort.wasm",
        "4b884c203b0fa48d057be3332c65513ff85aa3c5bddd6946acc0fab7ecda001d",
    ),
}
TIMEOUT_SECONDS = 600
BY_HAND = f"Unpack the npm package {PACKAGE} yourself, and give its dist folder with --runtime."


def read(place: PathLike | None) -> dict[str, bytes]:
    """Returns the files by their names in the page's folder, from `place` or from the cache."""
    cached = paths.cache_folder() / "runtimes" / f"onnxruntime-web-{VERSION}"
    folder = paths.as_path(place) if place else download.fill_once(cached, _fetch)
    return {FILES[name][0]: content for name, content in _checked(folder).items()}


def _checked(folder: UPath) -> dict[str, bytes]:
    contents = {}
    for name, (_, digest) in FILES.items():
        if not paths.exists(file := folder / name):
            raise UserError(f"{folder} has no {name}. {BY_HAND}")
        contents[name] = file.read_bytes()
        if hashlib.sha256(contents[name]).hexdigest() != digest:
            raise UserError(f"{file} is damaged, or is not that of version {VERSION}. {BY_HAND}")
    return contents


def _fetch(folder: UPath) -> None:
    """Has npm download the package, so that its own settings for mirrors and proxies apply."""
    if not (npm := shutil.which("npm")):
        raise UserError(
            f"The page needs ONNX Runtime Web, which npm fetches. Install Node.js. Or: {BY_HAND}"
        )
    log.info("Downloading %s (licence MIT)", PACKAGE)
    with tempfile.TemporaryDirectory() as at:
        command = [npm, "pack", PACKAGE, "--ignore-scripts", "--loglevel=error"]
        try:
            subprocess.run(
                command, cwd=at, capture_output=True, text=True, check=True, timeout=TIMEOUT_SECONDS
            )
        except subprocess.SubprocessError as error:
            said = str(getattr(error, "stderr", "") or error).strip().splitlines()[0]
            raise UserError(
                f"npm could not fetch {PACKAGE}: {said}\nTry again. Or: {BY_HAND}"
            ) from error
        with tarfile.open(next(Path(at).glob("*.tgz"))) as archive:
            members = [archive.getmember(f"package/dist/{name}") for name in FILES]
            archive.extractall(at, members, filter="data")
        for name, content in _checked(paths.as_path(Path(at, "package", "dist"))).items():
            paths.write_atomically(folder / name, content)
