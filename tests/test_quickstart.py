"""The quickstart, and what needs a model that has really learnt its synthetic leaves."""

import contextlib
import io

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

import cdnet
from cdnet.data import masks, synthetic
from cdnet.inference import explain
from cdnet.main import main
from tests.helpers import read_metrics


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


def test_the_heat_maps_peak_is_on_or_beside_a_lesion(quickstart):
    rng, hits, chance = np.random.default_rng(1), [], []
    drawn = [synthetic.draw(disease, rng) for disease in ("blight", "mildew", "rust") * 32]
    answers = cdnet.load(quickstart[0]).predict([pixels for pixels, _ in drawn], explain=True)
    for (pixels, mask), answer in zip(drawn, answers, strict=True):
        near = ndimage.distance_transform_edt(mask != masks.LESION) <= 4
        hottest = pixels + (np.array(explain.HEAT_COLOURS[-1]) - pixels) * 150 / 255
        hits.append(near.flat[np.abs(answer.pictures["heat"] - hottest).sum(-1).argmin()])
        chance.append(near.mean())
    print(f"hits {np.mean(hits):.0%}, by chance {np.mean(chance):.0%}")
    assert np.mean(hits) > 3 * np.mean(chance)
