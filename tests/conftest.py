import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from PIL import Image

from cdnet.data import synthetic
from cdnet.main import main
from cdnet.report import charts
from cdnet.runtime import paths
from tests.emulator import bucket  # noqa: F401 (fixtures)
from tests.helpers import LESIONS, train_words, write_masked
from tests.processes import reference_run, runs  # noqa: F401 (fixtures)

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CDNET_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def blank_charts(request, monkeypatch):
    """Rendering takes over a second a run, so charts are painted and then saved blank.

    The runs of wider fixtures, and tests that are marked `real_charts`, render theirs.
    """
    if not request.node.get_closest_marker("real_charts"):
        monkeypatch.setattr(charts, "render", lambda _: charts.Drawing("<svg></svg>", b"%PDF"))


@pytest.fixture(scope="session")
def leaves(tmp_path_factory):
    """Four classes of 21 synthetic leaves, less one. Tests that change it copy it first."""
    folder = tmp_path_factory.mktemp("leaves")
    synthetic.write(paths.as_path(folder), per_class=21, size=48)
    next(iter(sorted(folder.glob("*/*.png")))).unlink()
    return folder


@pytest.fixture(scope="session")
def classifier(leaves, tmp_path_factory):
    """A finished run of the MFA network on `leaves`."""
    run = tmp_path_factory.mktemp("classifier")
    head = dict.fromkeys(("model.p_fsa", "model.b_fsa", "model.ssr"), True)
    assert main(train_words(leaves, run, head | {"train.epochs": 6})) == 0
    return run


@pytest.fixture(scope="session")
def masked(tmp_path_factory):
    return write_masked(tmp_path_factory.mktemp("masked"), {"train": 64, "val": 12})


@pytest.fixture(scope="session")
def measurer(masked, tmp_path_factory):
    """A finished run of the lesion model on `masked`."""
    run = tmp_path_factory.mktemp("measurer")
    assert main(train_words(masked, run, LESIONS, "lesions")) == 0
    return run


@pytest.fixture(scope="session")
def two_kinds(masked, tmp_path_factory):
    """The lesions of `masked` alone, as blight or mildew with some void, and a run on them."""
    data, run = tmp_path_factory.mktemp("two_kinds"), tmp_path_factory.mktemp("kinds_run")
    (data / "class_names.txt").write_text("_background_\nblight\nmildew\n")
    for split in ("train", "val"):
        shutil.copytree(masked / split / "images", data / split / "JPEGImages")
        (data / split / "SegmentationClass").mkdir()
        for file in (masked / split / "masks").iterdir():
            mask = (np.asarray(Image.open(file))[..., 0] > 0) * np.uint8(
                1 + (int(file.stem) % 4 == 1)
            )
            mask[::24] = 255
            Image.fromarray(mask).save(data / split / "SegmentationClass" / file.name)
    assert main(train_words(data, run, LESIONS, "lesions")) == 0
    return data, run


@pytest.fixture
def browser():
    if not (program := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    from playwright.sync_api import sync_playwright  # Only tests of pages need it.

    flags = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=flags)


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("CDNET_TEST_DATA"):
        pytest.skip("CDNET_TEST_DATA is not set")
    return Path(os.environ["CDNET_TEST_DATA"])
