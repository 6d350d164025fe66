"""The exported page in a real browser, from a plain file server on loopback."""

import base64
import contextlib
import csv
import functools
import http.server
import io
import itertools
import json
import os
import shutil
import threading
import time

import numpy as np
import pytest
from PIL import Image

import cdnet
from cdnet.data import sources
from cdnet.data.photos import decode
from cdnet.workflows import web_runtime
from tests.helpers import SMALL, encoded, leaf, write_multi_label

pytest.importorskip("jax2onnx")
expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", autouse=True)
def runtime():
    try:
        return web_runtime.read(None)
    except cdnet.UserError:
        pytest.skip("ONNX Runtime Web cannot be fetched here")


@pytest.fixture(scope="module")
def run(leaves, tmp_path_factory):
    folder = tmp_path_factory.mktemp("web")
    rows = [
        f"{file},{file.parent.name},{n % 2}" for n, file in enumerate(sorted(leaves.glob("*/*")))
    ]
    (folder / "graded.csv").write_text("\n".join(["image,label,severity", *rows]))
    settings = SMALL | {"train.epochs": 20, "data.image_size": 64, "model.dropout": 0.0}
    return cdnet.train("quickstart", folder / "graded.csv", folder / "run", settings=settings)


@pytest.fixture(scope="module")
def site(run, tmp_path_factory):
    return cdnet.export(run, tmp_path_factory.mktemp("host") / "site", format="web").page.parent


@contextlib.contextmanager
def hosting(site):
    """Serves the folder below the root, and redirects index.html to it, as some hosts do."""
    requests = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def parse_request(self):
            is_valid = super().parse_request()
            requests.append((self.command, self.path))
            return is_valid

        def do_GET(self):
            if not self.path.endswith("index.html"):
                return super().do_GET()
            self.send_response(308)
            self.send_header("Location", self.path.removesuffix("index.html"))
            self.end_headers()

    handler = functools.partial(Handler, directory=str(site.parent))
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/{site.name}/", requests
        finally:
            server.shutdown()


def open_page(browser, url, wanted="Ready, also offline"):
    page = browser.new_context(viewport={"width": 390, "height": 664}).new_page()
    page.goto(url)
    expect(page.locator("#readiness")).to_contain_text(wanted, timeout=60_000)
    return page


def answers(page, photos, chooser="#files"):
    """Returns the rows that the page's table has for these photos."""
    count = page.locator("article").count() + len(photos)
    files = [{"name": "leaf", "mimeType": "image/png", "buffer": each} for each in photos]
    page.set_input_files(chooser, files)
    expect(page.locator("article:not([data-status=waiting])")).to_have_count(count, timeout=60_000)
    with page.expect_download() as download:
        page.click("#table")
    return list(csv.DictReader(io.StringIO(download.value.path().read_text("utf-8-sig"))))[
        -len(photos) :
    ]


def assert_as_predict(rows, model, photos, tolerance=2e-3):
    for row, wanted in zip(rows, model.predict(photos).rows(), strict=True):
        for column, value in list(wanted.items())[1:]:
            if isinstance(value, float):
                assert float(row[column]) == pytest.approx(value, abs=tolerance), column
            else:
                assert row[column] == ("" if value is None else str(value)), column


def test_a_phone_goes_offline_reloads_and_diagnoses(run, site, browser):
    with hosting(site) as (url, requests):
        page = open_page(browser, url)
        seen = []
        page.context.on("request", lambda request: seen.append(request.url))
        answers(page, [encoded(leaf(0))])
    assert {command for command, _ in requests} == {"GET"}
    page.context.set_offline(True)
    page.context.new_cdp_session(page).send("Network.clearBrowserCache")
    page.reload()
    page.goto(url + "index.html")  # An installed page starts here.
    expect(page.locator("#readiness")).to_contain_text("Ready, also offline", timeout=60_000)
    assert page.locator("article").count() == 1
    photos = [encoded(leaf(1, disease="blight"))]
    assert_as_predict(answers(page, photos, "#camera"), run.model, photos)
    assert page.locator("article h2").first.bounding_box()["y"] < 450
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert seen and all(each.startswith((url, "data:", "blob:")) for each in seen)


