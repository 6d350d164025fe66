"""Acting on an audit: its cleaned manifest, its page in a real browser, and training again."""

import html
import json
import re
import shlex
import shutil

import numpy as np
import pytest
from PIL import ImageOps

import cdnet
from cdnet.data import sources, synthetic
from cdnet.data.photos import cache
from cdnet.data.quality.copies import signatures
from cdnet.evaluation.label_noise import Suspect
from cdnet.inference import features
from cdnet.main import main
from cdnet.runtime import paths
from cdnet.workflows import suspect_labels
from tests.helpers import (
    encoded,
    leaf,
    read_csv,
    train_words,
    write_masked,
    write_photos,
    write_tree,
)
from tests.workflows.test_recipe import needs, only


@pytest.fixture
def data(tmp_path):
    files = {f"train/{c}/{n}.png": encoded(leaf(10 * ord(c) + n)) for c in "ab" for n in range(4)}
    files |= {f"train/a/same {n}.png": files["train/a/0.png"] for n in range(8)}
    files |= {"train/b/rival.png": files["train/a/1.png"], "test/a/0.png": files["train/a/2.png"]}
    files |= {"train/b/large.png": encoded(ImageOps.mirror(leaf(980)).resize((150, 150)))}
    return write_tree(tmp_path / "data", files | {"train/b/cut.jpg": b"?"})


def listed(manifest, root):
    photos = sources.read(str(manifest)).photos
    return {p.name.removeprefix(f"{root}/"): p.label for p in photos}


def test_the_cleaned_manifest_holds_the_safe_defaults(data, tmp_path):
    before = {file: file.read_bytes() for file in data.rglob("*.*")}
    audit = cdnet.audit(data, tmp_path / "out")
    assert "without 12 that are" in str(audit) and "suspect_labels" not in audit.findings
    kept = ["test/a/0", "train/a/0", "train/a/3", *(f"train/b/{n}" for n in (1, 2, 3, "large"))]
    moved = shutil.copy(tmp_path / "out/cleaned.csv", tmp_path)
    assert listed(moved, data) == {f"{name}.png": name.split("/")[1] for name in kept}
    assert [row["split"] for row in read_csv(tmp_path / "cleaned.csv")] == ["test"] + ["train"] * 6
    assert {file: file.read_bytes() for file in data.rglob("*.*")} == before


@pytest.mark.parametrize("out", [".", "audit"])
def test_an_audit_inside_the_data_is_not_read_as_data(out, data):
    before = sources.read(str(data)).photos
    for _ in range(2):
        cdnet.audit(data, data / out)
    assert sources.read(str(data)).photos == before
    (data / out / "cleaned.csv").write_text("image,label\n")
    with pytest.raises(cdnet.UserError, match="will not replace"):
        cdnet.audit(data, data / out)


def test_each_set_gets_a_manifest_with_all_that_it_said(tmp_path):
    table = "image,label,group,severity\n0.png,=a,p1,low\n1.png,=a;b,p2,\n2.png,b,p2,high\n"
    first = write_tree(
        write_photos(tmp_path / "one", ["0.png", "1.png", "2.png"]), {"t.csv": table}
    )
    second = write_masked(tmp_path / "two", {"train": 4, "val": 2}, by_class=True)
    cdnet.audit([first, second], tmp_path / "out")
    for folder in (first, second):
        wanted = [
            vars(p) | {"name": str(folder / p.name), "mask": p.mask and str(folder / p.mask)}
            for p in sources.read(str(folder)).photos
        ]
        read = sources.read(str(tmp_path / "out" / f"cleaned-{folder.name}.csv")).photos
        assert list(map(vars, read)) == wanted


def test_a_kept_copy_takes_the_group_of_a_dropped_one(tmp_path):
    write_tree(
        tmp_path, {"0.png": None, "1.png": None, "big.png": encoded(leaf(0, 40).resize((80, 80)))}
    )
    (tmp_path / "t.csv").write_text("image,label,group\n0.png,a,plot\n1.png,a,plot\nbig.png,a,")
    cdnet.audit(tmp_path, tmp_path / "out")
    rows = read_csv(tmp_path / "out/cleaned.csv")
    assert [(row["image"][-5:], row["group"]) for row in rows] == [
        ("1.png", "plot"),
        ("g.png", "plot"),
    ]


def test_judging_labels_does_not_bring_dropped_copies_back(data, tmp_path, browser, monkeypatch):
    doubted = [Suspect(name, "a", "b", 1) for name in ("train/a/2.png", "test/a/0.png")]
    monkeypatch.setattr(suspect_labels, "find", lambda _: (doubted, []))
    cdnet.audit(data, out := tmp_path / "out", labels=True)
    page = visit(browser, out)
    page.keyboard.type("rr")
    wanted = listed(out / "cleaned.csv", data) | {"test/a/0.png": "b"}
    assert listed(download(page, tmp_path), data) == wanted


