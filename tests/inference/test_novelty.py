import json

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics import roc_auc_score

import cdnet
from cdnet.data import synthetic
from cdnet.inference import novelty
from cdnet.inference.novelty import Novelty
from cdnet.models import pretrained
from cdnet.runtime import paths
from cdnet.tasks import unseen_classes
from tests.helpers import SMALL, leaf, read_csv


def clusters(labels, seed, width=12):
    """The classes differ little, beside a wide variation that all of them share."""
    rng = np.random.default_rng(seed)
    x = np.eye(width)[labels] + rng.normal(size=(len(labels), width)) * 0.1
    x[:, -3:] = 5 + rng.normal(size=(len(labels), 3))
    return (x / np.linalg.norm(x, axis=1, keepdims=True)).astype(np.float32)


@pytest.mark.parametrize("width", [12, 200])
def test_it_is_a_ratio_of_mahalanobis_distances(width):
    labels = np.arange(90) % 3
    training, new = clusters(labels, 0, width), clusters(np.arange(20) % 4, 1, width)
    means = np.stack([training[labels == label].mean(0) for label in range(3)])
    scatter = (residuals := training - means[labels]).T @ residuals.astype(float)
    inverse = np.linalg.inv(scatter + novelty.SHRINKAGE * np.trace(scatter) * np.eye(width))
    to_classes, to_all = (
        cdist(new, centres, "mahalanobis", VI=inverse).min(1)
        for centres in (means, training.mean(0, keepdims=True))
    )
    fitted = Novelty.fit(training, labels, new)
    np.testing.assert_allclose(fitted(new), to_classes / to_all, rtol=0.01)
    assert fitted(new[3]) == pytest.approx(fitted(new)[3], rel=1e-3)


def test_the_limit_passes_known_classes_and_stops_another():
    labels = np.arange(300) % 3
    fitted = Novelty.fit(clusters(labels, 0), labels, clusters(labels, 1))
    assert 0.9 < (fitted(clusters(labels, 2)) <= fitted.limit).mean() < 0.99
    assert (fitted(clusters([3] * 100, 3)) > fitted.limit).mean() > 0.95


def test_photos_that_are_all_the_same_give_finite_figures():
    same = np.eye(4, dtype=np.float32)[[0, 0, 1, 1]]
    fitted = Novelty.fit(same, list("aabb"), same)
    assert (fitted(same) <= fitted.limit).all()
    assert fitted(np.eye(4, dtype=np.float32)[2]) > fitted.limit


def test_the_figures_of_unseen_photos():
    unseen, ok, novelties = [1, 1, 0, 0, 0], [1, 0, 1, 1, 0], [0.5, 0.9, 0.5, 0.1, 0.6]
    found = unseen_classes.measure(np.bool_(unseen), np.bool_(ok), novelties)
    wanted = {"ok": 1 / 2, "known_ok": 2 / 3, "auc": roc_auc_score(unseen, novelties)}
    assert found == pytest.approx(wanted)


@pytest.mark.slow
def test_predict_and_the_export_agree_on_what_is_unfamiliar(leaves, tmp_path):
    settings = SMALL | {"data.val_fraction": 0.5, "train.epochs": 6}
    run = cdnet.train("quickstart", leaves, tmp_path / "run", settings=settings)
    photos = [leaf(seed, 32, disease) for seed in range(20) for disease in synthetic.DISEASES]
    familiarity = run.model.model.familiarity
    # With the limit at the median, the novelty decides for many of the photos.
    results = [familiarity.mark(result) for _, result in run.model._run(photos, explain=False)]
    limit = float(np.median([result.novelty for result in results]))
    described = json.loads((file := tmp_path / "run/model/model.json").read_text())
    file.write_text(json.dumps(described | {"novelty_limit": limit}))
    unfamiliar = [answer.status == "unfamiliar" for answer in cdnet.load(run).predict(photos)]
    assert 40 <= sum(unfamiliar) < 60

    pytest.importorskip("jax2onnx")
    exported = cdnet.export(run, tmp_path / "export").path
    session = pytest.importorskip("onnxruntime").InferenceSession(exported)
    (distances,) = session.run(["distance"], {"pixels": np.array(photos)})
    assert list(distances > described["familiar_radius"]) == unfamiliar


@pytest.mark.slow
def test_a_disease_that_was_left_out_is_seldom_ok_and_the_report_says_so(tmp_path):
    try:
        pretrained.find("dinov2_small")
    except cdnet.UserError:
        pytest.skip("the weights cannot be downloaded here")
    for seed, (name, count) in enumerate((("data", 80), ("new", 25))):
        synthetic.write(paths.as_path(tmp_path / name), per_class=count, size=84, seed=seed)
    settings = {"model.backbone": "dinov2_small", "data.image_size": 84, "data.val_fraction": 0.25}
    settings |= {"data.exclude": "synthetic blight"}
    run = cdnet.train("custom", tmp_path / "data", tmp_path / "run", settings=settings)
    assert run.metrics["test"]["unseen_classes_estimate"]["classes"] == 3
    assert "This is an estimate" in (tmp_path / "run" / "report.html").read_text()

    figures = cdnet.evaluate(run, tmp_path / "new", tmp_path / "eval").metrics["test"]
    rows = read_csv(tmp_path / "eval" / "predictions.csv")
    ok = np.mean([row["status"] == "ok" for row in rows if row["label"] == "synthetic blight"])
    assert figures["unseen_classes"]["ok"] == pytest.approx(ok)
    assert ok < 0.3 and figures["unseen_classes"]["known_ok"] > 0.8
