"""`report.html`"""

from collections.abc import Mapping, Sequence
from typing import Any

from ml_collections import ConfigDict

from cdnet.config import flatten
from cdnet.data.dataset import Dataset
from cdnet.evaluation.metrics import Prediction
from cdnet.report import curves, pages

MISTAKES_SHOWN = 24
PAIRS_SHOWN = 10


def render(
    title: str,
    config: ConfigDict,
    data: Dataset,
    figures: dict[str, Any],
    results: Sequence[Prediction],
    history: Sequence[Mapping[str, float]],
) -> str:
    test = figures["test"]
    cells = [
        {"row": row, "column": column, "count": count, "share": count / sum(counts)}
        for row, counts in enumerate(test["confusion_matrix"])
        for column, count in enumerate(counts)
        if count
    ]
    confused = [cell for cell in cells if cell["row"] != cell["column"]]
    wrong = [result for result in results if result.prediction != result.label]
    worst = sorted(wrong, key=lambda result: -result.confidence)[:MISTAKES_SHOWN]
    photos = data.cache.read([result.image for result in worst])
    return pages.render(
        "run.html",
        title=title,
        test=test,
        val=figures.get("val"),
        last_step=history[-1]["step"],
        curves=curves.of_run(history),
        cells=cells,
        pairs=sorted(confused, key=lambda cell: (-cell["count"], -cell["share"]))[:PAIRS_SHOWN],
        mistakes=list(zip(worst, map(pages.thumbnail, photos), strict=True)),
        wrong=len(wrong),
        findings=data.findings,
        settings=flatten(config),
    )
