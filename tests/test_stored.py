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


@pytest.mark.parametrize("run", ["classifier", "attention", "lesions", "mfa"])
def test_a_stored_model_gives_its_answers(run, tmp_path):
    model = shutil.copytree(STORED / run / "model", tmp_path / "model")
    # The MFA head has millions of weights, so those stored are untrained patterns that pack well.
    for packed in model.glob("*.xz"):
        packed.with_suffix("").write_bytes(lzma.decompress(packed.read_bytes()))
    rows = read_csv(STORED / run / "predictions.csv")
    answers = cdnet.load(model).predict(STORED / "synthetic" / row["image"] for row in rows)
    name, figure = (
        ("grade", "severity_percent") if run == "lesions" else ("prediction", "confidence")
    )
    assert [getattr(answer, name) for answer in answers] == [row[name] for row in rows]
    assert [getattr(answer, figure) for answer in answers] == pytest.approx(
        [float(row[figure]) for row in rows], rel=0.01
    )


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
