"""The base class of tasks. Its methods are in the order in which a run calls them."""

import abc
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Literal, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from ml_collections import ConfigDict
from PIL import Image

from cdnet.data.augment import Augmentation
from cdnet.data.dataset import Dataset
from cdnet.data.listing import Listing, Photo
from cdnet.data.loader import Batch, Columns
from cdnet.data.masks import Region
from cdnet.data.photos.decode import Decoded, Pixels
from cdnet.data.sources.hints import Hints
from cdnet.inference.forward import Result
from cdnet.inference.runner import Runner
from cdnet.models.heads.base import Head
from cdnet.models.network import CLASSIFIER, Outputs
from cdnet.report import data_sections
from cdnet.report.sections import Cell, Section
from cdnet.runtime.errors import UserError
from cdnet.runtime.keys import Key
from cdnet.tasks.answers import Answer, Options
from cdnet.training.step import Values

Metrics = dict[str, Any]  # One split's part of `metrics.json`.
Row = dict[str, Any]  # One photo's cells, by column.
Shape = tuple[int, int]  # A height and a width.


@dataclasses.dataclass(frozen=True)
class Scores:
    """The metrics of one split, and the table from which they come."""

    metrics: Metrics
    columns: list[str]  # These cells of the rows go into `predictions.csv`.
    rows: list[Row]  # There is one for each photo, and each has a "status".
    classes: Sequence[str] = ()  # If any, each row has their "probabilities", and a "label".


class Measure(NamedTuple):
    """A metric that tables of several runs show."""

    key: str  # Its name in `metrics.json`.
    title: str
    show: Callable[[float | None], Cell]


class PhotoScore(NamedTuple):
    """How well a model did on one photo."""

    truth: str  # Two runs are compared on a photo only if they agree on this.
    score: float  # From 0 to 1.