@pytest.mark.slow
@pytest.mark.parametrize("classes", [("a", "b", "a,b"), ("a", "Pepper, bell")])
def test_the_pages_flags_train_again_on_the_same_classes(classes, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    data = write_photos(tmp_path / "data", [f"{c}/{n}.png" for c in classes for n in range(8)])
    words = [word for word in train_words(data, "") if word != "--workdir="]
    assert main(words) == 0
    (data / "a/0.png").unlink()
    page = cdnet.audit(data, "out").report
    shutil.copy("out/cleaned.csv", "corrected.csv")
    flags = shlex.split(
        html.unescape(
            re.search("<code>(.*--config.data.path.*?)</code>", page.replace("<code>", "\n<code>"))[
                1
            ]
        )
    )
    assert main([*words, *flags]) == 0
    assert "points (95% interval" in capsys.readouterr().out
    assert cdnet.load("runs/quickstart-2").classes == sorted(classes)


def test_labels_need_two_classes(tmp_path):
    with pytest.raises(cdnet.UserError, match="only against other classes"):
        cdnet.audit(write_masked(tmp_path, {"train": 3}), labels=True)


def visit(browser, out):
    page = browser.new_page()
    page.on("dialog", lambda dialog: dialog.accept())
    page.goto((out / "audit.html").as_uri())
    return page


def download(page, folder):
    with page.expect_download() as saving:
        page.get_by_role("button", name="Download corrected.csv").click()
    saving.value.save_as(folder / "corrected.csv")
    return folder / "corrected.csv"


def test_deciding_by_mouse_and_keyboard(data, tmp_path, browser):
    cdnet.audit(data, out := tmp_path / "out")
    page, defaults = visit(browser, out), listed(out / "cleaned.csv", data)
    assert download(page, tmp_path).read_text("utf-8-sig") == (out / "cleaned.csv").read_text()
    assert "keep one copy" in page.inner_text("#advice")
    page.locator("article", has_text="rival.png").get_by_role("button", name="Keep").click()

    page.get_by_role("button", name="Other copies (2)").click()
    assert page.locator(".group").first.locator("article").count() == 9
    for key in ("d", "k", "ArrowRight", "Enter"):  # Drop the first, keep the second, skip one.
        page.keyboard.press(key)
    assert "same 2.png" in page.inner_text("#details")
    page.wait_for_selector("#viewer img[src^='file:']")
    assert page.locator("#viewer img").evaluate("i => i.decode().then(() => i.naturalWidth)") == 96
    page.get_by_label("Label", exact=True).focus()
    page.keyboard.type("bd")  # The list keeps the focus, so the second letter is no shortcut.
    (data / "train/b/new.png").write_bytes(encoded(leaf(7)))
    cdnet.audit(data, out)
    defaults["train/b/new.png"] = "b"
    page.reload()
    assert "10 photos dropped, 1 relabelled" in page.inner_text("#tally")
    changes = {"train/b/rival.png": "b", "train/a/same 0.png": "a", "train/a/same 2.png": "b"}
    wanted = {name: label for name, label in defaults.items() if name != "train/a/0.png"} | changes
    assert listed(download(page, tmp_path), data) == wanted

    page.click("#undo")
    assert page.evaluate("localStorage.length") == 0
    assert listed(download(page, tmp_path), data) == defaults


def test_the_page_works_in_a_notebook_and_without_the_files(data, browser):
    page = browser.new_page()
    page.set_content(cdnet.audit(data)._repr_html_())
    frame = page.frame_locator("iframe")
    frame.get_by_role("button", name="Keep").first.click()
    assert "11 photos dropped" in frame.locator("#tally").inner_text()
    assert frame.locator("#not-kept").is_visible()
    frame.get_by_role("button", name="Enlarge").first.click()
    frame.locator("#viewer img[src^='data:image']").wait_for()


@pytest.mark.slow
def test_swap_audit_correct_and_train_again(tmp_path, browser, monkeypatch):
    """On synthetic leaves. It goes down the list, and accepts the suggestions that are right."""
    needs("dinov2_small")
    only(monkeypatch, "dinov2_small")
    monkeypatch.chdir(tmp_path)
    synthetic.write(paths.as_path(data := tmp_path / "data"), per_class=40, size=96)
    classes, true = sorted(folder.name for folder in data.iterdir() if folder.is_dir()), {}
    for number, file in enumerate(np.random.default_rng(0).permutation(sorted(data.glob("*/*")))):
        own = classes.index(file.parent.name)
        label = classes[(own + 1 + number % 3) % 4] if number < 48 else classes[own]
        file.rename(data / label / f"photo {number}.png")
        true[f"{label}/photo {number}.png"] = classes[own]
    # With fewer test photos, the first model would get nearly all of the unchanged ones right.
    settings = {"train.epochs": 100, "data.test_fraction": 0.5}
    first = cdnet.train("custom", data, settings=settings)

    def no_more(*_):
        pytest.fail("Something that was cached is computed again.")

    for work in (cache._Decoding, signatures._Describing, features._Computing):
        monkeypatch.setattr(work, "compute", no_more)
    assert main(["audit", str(data), "--labels"]) == 0
    suspects = json.loads((tmp_path / "audit/audit.json").read_text())["suspect_labels"]
    assert sum(each["label"] != true[each["image"]] for each in suspects[:48]) >= 0.85 * 48
    page = visit(browser, tmp_path / "audit")
    for each in suspects:
        assert each["image"] in page.inner_text(".selected")
        page.keyboard.press("r" if each["suggested"] == true[each["image"]] else "k")
    second = cdnet.train("custom", download(page, tmp_path), settings=settings)

    def tested(run):
        return {r["digest"] for r in read_csv(run.folder / "split.csv") if r["split"] == "test"}

    assert second.folder.name == "custom-2" and tested(second) == tested(first)
    assert second.metrics["test"]["accuracy"] > first.metrics["test"]["accuracy"]
    # This difference leaves out the test photos whose labels were corrected.
    assert float(re.search(r"test photos: (\S+) points", str(second))[1]) > 0
    assert "Test photos whose label or mask was changed" in str(second)

    def truly_right(run):
        rows = read_csv(run.folder / "predictions.csv")
        return sum(r["prediction"] == true[r["image"].removeprefix(f"{data}/")] for r in rows)

    assert truly_right(second) >= truly_right(first) + 4
