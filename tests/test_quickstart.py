"""The quickstart, and what needs a model that has really learnt its synthetic leaves."""

import contextlib
import io

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage, stats

import cdnet
from cdnet.data import masks, synthetic
from cdnet.main import main
from cdnet.models import pretrained
from cdnet.report import pictures as drawing
from cdnet.runtime import paths
from cdnet.runtime.errors import UserError
from tests.helpers import read_metrics, train_words

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def quickstart(tmp_path_factory):
    run = tmp_path_factory.mktemp("quickstart")
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert main(["--config=quickstart", f"--workdir={run}"]) == 0
    return run, printed.getvalue()


def test_it_learns(quickstart):
    run, printed = quickstart
    test = read_metrics(run)["test"]
    assert test["accuracy"] >= 0.9 and test["statuses"]["ok"] >= 0.9 * test["count"]
    accuracy, report = printed.splitlines()
    assert "synthetic" in accuracy
    assert report == f"Report: {run}/report.html"


def test_what_is_no_leaf_is_unfamiliar(quickstart):
    noise = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    frames = [Image.new("RGB", (50, 50), colour) for colour in ("blue", "white", "black", "green")]
    answers = cdnet.load(quickstart[0]).predict([noise, Image.linear_gradient("L"), *frames])
    assert [answer.status for answer in answers] == ["unfamiliar"] * 6


def peaks_beside_lesions(run, count, size):
    """The share of heat maps that peak within 4% of the photo of a lesion, and chance's share."""
    rng, hits, chance = np.random.default_rng(1), [], []
    drawn = [synthetic.draw(name, rng, size) for name in ("blight", "mildew", "rust") * count]
    answers = cdnet.load(run).predict([pixels for pixels, _ in drawn], explain=True)
    for (pixels, mask), answer in zip(drawn, answers, strict=True):
        near = ndimage.distance_transform_edt(mask != masks.LESION) <= size / 24
        hottest = pixels + (np.array(drawing.HEAT_COLOURS[-1]) - pixels) * 150 / 255
        hits.append(near.flat[np.abs(answer.pictures["heat"] - hottest).sum(-1).argmin()])
        chance.append(near.mean())
    print(f"Peaks: {np.mean(hits):.0%} beside a lesion, by chance {np.mean(chance):.0%}")
    return np.mean(hits), np.mean(chance)


def test_its_heat_maps_peak_beside_a_lesion_more_often_than_chance(quickstart):
    """Its map has only 4×4 cells, and the share runs from 15% to 35% with the seed."""
    hits, chance = peaks_beside_lesions(quickstart[0], 100, 96)
    assert stats.binomtest(round(300 * hits), 300, chance, alternative="greater").pvalue < 1e-3


def test_so_do_the_recommended_recipes(tmp_path):
    try:
        pretrained.find("dinov2_small")
    except UserError:
        pytest.skip("the weights cannot be downloaded here")
    synthetic.write(paths.as_path(tmp_path / "data"), per_class=20, size=140)
    settings = {"model.backbone": "dinov2_small", "data.image_size": 140}
    assert main(train_words(tmp_path / "data", tmp_path / "run", settings, "custom")) == 0
    hits, chance = peaks_beside_lesions(tmp_path / "run", 16, 140)
    assert hits > 0.8 > 8 * chance
