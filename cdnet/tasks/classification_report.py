"""The sections of a report that describe a classifier's classes and grades."""

from collections.abc import Sequence

from cdnet.report import class_charts
from cdnet.report.sections import Cell, Section, Table, decimal, number, percent
from cdnet.tasks.base import Metrics

PAIRS_SHOWN = 10


def class_sections(test: Metrics) -> list[Section]:
    """Returns the main metrics, the confusion matrix, the most confused pairs and each class."""
    low, high = map(percent, test["accuracy_interval"])
    tiles = [
        ("Accuracy", percent(test["accuracy"]), f"95% interval {low} to {high}"),
        ("Precision", percent(test["precision"]), "weighted by class size"),
        ("Recall", percent(test["recall"]), "weighted by class size"),
        ("F1", percent(test["f1"]), "of those two"),
        ("Macro F1", percent(test["macro_f1"]), "mean over classes"),
        ("Misclassification", percent(test["misclassification"]), "errors over photos"),
        ("AUC", decimal(test["auc"]), "mean over classes"),
    ]
    classes, matrix = test["classes"], test["confusion_matrix"]
    by_label = list(zip(classes, matrix, strict=True))
    errors = [
        (label, prediction, count, count / sum(counts))
        for label, counts in by_label
        for prediction, count in zip(classes, counts, strict=True)
        if count and prediction != label
    ]
    errors.sort(key=lambda error: error[2:], reverse=True)
    pairs = [(*names, number(n), percent(share)) for *names, n, share in errors[:PAIRS_SHOWN]]
    header = "Label", "Taken for", "Photos", "Share of the label"
    confused = Table("confused_pairs", header, pairs, text_columns=2)
    return [
        Section(tiles=tiles),
        Section(
            "Each class", "The lowest F1 comes first.", class_table(test, "Class"), id="classes"
        ),
        Section(
            "Confusion matrix",
            "Darker is a larger share of the row.",
            charts=[class_charts.confusion(classes, matrix)],
            saved_only=[_matrix_table(classes, matrix)],
            id="confusion",
        ),
        Section("Most confused pairs", "" if pairs else "None.", confused),
    ]


def _matrix_table(classes: Sequence[str], matrix: Sequence[Sequence[int]]) -> Table:
    """In LaTeX the columns are numbered, since their names would not fit on a page."""
    numbered = list(enumerate(classes, start=1))
    header = "Label", *(Cell(str(place), name) for place, name in numbered)
    rows = [(Cell(f"{place}. {name}", name), *matrix[place - 1]) for place, name in numbered]
    return Table("confusion_matrix", header, rows)


def class_table(test: Metrics, noun: str, more: Sequence[str] = ()) -> Table:
    """Returns each class's metrics, and `more` of them. The worst that has photos comes first."""
    ranked = sorted(test["per_class"].items(), key=lambda c: (not c[1]["count"], c[1]["f1"]))
    rows = [
        [name, number(each["count"])]
        + [percent(each[key]) for key in ("precision", "recall", "f1")]
        + [decimal(each[key]) for key in ("auc", "average_precision", *more)]
        for name, each in ranked
    ]
    header = noun, "Test photos", "Precision", "Recall", "F1", "AUC", "AP"
    return Table("classes", (*header, *map(str.capitalize, more)), rows)


def grade_section(grades: Metrics) -> Section:
    """Returns the table of how often each disease's grades are right."""
    text = (
        f"{percent(grades['accuracy'])} of {grades['count']:,} graded photos get their grade. "
        f"Kappa, with quadratic weights, is {decimal(grades['kappa'])}."
    )
    rows = [
        (row["label"], row["grade"], number(row["count"]), percent(row["accuracy"]))
        for row in grades["per_disease"]
    ]
    table = Table("grades", ("Disease", "Grade", "Photos", "Grade right"), rows, text_columns=2)
    return Section("Grades", text, table, id="grades")
