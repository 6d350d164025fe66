"""`report.html`, of a run or an evaluation."""

from collections.abc import Mapping, Sequence
from typing import Any

from PIL import Image

from cdnet.data.dataset import Dataset
from cdnet.report import curves, pages

MISTAKES_SHOWN = 24
PAIRS_SHOWN = 10

Row = Mapping[str, Any]


def render(
    title: str,
    settings: Mapping[str, Any],
    data: Dataset,
    figures: dict[str, Any],
    rows: Sequence[Row],
    pictures: Sequence[tuple[Row, Image.Image]],
    history: curves.History,
) -> str:
    test = figures["test"]
    return pages.render(
        "run.html",
        title=title,
        test=test,
        val=figures.get("val"),
        history=history,
        curves=curves.of_run(history),
        pictures=[(row, pages.data_url(picture)) for row, picture in pictures],
        findings=data.findings,
        settings=settings,
        **(_of_classes(data, test, rows) if "accuracy" in test else {}),
        **(_of_lesions(rows) if "dice" in test else {}),
    )


def _of_classes(data: Dataset, test: dict[str, Any], rows: Sequence[Row]) -> dict[str, Any]:
    cells = [
        {"row": row, "column": column, "count": count, "share": count / sum(counts)}
        for row, counts in enumerate(test["confusion_matrix"])
        for column, count in enumerate(counts)
        if count
    ]
    confused = [cell for cell in cells if cell["row"] != cell["column"]]
    wrong = [row for row in rows if row["prediction"] != row["label"]]
    worst = sorted(wrong, key=lambda row: -row["confidence"])[:MISTAKES_SHOWN]
    photos = data.cache.read([row["image"] for row in worst])
    return {
        "cells": cells,
        "pairs": sorted(confused, key=lambda cell: (-cell["count"], -cell["share"]))[:PAIRS_SHOWN],
        "mistakes": list(zip(worst, map(pages.thumbnail, photos), strict=True)),
        "wrong": len(wrong),
    }


def _of_lesions(rows: Sequence[Row]) -> dict[str, Any]:
    pairs = [(r["mask_percent"], r["severity_percent"] or 0) for r in rows if "mask_percent" in r]
    return {"scatter": curves.scatter(pairs, "By the mask, % of the leaf", "By the model")}
