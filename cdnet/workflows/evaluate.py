"""Score a saved model on labelled data."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from cdnet.data import dataset, sources
from cdnet.data.dataset import Dataset
from cdnet.data.listing import Photo, splits_by_source
from cdnet.data.masks import legend
from cdnet.data.sources import several
from cdnet.data.sources.hints import Hints
from cdnet.inference.forward import Result
from cdnet.inference.runner import Runner
from cdnet.model_folder import Model
from cdnet.report import notebook
from cdnet.runtime import outputs, paths, process
from cdnet.runtime.console import log
from cdnet.runtime.devices import Devices
from cdnet.runtime.errors import UserError
from cdnet.runtime.paths import PathLike
from cdnet.tasks.base import Row
from cdnet.workflows import predictor, scoring
from cdnet.workflows.entry import Data, entry_point


@dataclasses.dataclass(frozen=True, repr=False)
class Evaluation(notebook.Reported):
    """A model's scores on some data."""

    metrics: dict[str, Any]  # They are laid out as in a run's `metrics.json`.
    predictions: list[Row]


@entry_point()
@process.tuned()
def evaluate(
    model: predictor.ModelLike,
    data: Data,
    out: PathLike | None = None,
    *,
    class_levels: str = "",
    label_column: str = "",
    rename: PathLike = "",
    mask_colours: Sequence[str] = (),
    regions: Sequence[str] = (),
    precision: str | None = None,
) -> Evaluation:
    """Scores a model on the data's test split; failing that on its val; failing that on all of it.

    The results are also written into the folder `out`, if that is given. `precision` is as for
    `load`. The other arguments have the meaning of the `data.*` settings of the same names.
    """
    folder = outputs.claim(out, (*outputs.SCORE_FILES, outputs.PROBABILITIES))
    roles = legend.given_roles(mask_colours, regions)
    saved, places = predictor.saved_model(model, precision), several.as_places(data)
    hints = Hints(str(class_levels), label_column, paths.as_text(rename or ""))
    photos, splits = _load(saved, places, hints, roles)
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
        "split": ", ".join(dict.fromkeys(split or "all" for split in splits)),
        "training_photos_recognised": seen,
        "held_out": "train" not in splits and not seen,
    }
    metrics = {"test": scoring.metrics_of(task, scores, photos) | facts}
    title = folder.name if folder else "Evaluation"
    settings = {"data": " and ".join(places), "split": facts["split"]}
    parts = [
        f"the {split} split of {place}" if split else f"all of {place}"
        for split, place in zip(splits, places, strict=True)
    ]
    source = "" if isinstance(model, predictor.Predictor) else f", from {paths.as_text(model)}"
    subject = {
        "Model": scoring.network_words(saved.architecture) + source,
        "Data": " and ".join(parts),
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


def _load(
    model: Model, places: list[str], hints: Hints, roles: legend.Roles
) -> tuple[Dataset, list[str]]:
    """Returns the data with the photos to score as "test", and the split of each set they are from.

    All other photos become "train", where they are searched for copies of the test photos.
    """
    task, architecture = model.task, model.architecture
    listing = sources.read(places, task.evaluation_hints(hints))
    log.info("%s", reading := listing.reading())
    listing = task.select(listing, architecture.head)
    chosen = {
        source: next(split for split in ("test", "val", "train", "") if split in given)
        for source, given in splits_by_source(listing.photos).items()
    }
    if len(chosen) < len(places):
        raise UserError("One of the sets has no photo that this model can be scored on.")
    photos = task.evaluation_photos(
        [
            dataclasses.replace(p, split="test" if p.split == chosen[p.source] else "train")
            for p in listing.photos
        ]
    )
    listing = dataclasses.replace(listing, photos=photos)
    data = dataset.survey(listing, architecture.image_size, task.keeps_aspect)
    dataset.check_readable([photo for photo in photos if photo.split == "test"], data, limit=1)
    data = data.with_masks(roles)
    named = " and ".join(dict.fromkeys(filter(None, chosen.values())))
    log.info("Scoring %s photos%s", f"{len(data.split('test')):,}", named and f" of {named}")
    # The classes that the data's own train split lacks say nothing about the model.
    findings = dataclasses.replace(data.findings, reading=reading, missing_classes={})
    for line in findings.lines():
        log.warning("  %s", line)
    return dataclasses.replace(data, findings=findings), list(chosen.values())
