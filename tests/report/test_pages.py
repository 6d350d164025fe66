"""The pages in a real browser, with class names that would be markup or formulas."""

import shutil

import pytest

from cdnet.data import sources
from cdnet.main import main
from tests.helpers import read_csv, read_metrics, train_words

NAMES = ["<b>x</b>", "=1+1", '"><script>document.title="ran"</script>', "$锈病^$"]


@pytest.fixture(scope="module")
def manifest(leaves, tmp_path_factory):
    folder = shutil.copytree(leaves, tmp_path_factory.mktemp("odd") / "data")
    files = sorted(folder.glob("*/*"))
    files.append(shutil.copy(files[0], folder / "<i>copy.png"))
    quoted = [name.replace('"', '""') for name in NAMES]
    rows = [
        f'{file.relative_to(folder)},"{quoted[number % 4]}"' for number, file in enumerate(files)
    ]
    (folder / "labels.csv").write_text(
        "\n".join(["image,label", *rows, "<u>gone.png,=1+1"]), encoding="utf-8"
    )
    return folder / "labels.csv"


@pytest.fixture
def visit(browser):
    page, requests = browser.new_page(), []
    page.on("request", lambda request: requests.append(request.url))

    def go(file, scripts=0):
        page.goto(file.as_uri())
        assert [url for url in requests if not url.startswith("data:")] == [file.as_uri()]
        assert page.locator("script, i, u, td b, b b").count() == scripts
        widths = page.locator("img:not(dialog img)").evaluate_all(
            "images => Promise.all(images.map(i => i.decode().then(() => i.naturalWidth)))"
        )
        assert widths and all(widths)
        return page

    return go


@pytest.mark.real_charts
def test_the_report_and_its_tables(manifest, tmp_path, visit):
    assert main(train_words(manifest, tmp_path)) == 0
    test = read_metrics(tmp_path)["test"]
    assert test["classes"] == sorted(NAMES)
    assert "'=1+1" in {row["label"] for row in read_csv(tmp_path / "predictions.csv")}
    assert {p.label for p in sources.read(str(tmp_path / "predictions.csv")).photos} == set(NAMES)

    page = visit(tmp_path / "report.html")
    assert "<u>gone.png" in page.inner_text("body")
    worst_first = sorted(sorted(NAMES), key=lambda name: test["per_class"][name]["f1"])
    assert page.locator("#classes td:first-child").all_inner_texts() == worst_first
    assert [
        row["Class"].lstrip("'") for row in read_csv(tmp_path / "tables/classes.csv")
    ] == worst_first
    for words in ("small_cnn", "not pretrained", str(manifest)):
        assert words in page.inner_text("#subject")
    statuses = page.locator("#statuses td:first-child").all_inner_texts()
    assert set(statuses) == {row["status"] for row in read_csv(tmp_path / "predictions.csv")}
    assert f"{test['accuracy']:.1%}" in page.inner_text(".tiles")
    assert page.locator(".curves svg").count() == 4
    assert page.locator("#explained img").count() == 6
    texts = page.locator("#confusion text").all_text_contents()
    counts = [int(text) for text in texts if text.isdigit()]
    assert counts == [n for row in test["confusion_matrix"] for n in row if n]
    assert set(NAMES) <= set(texts)
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_the_audit_page(manifest, tmp_path, visit):
    assert main(["audit", str(manifest), f"--out={tmp_path}"]) == 0
    page = visit(tmp_path / "audit.html", scripts=2)
    assert "<u>gone.png" in page.inner_text("body")
    assert sorted(page.locator(".group b").all_inner_texts()) == sorted([NAMES[0], NAMES[3]])


def test_the_lesion_report(measurer, visit):
    page = visit(measurer / "report.html")
    assert f"{read_metrics(measurer)['test']['dice']:.3f}" in page.inner_text(".tiles")
    assert page.locator("#scatter svg").count() == 1
