"""Answers as the rows of a table."""

from typing import Any

from cdnet.inference.answers import Answer
from cdnet.model_folder import Model

CLASS_COLUMNS = ["image", "prediction", "confidence", "status"]
LESION_COLUMNS = ["image", "severity_percent", "grade", "status"]


def columns(model: Model, top: int = 1) -> list[str]:
    if model.measures_lesions:
        return LESION_COLUMNS
    ranks = range(2, min(top, len(model.classes)) + 1)
    return [
        *CLASS_COLUMNS,
        *["grade"] * bool(model.grades.names),
        *(f"{column}_{rank}" for rank in ranks for column in ("prediction", "confidence")),
    ]


def row(answer: Answer) -> dict[str, Any]:
    cells = dict(vars(answer))
    for rank, (name, chance) in enumerate(answer.top[1:], start=2):
        cells |= {f"prediction_{rank}": name, f"confidence_{rank}": chance}
    return cells
