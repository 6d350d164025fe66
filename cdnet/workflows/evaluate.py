"""Score a saved model on labelled data."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from cdnet.data import dataset, sources
from cdnet.data.dataset import Dataset
from cdnet.data.listing import Photo
from cdnet.data.photos import masks
from cdnet.data.sources.hints import Hints
from cdnet.inference.forward import Result
from cdnet.inference.runner import Runner
from cdnet.model_folder import Model
from cdnet.report import notebook
from cdnet.runtime import outputs, paths, process
from cdnet.runtime.console import log
from cdnet.runtime.devices import Devices
from cdnet.tasks.base import Row
from cdnet.workflows import predictor, scoring
from cdnet.workflows.entry import PathLike, entry_point


@dataclasses.dataclass(frozen=True, repr=False)
class Evaluation(notebook.Reported):
    """A model's scores on some data."""

    metrics: dict[str, Any]  # They are laid out as in a run's `metrics.json`.
    predictions: list[Row]


@entry_point()
@process.tuned()
def evaluate(
    model: predictor.ModelLike,
    data: PathLike,
    out: PathLike | None = None,
    *,
    class_levels: str = "",
    label_column: str = "",
    mask_colours: Sequence[str] = (),
    precision: str | None = None,
) -> Evaluation:
    """Scores a model on the data's test split; failing that on its val; failing that on all of it.

    The results are also written into the folder `out`, if that is given. `precision` is as for
    `load`. The other arguments have the meaning of the `data.*` settings of the same names.
    """
    folder = outputs.claim(out, (*outputs.SCORE_FILES, outputs.PROBABILITIES))
    masks.check_colours(mask_colours)
    saved, place = predictor.saved_model(model, precision), paths.as_text(data)
    photos, split = _load(saved, place, Hints(str(class_levels), label_column), tuple(mask_colours))
    runner = scoring.runner(saved, photos, Devices(local=True))
    run_model = _Recognising(**vars(runner), precision=saved.network.numerics.precision)
    task = saved.task.calibrate_for_evaluation(photos, run_model)
    scores = task.score(photos, "test", run_model)

    seen = sum(
        photo.name in run_model.recognised
        or photos.cache.digest(photo.name) in (saved.training_digests or ())
        for photo in photos.split("test")
    )
    if seen:
        log.warning("At least %d of these are training photos, so the figures are too high.", seen)
    facts = {
        "note": saved.data_note and f"a model that learnt from {saved.data_note}",
        "split": split or "all",
        "training_photos_recognised": seen,
        "held_out": split != "train" and not seen,
    }
    metrics = {"test": scoring.metrics_of(scores) | facts}
    title = folder.name if folder else "Evaluation"
    settings = {"data": place, "split": facts["split"]}
    source = "" if isinstance(model, predictor.Predictor) else f", from {paths.as_text(model)}"
    subject = {
        "Model": scoring.network_words(saved.architecture) + source,
        "Data": f"the {split} split of {place}" if split else f"all of {place}",
    }
    scored = dataclasses.replace(photos, photos=photos.split("test"))
    report = scoring.report(title, subject, task, scores, metrics, scored, run_model, settings)
    if folder:
        scoring.write(folder, {"test": scores}, report, metrics)
    rows = [{column: row.get(column) for column in scores.columns} for row in scores.rows]
    lines = scoring.summary(task, metrics["test"])
    return Evaluation(lines, report.page, folder and folder / "report.html", metrics, rows)


@dataclasses.dataclass(frozen=True)
class _Recognising(Runner):
    """A runner that also notes the photos whose embedding is that of a training photo."""

    precision: str = dataclasses.field(kw_only=True)  # The one in which the model runs.
    recognised: set[str] = dataclasses.field(default_factory=set)

    def __call__(self, photos: Sequence[Photo], explain: bool = False) -> Iterator[Result]:
        for photo, result in zip(photos, super().__call__(photos, explain), strict=True):
            if self.familiarity and self.familiarity.is_training_photo(
                result.embedding, self.precision
            ):
                self.recognised.add(photo.name)
            yield result


def _load(model: Model, place: str, hints: Hints, colours: tuple[str, ...]) -> tuple[Dataset, str]:
    """Returns the data with the photos to score as "test", and the split that those came from.

    All other photos become "train", where they are searched for copies of the test photos.
    """
    task, architecture = model.task, model.architecture
    listing = sources.read(place, task.evaluation_hints(hints))
    log.info("%s", reading := listing.reading())
    listing = task.select(listing, architecture.head)
    given = {photo.split for photo in listing.photos}
    split = next(split for split in ("test", "val", "train", "") if split in given)
    photos = task.evaluation_photos(
        [
            dataclasses.replace(p, split="test" if p.split == split else "train")
            for p in listing.photos
        ]
    )
    listing = dataclasses.replace(listing, photos=photos)
    data = dataset.survey(listing, architecture.image_size, task.keeps_aspect)
    dataset.check_readable([photo for photo in photos if photo.split == "test"], data, limit=1)
    data = data.with_masks(colours)
    log.info("Scoring %s photos%s", f"{len(data.split('test')):,}", split and f" of {split}")
    # The classes that the data's own train split lacks say nothing about the model.
    findings = dataclasses.replace(data.findings, reading=reading, missing_classes={})
    for line in findings.lines():
        log.warning("  %s", line)
    return dataclasses.replace(data, findings=findings), split