def test_chromium_finds_it_installable(site, browser, tmp_path):
    options = {
        "executable_path": shutil.which("chromium"),
        "args": ["--disable-background-networking"],
    }
    with (
        hosting(site) as (url, _),
        browser.browser_type.launch_persistent_context(tmp_path, **options) as context,
    ):
        page = context.new_page()
        page.goto(url)
        page.get_by_text("Ready").wait_for()
        session = context.new_cdp_session(page)
        assert session.send("Page.getInstallabilityErrors") == {"installabilityErrors": []}
        assert json.loads(session.send("Page.getAppManifest")["data"])["display"] == "standalone"


def test_answers_and_heat_maps_are_predicts(run, site, browser):
    noise = np.random.default_rng(0).integers(0, 2, (6, 6, 3), np.uint8) * 255
    photos = [b"no photo", encoded(Image.fromarray(noise))]
    photos += [
        encoded(leaf(n, 96, kind)) for n in range(3) for kind in ("healthy", "mildew", "blight")
    ]
    with hosting(site) as (url, _):
        page = open_page(browser, url)
        rows = answers(page, photos)
    assert_as_predict(rows, run.model, photos)
    assert {row["status"] for row in rows} >= {"unreadable", "unfamiliar"} and rows[-1]["grade"]
    assert_same_picture(
        page,
        "Heat map",
        run.model.predict(photos[-1], explain=True)[0].pictures["heat"],
        photos[-1],
    )


def assert_same_picture(page, button, wanted, photo, where=...):
    """The newest result's picture differs from the plain photo as cdnet's own does."""
    page.locator("article").first.click()
    page.get_by_role("button", name=button, exact=True).click()
    source = base64.b64decode(page.get_attribute("#viewer img", "src").partition(",")[2])
    found, plain = (np.asarray(Image.open(io.BytesIO(x)), float) for x in (source, photo))
    limit = 0.4 * np.abs(plain - wanted)[where].mean()
    assert max(np.abs(found - wanted)[part].mean() for part in (where, ...)) < limit


def test_photos_are_decoded_as_cdnet_does(site, browser):
    wide, tagged = leaf(0, 200).crop((0, 30, 200, 165)), []
    for orientation in range(1, 9):
        (exif := Image.Exif())[0x0112] = orientation
        tagged.append(encoded(wide.resize((1201, 803)), "JPEG", exif=exif, quality=95))
    clear = wide.convert("RGBA")
    clear.paste((0, 0, 0, 0), (0, 0, 90, 60))
    exact = [encoded(each) for each in (wide, wide.resize((30, 21)), clear, wide.convert("L"))]
    script = """async ([text, keeps_aspect]) => {
        const { decode } = await import("./static/device/decode.js");
        const model = { ...JSON.parse(document.querySelector("#model").textContent), keeps_aspect };
        return [...(await decode(new Blob([Uint8Array.fromBase64(text)]), model)).square];
    }"""
    with hosting(site) as (url, _):
        page = open_page(browser, url)
        for photo, keeps_aspect in itertools.product([*tagged, *exact], (False, True)):
            found = page.evaluate(script, [base64.b64encode(photo).decode(), keeps_aspect])
            wanted = decode.pad_to_square(decode.decode(io.BytesIO(photo), 64, keeps_aspect).pixels)
            assert np.abs(found - wanted.ravel()).mean() < (0.05 if photo in exact else 1.5)


@pytest.mark.parametrize("precision, tolerance", [("float32", 2e-3), ("int8", None)])
def test_a_multi_label_model(precision, tolerance, tmp_path, browser):
    (data := tmp_path / "data").mkdir()
    settings = SMALL | {"train.epochs": 12}
    run = cdnet.train(
        "quickstart", write_multi_label(data, 120), tmp_path / "run", settings=settings
    )
    loss = {} if tolerance else {"max_loss": 100}
    site = cdnet.export(
        run, tmp_path / "site", format="web", precision=precision, **loss
    ).page.parent
    photos = [(data / f"{n}.png").read_bytes() for n in range(12)]
    with hosting(site) as (url, _):
        rows = answers(open_page(browser, url), photos)
    if tolerance:
        assert_as_predict(rows, run.model, photos, tolerance)
    same = [
        a["prediction"] == b.prediction
        for a, b in zip(rows, run.model.predict(photos), strict=True)
    ]
    assert sum(same) >= 10 and any(";" in row["prediction"] for row in rows)