@dataclasses.dataclass(frozen=True)
class Task(abc.ABC):
    """What a model learns, how it is scored, and how it answers.

    A task's fields are what it has learnt from the data. They are stored in `model.json`.
    """

    class_names: list[str]

    name: ClassVar[str]  # `model.json` refers to the task by this name.
    keys: ClassVar[dict[str, Key]] = {}  # The settings that only some tasks read.
    training_metrics: ClassVar[tuple[str, ...]] = ("loss",)  # The names that `loss` returns.
    validation_metric: ClassVar[str]  # The best epoch has the highest of this, from `validate`.
    # What sweeps, comparisons and folds tabulate. The first is the mean of the `photo_score`s.
    measures: ClassVar[tuple[Measure, ...]] = ()
    keeps_aspect: ClassVar[bool] = False  # Whether photos are padded to a square, not stretched.
    may_zoom: ClassVar[bool] = False  # Whether `enlarged_side` may ask for the photo again.
    picture_side: ClassVar[int | None] = 1024  # The longest side of a picture; None is no limit.
    page_title: ClassVar[str] = "Diagnose leaves"  # The heading of the page of `cdnet serve`.
    # How many of the classes a user of that page can give to a photo, for training.
    labels_a_photo: ClassVar[Literal["none", "one", "several"]] = "none"
    # What an exported page needs for its answers, besides the task's fields. See `answers.js`.
    page_constants: ClassVar[dict[str, Any]] = {}

    # Reading the data.

    @classmethod
    @abc.abstractmethod
    def applies(cls, config: ConfigDict, listing: Listing | None) -> bool:
        """Returns whether the settings or the data ask for this task. Data may not be read yet."""

    @classmethod  # noqa: B027
    def check_config(cls, config: ConfigDict) -> None:
        """Refuses values of the task's settings that contradict one another."""

    @classmethod
    def hints(cls, hints: Hints) -> Hints:
        """Returns the hints with which to read the data."""
        return hints

    @classmethod
    def select(cls, listing: Listing, head: Head) -> Listing:
        """Returns the listing with only the photos and the annotations that the task uses."""
        return listing.with_fields(mask="")

    @classmethod
    def fits(cls, data: Dataset) -> bool:
        """Returns whether the decoded data is for this task, among several that apply."""
        return True

    @classmethod
    @abc.abstractmethod
    def create(cls, data: Dataset, config: ConfigDict) -> Self:
        """Returns the task for data that has been split, or refuses data that it cannot learn."""

    def check_new_run(self, data: Dataset, config: ConfigDict) -> None:  # noqa: B027
        """Refuses a reading of the data with which a run may go on, but must not begin."""

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """Returns the task whose fields `model.json` holds."""
        return cls(**{field.name: stored[field.name] for field in dataclasses.fields(cls)})

    def with_settings(self, config: ConfigDict) -> Self:
        """Returns the task with those of its settings that may change after training."""
        return self

    def __str__(self) -> str:
        """Says in a few words what there is to learn, for the log."""
        return f"{len(self.class_names)} classes"

    @property
    def outputs(self) -> dict[str, list[str]]:
        """The names of the units in each of the network's output layers."""
        return {CLASSIFIER: self.class_names}

    # Training. JAX traces `augment`, `augment_features` and `loss`.

    @abc.abstractmethod
    def targets(self, data: Dataset, photos: Sequence[Photo], config: ConfigDict) -> Columns:
        """Returns the fields that these training photos have in a batch, besides "inputs"."""

    def augment(self, batch: Batch, key: Array, config: ConfigDict) -> Batch:
        """Returns the batch with its pixels, and any targets that go with them, augmented."""
        return batch | {"inputs": Augmentation.from_config(config.augment)(batch["inputs"], key)}

    def augment_features(self, batch: Batch, key: Array, config: ConfigDict) -> Batch:
        """Does the same for cached features, which are usually augmented before they are cached."""
        return batch

    @abc.abstractmethod
    def loss(self, outputs: Outputs, batch: Batch, config: ConfigDict) -> Values:
        """Returns each photo's value of each of the `training_metrics`."""

    @abc.abstractmethod
    def validate(self, data: Dataset, run_model: Runner) -> dict[str, float]:
        """Returns the loss and the `validation_metric` on the val photos."""

    def calibrate(self, data: Dataset, run_model: Runner) -> Self:
        """Returns the task with whatever it chooses on the val photos after training."""
        return self

    # Distillation. A task that has the key `model.teacher` implements these.

    def teach(self, photo: Photo, result: Result) -> tuple[Photo, np.ndarray]:
        """Returns the photo, with this model's answer if it had no label, and calibrated logits."""
        raise NotImplementedError

    def imitation_loss(self, logits: Array, teachers: Array) -> Float[Array, " batch"]:
        """Returns how far each photo's logits are from the teacher's. JAX traces it."""
        raise NotImplementedError

    # Scoring.

    def evaluation_hints(self, hints: Hints) -> Hints:
        """Returns the hints with which to read other data that the trained model is scored on."""
        return self.hints(hints)

    def evaluation_photos(self, photos: list[Photo]) -> list[Photo]:
        """Returns the photos for `cdnet eval` without any unused masks, or refuses them."""
        return [p if p.split == "test" else dataclasses.replace(p, mask="") for p in photos]

    def calibrate_for_evaluation(self, data: Dataset, run_model: Runner) -> Self:
        """Returns the task with what it has yet to choose, from the train split of that data."""
        return self

    @abc.abstractmethod
    def score(self, data: Dataset, split: str, run_model: Runner) -> Scores:
        """Runs the model on one split, and compares its answers with the targets."""

    def estimate_unseen(self, data: Dataset, run_model: Runner) -> Metrics:
        """Returns further test metrics on what becomes of a class that the model never learnt."""
        return {}

    def without_copies(
        self, rows: list[Row], copied: set[str], summarise: Callable[[list[Row]], Metrics]
    ) -> Metrics:
        """Returns the metrics without the photos that have a training copy, if there are any."""
        unseen = [row for row in rows if row["image"] not in copied]
        figures = summarise(unseen) if unseen and copied else {"count": 0}
        return {"without_training_copies": figures} if copied else {}

    def samples(self, data: Dataset) -> Section:
        """Returns the report's section that shows what the data looks like."""
        return data_sections.class_samples(data)

    @abc.abstractmethod
    def headline(self, metrics: Metrics) -> str:
        """Returns the main metrics in a few words, such as "accuracy 90.0%", or else nothing."""

    def remarks(self, metrics: Metrics) -> list[str]:
        """Returns any further lines about the metrics, for a terminal."""
        return []

    def score_sections(self, scores: Scores, data: Dataset) -> list[Section]:
        """Returns the report's sections that need no model. Training curves follow the first."""
        return [Section(text=f"The model has {self.headline(scores.metrics)}.")]

    def report(self, scores: Scores, data: Dataset, run_model: Runner) -> list[Section]:
        """Returns all of the report's sections on the test split."""
        return self.score_sections(scores, data)

    # Sweeps, comparisons and folds. A task that has `measures` implements these.

    @classmethod
    def check_comparable(cls) -> None:
        """Refuses a sweep, a comparison or folds, unless the task has `measures`."""
        if not cls.measures:
            raise UserError(f"The {cls.name} task has no measures to compare runs or folds by.")

    def photo_score(self, cells: dict[str, str]) -> PhotoScore | None:
        """Returns the score of a row of `predictions.csv`, or None if that photo has none."""
        raise NotImplementedError

    def effective_count(self, metrics: Metrics) -> float:
        """Returns the number of independent photos that have a score."""
        return metrics.get("effective_count") or metrics["count"]

    def class_recalls(self, metrics: Metrics) -> dict[str, float]:
        """Returns the recall of each class that has photos, if the task has such classes."""
        return {}

    def combined_with(self, others: Sequence[Self]) -> Self:
        """Returns a task that describes the pooled answers of this fold's model and the others'."""
        return self

    def combine(self, folds: Sequence[Scores], data: Dataset) -> Scores:
        """Returns the scores of all folds' test photos. Their cells are text, as files have it."""
        raise NotImplementedError

    # Predicting. JAX traces `pool`, `class_features`, `heat_map_weights` and `export_outputs`.

    def pool(self, outputs: Outputs, inputs: Array) -> Float[Array, "batch feature"]:
        """Returns the features by which photos are compared: the mean of the last feature map."""
        return (
            outputs.maps[-1].astype(jnp.float32).mean((1, 2)) if outputs.maps else outputs.features
        )

    def class_features(self, outputs: Outputs) -> Float[Array, "batch feature"] | None:
        """Returns the features in which each class forms a cluster, if a photo has one class."""
        return None

    @property
    def heat_map_count(self) -> int:
        """The number of heat maps that explain one answer."""
        return 0

    def heat_map_weights(self, logits: Array) -> Float[Array, "map batch class"]:
        """Returns, for each heat map, the weights of the sum of logits that it explains."""
        raise NotImplementedError

    def check_options(self, options: Options) -> None:
        """Refuses options that the task's answers would not use."""
        for name in ("per_leaf", "leaf_area", "zoom"):
            if getattr(options, name):
                flag = name.replace("_", "-")
                raise UserError(f"--{flag} would not be used: it needs a lesion model.")

    def advice(self, options: Options) -> list[str]:
        """Returns what `predict` says about how photos are measured with these options."""
        return []

    def enlarged_side(self, result: Result, photo_shape: Shape, options: Options) -> int:
        """Returns the longer side at which to run the photo again in tiles, or 0 for no need."""
        return 0

    def check_finds_leaves(self) -> None:
        """Refuses to tell another model where the leaves are, unless `leaf_of` can."""
        raise UserError("The model in --leaf-area must be a lesion model that knows leaves.")

    def leaf_of(self, result: Result, photo_shape: Shape) -> Region:
        """Returns which pixels of a photo are leaf."""
        raise NotImplementedError

    @abc.abstractmethod
    def answer(self, image: str, result: Result, photo: Decoded, options: Options) -> Answer:
        """Returns what to tell the user about one photo."""

    @property
    def picture_kinds(self) -> list[str]:
        """The names of all pictures that `pictures` and `masks` may return."""
        return []

    def pictures(self, result: Result, pixels: Pixels) -> dict[str, Image.Image]:
        """Returns pictures that explain an answer, drawn on these pixels."""
        return {}

    def masks(self, result: Result, photo: Decoded) -> dict[str, Image.Image]:
        """Returns any masks, at the photo's own size."""
        return {}

    def annotate(self, answer: Answer) -> None:  # noqa: B027
        """Writes into an answer's pictures what ties them to its rows."""

    def columns(self, options: Options) -> list[str]:
        """Returns the columns of the table of answers."""
        return ["image", "prediction", "confidence", "status"]

    def row(self, answer: Answer) -> Row:
        """Returns an answer's cells in that table."""
        return vars(answer)

    def rows(self, answer: Answer) -> list[Row]:
        """Returns an answer's rows in that table, of which there may be one for each leaf."""
        return [self.row(answer)]

    def summarise(self, rows: Sequence[Row], options: Options) -> Row:
        """Returns the figures of a plot whose `ok` rows are these. It may have none."""
        return {}

    def wording(self, answer: Answer) -> list[str]:
        """Returns an answer in words, for the page: the finding, and then any details."""
        return [answer.prediction or ""]

    @property
    def page_legend(self) -> str:
        """The page's explanation of the pictures and of any grades."""
        return ""

    @property
    def is_calibrated(self) -> bool:
        """Whether the confidence of its answers was calibrated on val photos."""
        return False

    def cautions(self) -> list[str]:
        """Returns what anyone who uses the answers must know."""
        return []

    def export_outputs(self, result: Result) -> dict[str, Array]:
        """Returns the outputs of the ONNX graph, by name."""
        return {"logits": result.logits}
