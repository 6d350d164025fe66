"""Score a saved model on the held-out photos, and write what users read."""

import dataclasses
from collections.abc import Callable
from typing import Any

from ml_collections import ConfigDict
from upath import UPath

from cdnet import paths, tables
from cdnet.data.dataset import Dataset
from cdnet.devices import is_lead
from cdnet.evaluation import metrics
from cdnet.evaluation.metrics import Prediction
from cdnet.inference.classify import Classifier
from cdnet.model_folder import Model
from cdnet.report import run_page
from cdnet.training.history import Row

Scored = dict[str, list[Prediction]]


def score(model: Model, classifier: Classifier, data: Dataset, check: Callable[[], None]) -> Scored:
    variables, scored = classifier.devices.replicate(model.variables), {}
    for split in ("val", "test"):
        if photos := data.split(split):
            names, labels = [p.name for p in photos], [p.label for p in photos]
            scores = classifier.log_probabilities(variables, data.cache, names, check)
            scored[split] = metrics.predictions(names, labels, model.classes, scores)
    return scored


def write(
    folder: UPath,
    config: ConfigDict,
    data: Dataset,
    scored: Scored,
    history: list[Row],
    kept_step: int,
    resumed_from: int,
) -> dict[str, Any]:
    figures: dict[str, Any] = {}
    trained = set(data.classes)
    for split, results in scored.items():
        figures[split] = metrics.summary(results) | {
            "epochs": config.train.epochs,
            "step": kept_step,
            "note": data.note,
            "classes_not_in_training": sorted({result.label for result in results} - trained),
        }
        copied = data.seen_before(split)
        unseen = [result for result in results if result.image not in copied]
        if len(unseen) < len(results):
            clean = metrics.summary(unseen) if unseen else {"count": 0}
            figures[split]["without_training_copies"] = clean
    figures["resumed_from_step"] = resumed_from
    if is_lead():
        columns = [field.name for field in dataclasses.fields(Prediction)]
        tables.write(folder / "predictions.csv", columns, map(dataclasses.asdict, scored["test"]))
        page = run_page.render(folder.name, config, data, figures, scored["test"], history)
        paths.write_whole(folder / "report.html", page)
        paths.write_json(folder / "metrics.json", figures)  # Last: it marks the run as finished.
    return figures
