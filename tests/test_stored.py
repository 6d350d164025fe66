"""Runs that released versions stored, from synthetic leaves. Every later version must open them."""

import json
import lzma
import shutil

import numpy as np
import pytest

import cdnet
from cdnet import config
from cdnet.main import main
from tests.helpers import STORED, read_csv, read_metrics, weights


def unpacked(run, folder):
    model = shutil.copytree(STORED.parent / run / "model", folder / "model")
    # The MFA head has millions of weights, so those stored are untrained patterns that pack well.
    for packed in model.glob("*.xz"):
        packed.with_suffix("").write_bytes(lzma.decompress(packed.read_bytes()))
    return model


@pytest.mark.parametrize(
    "run",
    [
        *(f"format-1/{run}" for run in ("classifier", "attention", "lesions", "mfa")),
        *(f"format-2/{run}" for run in ("classifier", "multi_label")),
    ],
)
def test_a_stored_model_gives_its_answers(run, tmp_path):
    rows, model = read_csv(STORED.parent / run / "predictions.csv"), unpacked(run, tmp_path)
    answers = cdnet.load(model).predict(STORED / "synthetic" / row["image"] for row in rows)
    name, figure = (
        ("grade", "severity_percent") if "lesions" in run else ("prediction", "confidence")
    )
    assert [getattr(answer, name) for answer in answers] == [row[name] for row in rows]
    assert [getattr(answer, figure) for answer in answers] == pytest.approx(
        [float(row[figure]) for row in rows], rel=0.01
    )


def test_a_head_of_format_1_on_a_large_map_gives_the_answers_of_version_0_1_0(tmp_path):
    description = unpacked("format-1/mfa", tmp_path) / "model.json"
    stored = json.loads(description.read_text())
    stored["preprocessing"]["image_size"] = 1024
    description.write_text(json.dumps(stored))
    answers = cdnet.load(tmp_path).predict(sorted(STORED.glob("synthetic/test/images/*/*")))
    wanted = [0.5686, 0.6707, 0.5622, 0.5236]
    assert [answer.confidence for answer in answers] == pytest.approx(wanted, abs=2e-4)


def test_a_stored_checkpoint_gives_its_model_and_goes_on(tmp_path):
    run = shutil.copytree(STORED / "classifier", tmp_path / "run")
    shutil.rmtree(run / "model")
    settings = config.flatten(json.loads((run / "config.json").read_text())["config"])
    settings["data.path"] = STORED / "synthetic"
    words = ["--config=quickstart", f"--workdir={run}"]
    words += [f"--config.{key}={value}" for key, value in settings.items()]
    assert main(words) == 0
    for name, value in weights(STORED / "classifier").items():
        np.testing.assert_allclose(weights(run)[name], value, atol=1e-5, err_msg=name)
    assert main([*words, "--config.train.epochs=5"]) == 0
    assert read_metrics(run)["resumed_from_step"] == 12
    assert [int(row["step"]) for row in read_csv(run / "history.csv")] == [3, 6, 9, 12, 15]


@pytest.mark.parametrize(
    "name",
    ["format-1/frozen", pytest.param("format-1/guide", marks=pytest.mark.slow), "format-2/frozen"],
)
def test_a_checkpoint_with_frozen_weights_goes_on_as_its_own_version_did(
    name, tmp_path, monkeypatch
):
    run = shutil.copytree(STORED.parent / name, tmp_path / "run")
    monkeypatch.chdir(STORED)  # The stored config has relative paths.
    settings = config.flatten(json.loads((run / "config.json").read_text())["config"])
    result = cdnet.train("quickstart", workdir=run, settings=settings | {"train.epochs": 3})
    assert result.metrics["resumed_from_step"] == 3
    found, wanted = (
        [float(row["loss"]) for row in read_csv(run / n)] for n in ("history.csv", "losses.csv")
    )
    assert found == pytest.approx(wanted, rel=1e-3) and len(wanted) == 3


def test_a_stored_run_without_modules_is_the_same_run_as_one_with_the_linear_head(tmp_path):
    run = shutil.copytree(STORED / "classifier", tmp_path / "run")
    settings = config.flatten(json.loads((run / "config.json").read_text())["config"])
    settings |= {"model.head": "linear", "data.path": STORED / "synthetic", "train.epochs": 5}
    settings |= dict.fromkeys(("model.p_fsa", "model.b_fsa", "model.ssr"), True)
    assert (
        cdnet.train("quickstart", workdir=run, settings=settings).metrics["resumed_from_step"] == 12
    )
