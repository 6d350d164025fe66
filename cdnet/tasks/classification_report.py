"""The sections of a report that describe a classifier's classes and grades."""

from markupsafe import Markup

from cdnet.report import pages
from cdnet.report.sections import Section, Table, decimal, percent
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
    ]
    classes = test["classes"]
    cells = [
        {"row": row, "column": column, "count": count, "share": count / sum(counts)}
        for row, counts in enumerate(test["confusion_matrix"])
        for column, count in enumerate(counts)
        if count
    ]
    pairs = [
        (classes[cell["row"]], classes[cell["column"]], cell["count"], percent(cell["share"]))
        for cell in sorted(cells, key=lambda cell: (-cell["count"], -cell["share"]))
        if cell["row"] != cell["column"]
    ]
    confused = Table(
        "confused_pairs",
        ("Label", "Taken for", "Photos", "Share of the label"),
        pairs[:PAIRS_SHOWN],
        2,
    )
    header = "Class", "Test photos", "Precision", "Recall", "F1"
    per_class = [
        (name, f"{each['count']:,}", *(percent(each[key]) for key in ("precision", "recall", "f1")))
        for name, each in test["per_class"].items()
    ]
    return [
        Section(tiles=tiles),
        Section(
            "Confusion matrix",
            "Rows are labels and columns are predictions. Darker is a larger share of the row.",
            charts=[Markup(pages.render("confusion.html", classes=classes, cells=cells))],
        ),
        Section("Most confused pairs", "" if pairs else "None.", confused),
        Section("Each class", table=Table("classes", header, per_class), id="classes"),
    ]


def grade_section(grades: Metrics) -> Section:
    """Returns the table of how often each disease's grades are right."""
    text = (
        f"{percent(grades['accuracy'])} of {grades['count']:,} graded photos get their grade. "
        f"Kappa, with quadratic weights, is {decimal(grades['kappa'])}."
    )
    rows = [
        (row["label"], row["grade"], f"{row['count']:,}", percent(row["accuracy"]))
        for row in grades["per_disease"]
    ]
    table = Table("grades", ("Disease", "Grade", "Photos", "Grade right"), rows, text_columns=2)
    return Section("Grades", text, table, id="grades")