def test_a_lesion_model(measurer, masked, tmp_path, browser):
    photos = [encoded(Image.new("RGB", (90, 60), "green"))]
    photos += [(masked / f"val/images/{n}.png").read_bytes() for n in (1, 2, 0)]
    model, site = (
        cdnet.load(measurer),
        cdnet.export(measurer, tmp_path / "site", format="web").page.parent,
    )
    with hosting(site) as (url, _):
        page = open_page(browser, url)
        assert_as_predict(rows := answers(page, photos), model, photos, 0.1)
        assert rows[0]["status"] == "no_leaf"
        assert_same_picture(
            page,
            "Lesions",
            model.predict(photos[-1], explain=True)[0].pictures["overlay"],
            photos[-1],
        )
        old = (site / "index.html").read_bytes()
        cost = cdnet.export(measurer, site, format="web", precision="int8", max_loss=10).cost
        assert cost.measure == "Mean Dice"

        # A host may serve the new model with the old page at first. That must not be stored.
        new = (site / "index.html").read_bytes()
        for content, words in ((old, "could not be fetched"), (new, "Reload the page to use it")):
            (site / "index.html").write_bytes(content)
            os.utime(site / "index.html", (time.time() + 100 * len(words),) * 2)
            page.reload()
            expect(page.locator("#readiness")).to_contain_text(words, timeout=60_000)
            assert "int8" not in page.inner_text("#name")
        page.reload()
        assert "int8" in page.inner_text("#name")
        (row,) = answers(page, photos[-1:])
    assert float(row["severity_percent"]) == pytest.approx(
        float(rows[-1]["severity_percent"]), abs=2
    )
    assert page.is_visible("#other-model") and len(page.evaluate("caches.keys()")) == 1


def test_a_model_of_several_kinds_of_lesion_alone(two_kinds, masked, tmp_path, browser):
    photos = [(masked / f"val/images/{n}.png").read_bytes() for n in (0, 2, 1)]
    model = cdnet.load(two_kinds[1])
    with hosting(cdnet.export(model, tmp_path, format="web").page.parent) as (url, _):
        page = open_page(browser, url)
        assert_as_predict(answers(page, photos), model, photos, 0.1)
        made = model.predict(photos[-1], explain=True)[0].pictures
        # Nothing is dimmed, so over the whole photo the lesions would be lost in JPEG's noise.
        lesions = np.asarray(made["mask"]) > 0
        assert_same_picture(page, "Lesions", made["overlay"], photos[-1], lesions)


def test_a_damaged_model_on_the_host_gives_no_answers(site, tmp_path, browser):
    copy = shutil.copytree(site, tmp_path / "site")
    content = bytearray((copy / "model.onnx").read_bytes())
    content[len(content) // 2] ^= 1
    (copy / "model.onnx").write_bytes(content)
    with hosting(copy) as (url, _):
        page = open_page(browser, url, "could not be loaded")
        assert answers(page, [encoded(leaf(0))])[0]["status"] == "failed"


def test_the_runtime_is_checked_and_the_folder_is_kept_whole(run, site, runtime, leaves, tmp_path):
    for name, (exported, _) in web_runtime.FILES.items():
        (tmp_path / name).write_bytes(runtime[exported])
    assert web_runtime.read(tmp_path) == runtime
    (tmp_path / name).write_bytes(runtime[exported] + b" ")
    with pytest.raises(cdnet.UserError, match="is not that of version"):
        cdnet.export(run, tmp_path / "out", format="web", runtime=tmp_path)
    with pytest.raises(cdnet.UserError, match="holds a page"):
        cdnet.export(run, site)
    data = shutil.copytree(leaves, tmp_path / "data")
    shutil.copytree(site, data / "export")
    assert sources.read(str(data)).photos == sources.read(str(leaves)).photos
