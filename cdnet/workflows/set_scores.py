"""The figures for each set, where the data is made of several."""

import statistics

from cdnet.data.dataset import Dataset
from cdnet.evaluation import comparison
from cdnet.evaluation.metrics import effective_count
from cdnet.report.sections import Cell, Section, Table, number
from cdnet.tasks.base import Metrics, Scores, Task


def metrics(task: Task, scores: Scores, data: Dataset) -> Metrics:
    """Returns each set's number of scored photos, its main measure, and an interval."""
    by_name = {photo.name: photo for photo in data.photos}
    sources = dict.fromkeys(photo.source for photo in data.photos if photo.source)
    if not (sources and task.measures):
        return {}
    key, sets = task.measures[0].key, dict[str, Metrics]()
    rows = [  # `photo_score` takes cells as text, as `predictions.csv` has them.
        {column: "" if row.get(column) is None else str(row[column]) for column in scores.columns}
        for row in scores.rows
    ]
    for source in sources:
        own = [row for row in rows if by_name[row["image"]].source == source]
        scored = {row["image"]: each.score for row in own if (each := task.photo_score(row))}
        sets[source] = {"count": len(own), key: None, f"{key}_interval": None}
        if scored:
            mean = statistics.fmean(scored.values())
            count = effective_count(data.originals([by_name[name] for name in scored]))
            interval = comparison.one_runs_interval(mean, list(scored.values()), count)
            sets[source] |= {key: mean, f"{key}_interval": interval}
    return {"sets": sets}


def lines(task: Task, test: Metrics) -> list[str]:
    """Returns a line about each set, for a terminal."""
    return [
        f"{source}: {task.measures[0].title} {value} (95% interval {interval}) on {count} photos"
        for source, count, value, interval in _rows(task, test)
        if interval
    ]


def sections(task: Task, test: Metrics) -> list[Section]:
    """Returns the report's section on the sets, if there are several."""
    if not (rows := _rows(task, test)):
        return []
    title = task.measures[0].title
    header = "Set", "Photos", title, Cell("95% interval", f"{title}, low", f"{title}, high")
    return [Section("Each set", table=Table("sets", header, rows), id="sets")]


def _rows(task: Task, test: Metrics) -> list[list[str]]:
    def row(source: str, figures: Metrics) -> list[str]:
        main = task.measures[0]
        ends = figures[f"{main.key}_interval"] or (None, None)
        interval = Cell(" to ".join(main.show(end) for end in ends if end is not None), *ends)
        return [source, number(figures["count"]), main.show(figures[main.key]), interval]

    return [row(source, figures) for source, figures in test.get("sets", {}).items()]
