"""Render self-contained HTML from templates. Everything that is not marked as markup is escaped."""

import base64
import hashlib
import importlib.resources
import io
import re
from typing import Any, NamedTuple

import jinja2
from markupsafe import Markup
from PIL import Image

from cdnet.data.photos.decode import Pixels

THUMBNAIL_SIZE = 160


class Script(NamedTuple):
    """JavaScript to put into a page, and the hash by which the page's policy allows it."""

    source: Markup
    hash: str


def inline_script(*modules: str) -> Script:
    """Joins modules from `static/` into one. They must be listed after those that they import."""
    folder = importlib.resources.files("cdnet.report") / "static"
    joined = "\n".join((folder / name).read_text("utf-8") for name in modules)
    source = re.sub(r"(?m)^import .*;\n", "", joined)
    digest = base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()
    return Script(Markup(source), f"sha256-{digest}")


def render(template: str, **values: Any) -> str:
    """Returns the template of this name, filled in with these values."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("cdnet.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"percent": "{:.1%}".format, "number": "{:,}".format}
    environment.filters["points"] = lambda share: f"{100 * share:+.1f}"
    return environment.get_template(template).render(values)


def thumbnail(pixels: Pixels) -> str:
    """Returns a small copy of a photo as a data URL."""
    image = Image.fromarray(pixels)
    image.thumbnail((THUMBNAIL_SIZE, THUMBNAIL_SIZE))
    return data_url(image)


def data_url(image: Image.Image) -> str:
    """Returns a picture as a JPEG in a data URL."""
    image.save(file := io.BytesIO(), "JPEG", quality=80)
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()
