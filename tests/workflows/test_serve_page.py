"""The page of `cdnet serve` in a real browser, against a server that can stop, stall or change."""

import csv
import dataclasses
import io
import threading
import zipfile

import numpy as np
import pytest
from PIL import Image
from werkzeug.serving import make_server
from werkzeug.wrappers import Response

import cdnet
from cdnet.data import sources
from cdnet.runtime import tables
from cdnet.workflows.predictor import Predictor
from cdnet.workflows.server import make_app
from tests.helpers import encoded, leaf, write_tree

expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = pytest.mark.slow
PHOTO = encoded(leaf(0, 48))
NOISE = encoded(Image.fromarray(np.random.default_rng(0).integers(0, 2, (6, 6, 3), np.uint8) * 255))


class Server:
    """Serves `app` on one port. A test may replace that, or the answer to a prediction."""

    def __init__(self, app):
        self.app, self.fault, self.port = app, None, 0
        self.start()
        self.url = f"http://127.0.0.1:{self.port}/"

    def __call__(self, environment, start):
        is_prediction = environment["REQUEST_METHOD"] == "POST"
        return ((is_prediction and self.fault) or self.app)(environment, start)

    def start(self):
        self.server = make_server("127.0.0.1", self.port, self)
        self.port = self.server.port
        threading.Thread(target=self.server.serve_forever, daemon=True).start()

    def stop(self):
        self.server.shutdown()
        self.server.server_close()

    def hold_after(self, count):
        """Answers this many photos. The next waits until the returned event is set."""
        release, answered = threading.Event(), iter(range(count))

        def holding(environment, start):
            if next(answered, None) is None:
                release.wait(30)
            return self.app(environment, start)

        self.fault = holding
        return release


@pytest.fixture(scope="module")
def model(classifier):
    """Its confidence is sharpened, so that it is sure of some photos."""
    saved = cdnet.load(classifier).model
    task = dataclasses.replace(saved.task, temperature=0.2)
    return Predictor(dataclasses.replace(saved, task=task))


@pytest.fixture
def server(model):
    served = Server(make_app(model, "first", None))
    yield served
    served.stop()


