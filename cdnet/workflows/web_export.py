"""Write the page of `cdnet serve` as a static folder, whose model runs in the browser."""

import base64
import hashlib
import importlib.resources
import io
from collections.abc import Mapping

import numpy as np
from PIL import Image
from upath import UPath

from cdnet import model_folder
from cdnet.data import synthetic
from cdnet.model_folder import Model
from cdnet.report import pages, pictures
from cdnet.runtime import MIN_CONFIDENCE, outputs, paths
from cdnet.workflows import diagnosis_page, web_runtime

PAGE, SERVICE_WORKER, MANIFEST = "index.html", "service_worker.js", "manifest.json"
ICONS = {f"{side}.cdnet-icon.png": side for side in (192, 512)}
NOT_EXPORTED = ("audit.js", "serve/main.js", "serve/server.js")


def names() -> list[str]:
    """Returns the names of the folder's files, other than the model's."""
    runtime = [name for name, _ in web_runtime.FILES.values()]
    return [PAGE, SERVICE_WORKER, MANIFEST, *ICONS, *_scripts(), *runtime]


def write(folder: UPath, model: Model, name: str, binaries: Mapping[str, bytes]) -> UPath:
    """Writes the page around these files of the model and the runtime, and returns its path."""
    integrity = {file: _integrity(content) for file, content in binaries.items()}
    description = diagnosis_page.describe(model, name) | {
        "saved": model_folder.describe(model),
        "keeps_aspect": model.task.keeps_aspect,
        "constants": model.task.page_constants,
        "min_confidence": MIN_CONFIDENCE,
        "top": diagnosis_page.TOP,
        "picture_side": diagnosis_page.PICTURE_SIDE,
        "heat_colours": pictures.HEAT_COLOURS,
        "lesion_colours": list(pictures.LESION_COLOURS.values()),
        "integrity": integrity,
    }
    title = model.task.page_title
    page = pages.render("serve.html", title=title, model=description, on_device=True)
    files = {**binaries, **_scripts(), MANIFEST: _manifest(title), PAGE: paths.encoded(page)}
    files |= {file: _icon(side) for file, side in ICONS.items()}
    # A browser fetches the files again whenever the worker's text has changed.
    version = _integrity(b"".join(files.values()))
    listed = {file: integrity.get(file, "") for file in files}
    worker = pages.render(SERVICE_WORKER, version=version, files=listed)
    for file, content in (files | {SERVICE_WORKER: paths.encoded(worker)}).items():
        outputs.write(folder / file, content)
    return folder / PAGE


def _scripts() -> dict[str, bytes]:
    static = importlib.resources.files("cdnet.report") / "static"
    places = {"": static, "serve/": static / "serve", "device/": static / "device"}
    found = {prefix + file.name: file for prefix, at in places.items() for file in at.iterdir()}
    return {
        f"static/{name}": found[name].read_bytes()
        for name in sorted(found)
        if name.endswith(".js") and name not in NOT_EXPORTED
    }


def _integrity(content: bytes) -> str:
    """Returns the hash with which a browser checks a file that it fetches."""
    return "sha256-" + base64.b64encode(hashlib.sha256(content).digest()).decode()


def _manifest(title: str) -> bytes:
    icons = [{"src": file, "sizes": f"{n}x{n}", "type": "image/png"} for file, n in ICONS.items()]
    manifest = {"name": title, "start_url": PAGE, "display": "standalone", "icons": icons}
    return paths.encoded(paths.json_text(manifest))


def _icon(side: int) -> bytes:
    """Returns a drawn leaf on white, as a PNG."""
    pixels, mask = synthetic.draw("rust", np.random.default_rng(0), side)
    icon = Image.fromarray(np.where(mask[..., None] > 0, pixels, np.uint8(255))).quantize(16)
    icon.save(file := io.BytesIO(), "PNG")
    return file.getvalue()