@pytest.fixture
def page(server, browser):
    context = browser.new_context(viewport={"width": 390, "height": 664})
    page, urls, errors = context.new_page(), [], []
    page.on("request", lambda request: urls.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("dialog", lambda dialog: dialog.accept())
    page.goto(server.url)
    yield page
    assert not errors
    assert all(url.startswith((server.url, "data:", "blob:", "about:")) for url in urls)


def add(page, *files, wait=True):
    before = page.locator("article").count()
    uploads = [{"name": name, "mimeType": "image/png", "buffer": data} for name, data in files]
    with page.expect_file_chooser() as chooser:
        page.get_by_text("Choose photos").click()
    chooser.value.set_files(uploads)
    expect(page.locator("article")).to_have_count(before + len(files), timeout=30_000)
    if wait:
        settle(page)


def settle(page):
    expect(page.locator("article[data-status=waiting]")).to_have_count(0, timeout=60_000)


def saved(page, selector):
    with page.expect_download() as download:
        page.click(selector)
    return download.value.path()


def table(page):
    return list(csv.DictReader(io.StringIO(saved(page, "#table").read_text("utf-8-sig"))))


def test_on_a_phone_the_answer_is_in_view_and_text_stays_text(page, model):
    names = ["=1+1.png", 'a,"b".png', "'-2.png", "<i>" + "long" * 30 + ".png"]
    add(page, *((name, PHOTO) for name in names))
    (wanted,) = model.predict(PHOTO)
    heading = page.locator("article h2").first
    assert wanted.prediction in heading.inner_text()
    assert page.evaluate("scrollY") == 0 and heading.bounding_box()["y"] < 400
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert names[-1] in page.inner_text("article") and "first" in page.inner_text("#name")
    rows = table(page)
    assert [row["image"] for row in rows] == list(map(tables.escape, names))
    assert (rows[0]["status"], float(rows[0]["confidence"])) == (wanted.status, wanted.confidence)


def test_counts_and_only_the_doubtful_ones(page, model, leaves):
    files = [
        (f"{n}.png", file.read_bytes()) for n, file in enumerate(sorted(leaves.glob("*/*"))[::3])
    ]
    files.append(("noise.png", NOISE))
    add(page, *files)
    answers = model.predict([content for _, content in files])
    doubtful = {name for (name, _), each in zip(files, answers, strict=True) if each.status != "ok"}
    assert 0 < len(doubtful) < len(files)
    page.get_by_role("button", name=f"Confident {len(files) - len(doubtful)}").wait_for()
    page.get_by_role("button", name=f"Doubtful {len(doubtful)}").click()
    assert {text.split()[1] for text in page.locator("article small").all_inner_texts()} == doubtful


def test_enlarging_correcting_and_saving_labels_for_training(page, model, tmp_path):
    photos = [encoded(leaf(seed, 48)) for seed in range(4)]
    add(page, *zip(["叶 1.png", "same.png", "same.png", "left.png"], photos, strict=True))
    page.locator("article").last.click()
    plain = page.get_attribute("#viewer img", "src")
    assert page.locator("#viewer img").bounding_box()["width"] > 340
    page.get_by_role("button", name="Heat map").click()
    assert page.get_attribute("#viewer img", "src") != plain
    assert "red marks" in page.inner_text("#details")
    page.get_by_role("button", name="Photo", exact=True).click()
    assert page.get_attribute("#viewer img", "src") == plain
    page.get_by_label("Label", exact=True).select_option("synthetic healthy")
    page.keyboard.press("Escape")
    page.locator("article").nth(2).click()
    page.get_by_label("New class").fill(" =scab ")
    page.keyboard.press("Enter")
    page.click("#previous")
    page.get_by_label("New class").fill("Synthetic  RUST")
    page.get_by_role("button", name="Add").click()
    page.click("#close")
    page.get_by_role("button", name="Labelled 3").wait_for()
    zipfile.ZipFile(saved(page, "#labels")).extractall(tmp_path)  # This checks the checksums.
    read = {(tmp_path / p.name).read_bytes(): p.label for p in sources.read(str(tmp_path)).photos}
    assert read == dict(zip(photos, ["synthetic healthy", "=scab", "synthetic rust"], strict=False))


def test_results_outlast_a_reload_until_they_are_cleared(page, server):
    add(page, ("a.png", PHOTO), ("b.png", PHOTO), ("c.png", PHOTO))
    page.locator("article").first.click()
    page.get_by_role("button", name="Remove this photo").click()
    expect(page.locator("article")).to_have_count(2)
    release = server.hold_after(0)
    add(page, ("waits.png", PHOTO), wait=False)
    page.goto("about:blank")
    release.set()
    page.go_back()
    expect(page.locator("article img")).to_have_count(3)
    before = table(page)
    page.reload()
    expect(page.locator("article img")).to_have_count(3)
    assert table(page) == before
    assert [row["image"] for row in before] == ["a.png", "b.png", "waits.png"]
    stale = page.context.new_page()
    stale.goto(server.url)
    stale.locator("article").first.click()
    page.click("#clear")
    expect(page.locator("article")).to_have_count(0)
    stale.get_by_label("Label", exact=True).select_option("synthetic rust")
    stale.get_by_role("button", name="Take my label off").wait_for()
    stored = """async () => {
        const done = (r) => new Promise((give) => (r.onsuccess = () => give(r.result)));
        const database = await done(indexedDB.open((await indexedDB.databases())[0].name));
        return done(database.transaction("results").objectStore("results").count());
    }"""
    assert page.evaluate(stored) == 0


def test_a_browser_that_keeps_nothing_says_so(page):
    page.add_init_script("IDBObjectStore.prototype.add = () => { throw new Error('full'); }")
    page.reload()
    add(page, ("a.png", PHOTO), ("b.png", PHOTO))
    assert page.is_visible("#not-kept")
    assert [row["number"] for row in table(page)] == ["1", "2"]


def test_a_server_that_stops_during_a_batch(page, server):
    release = server.hold_after(2)
    add(page, *((f"{n}.png", PHOTO) for n in range(6)), wait=False)
    expect(page.locator("article img")).to_have_count(2, timeout=30_000)
    assert [row["status"] for row in table(page)][2:] == ["waiting"] * 4
    threading.Timer(0.2, release.set).start()
    server.stop()
    settle(page)
    rows = table(page)
    failed = [row for row in rows if row["status"] == "failed"]
    assert len(rows) == 6 and failed
    assert all("could not be reached" in row["reason"] and not row["prediction"] for row in failed)
    server.fault = None
    server.start()
    page.get_by_role("button", name=f"Try {len(failed)} photo").click()
    expect(page.locator("article img")).to_have_count(6)
    assert len({(row["prediction"], row["status"], row["reason"]) for row in table(page)}) == 1


def test_a_dropped_folder(page, tmp_path):
    names = [f"plot/{n}.png" for n in range(2)] + ["plot/deep/0.png"]
    write_tree(tmp_path, dict.fromkeys([*names, "one.png"]) | {"plot/a.txt": "", "plot/.x.png": ""})
    files = [str(tmp_path / "plot"), str(tmp_path / "one.png")]
    drag = {"x": 99, "y": 99, "data": {"items": [], "files": files, "dragOperationsMask": 1}}
    session = page.context.new_cdp_session(page)
    for step in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", drag | {"type": step})
    expect(page.locator("article img")).to_have_count(4, timeout=30_000)
    assert [row["image"] for row in table(page)] == [*names, "one.png"]
    assert "1 file" in page.inner_text("#message")


def test_photos_of_one_name_and_another_model(page, server, model):
    add(page, ("leaf.png", PHOTO), ("leaf.png", encoded(leaf(1, 48))))
    assert page.locator("article small").all_inner_texts() == ["2. leaf.png", "1. leaf.png"]
    task = dataclasses.replace(model.model.task, class_names=list("wxyz"))
    server.app = make_app(Predictor(dataclasses.replace(model.model, task=task)), "first", None)
    add(page, ("leaf.png", PHOTO))
    assert "An earlier one gave the answers for 2 photos" in page.inner_text("#other-model")
    rows = table(page)
    assert [row["number"] for row in rows] == ["1", "2", "3"]
    assert rows[0]["model"] == rows[1]["model"] != rows[2]["model"]
    assert rows[2]["model"] in page.inner_text("#name")
    server.fault = Response("", 503)
    page.get_by_role("button", name="Ask the new model").click()
    expect(page.locator("#message")).to_contain_text("error 503")
    expect(page.locator("#progress")).to_be_hidden()
    assert table(page) == rows
    server.fault = None
    page.get_by_role("button", name="Ask the new model").click()
    expect(page.locator("#other-model")).to_be_hidden()
    settle(page)
    assert {row["prediction"] for row in table(page)} <= set("wxyz")


def test_models_with_other_columns_share_the_table(page, server, measurer, masked):
    add(page, ("a.png", PHOTO))
    server.app = make_app(cdnet.load(measurer), "second", None)
    page.reload()
    expect(page.locator("#other-model")).to_be_visible()
    add(page, ("b.png", (masked / "val/images/0.png").read_bytes()))
    first, second = table(page)
    assert first["prediction"] and not first["severity_percent"]
    assert second["severity_percent"] and not second["prediction"]


def test_an_unfamiliar_photo_shows_no_disease(page, model):
    (answer,) = model.predict(NOISE)
    assert answer.status == "unfamiliar"
    add(page, ("portrait.png", NOISE))
    assert answer.prediction not in page.inner_text("article") and "%" not in page.inner_text(
        "article"
    )
    page.click("article")
    assert "confident" not in page.inner_text("#details")
    page.get_by_text("Its guess").click()
    assert f"{answer.prediction} · " in page.inner_text("#details")


def test_failures_get_plain_advice(page, server):
    add(page, ("cut.jpg", encoded(leaf(0, 200), "JPEG")[:900]))
    assert "Copy it again" in page.inner_text("article")
    assert "truncated" not in page.inner_text("article") and "truncated" in table(page)[0]["reason"]
    server.fault = Response("<html>Bad gateway</html>", 502, mimetype="text/html")
    add(page, ("a.png", PHOTO))
    assert "no answer (error 502)" in page.inner_text("article")
    page.clock.install()
    release = server.hold_after(0)
    with page.expect_request("**/api/predict*"):
        add(page, ("b.png", PHOTO), ("c.png", PHOTO), wait=False)
    page.clock.fast_forward(61_000)
    expect(page.get_by_text("took too long")).to_have_count(2)
    release.set()
