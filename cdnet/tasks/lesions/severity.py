"""Measure severity, which is the lesions' share of a leaf's area, from each pixel's class."""

import bisect
import dataclasses
import functools
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from ml_collections import ConfigDict
from PIL import Image

from cdnet.data.dataset import Dataset
from cdnet.data.listing import Listing, Photo
from cdnet.data.masks import BACKGROUND, CLASSES, LEAF, LESION, Mask, Region, legend
from cdnet.data.photos.decode import Decoded, Pixels
from cdnet.evaluation import plots
from cdnet.inference.familiarity import take_in_turn
from cdnet.inference.forward import Result
from cdnet.models.network import Outputs
from cdnet.report import pictures
from cdnet.report.sections import decimal, percent
from cdnet.runtime.errors import UserError
from cdnet.runtime.keys import Key, between
from cdnet.tasks.answers import Answer, Leaf, Options, softmax
from cdnet.tasks.base import Measure, Row, Shape
from cdnet.tasks.lesions import leaves, metrics, training
from cdnet.tasks.lesions.base import MASK_MEASURES, LesionTask, cached_masks, unpadded
from cdnet.tasks.lesions.scale import MAX_SIDE, Scale

GRADES = ("healthy", "mild", "medium", "severe")
MIN_LEAF_SHARE = 0.01  # With a smaller share of leaf pixels, a photo has no leaf.
MIN_CONTRAST = 3  # With a smaller standard deviation, out of 255, a photo is one plain colour.
SCALE_PHOTOS = 100  # The scale is taken from this many training photos.
LEAF_COLUMNS = (
    *("touching", "cut_by_frame", "leaf_pixels"),
    *("lesion_count", "median_lesion_pixels", "largest_lesion_pixels"),
)


@dataclasses.dataclass(frozen=True)
class Segmentation(LesionTask):
    """Tells background, leaf and lesions. Severity is in percent of the leaf's area."""

    severity_edges: list[float]  # The severities at which the grades after the first begin.
    scale: Scale | None = None  # It is None if the size of the training leaves is unknown.

    name: ClassVar[str] = "segmentation"
    quantity: ClassVar[metrics.Quantity] = metrics.SEVERITY
    keys: ClassVar[dict[str, Key]] = training.KEYS | {
        f"severity.{grade}": Key(
            edge, f"Percent of leaf area at which the grade becomes {grade}", between(0, 100), True
        )
        for grade, edge in zip(GRADES[1:], (0.5, 5.0, 15.0), strict=True)
    }
    measures: ClassVar[tuple[Measure, ...]] = (
        *MASK_MEASURES,
        Measure("severity_ccc", "Concordance", decimal),
        Measure("severity_mae", "Mean error", functools.partial(percent, decimals=2)),
        Measure("grade_accuracy", "Grades right", percent),
    )
    may_zoom: ClassVar[bool] = True
    picture_side: ClassVar[int | None] = None
    page_constants: ClassVar[dict[str, Any]] = {
        "grades": GRADES,
        "min_leaf_share": MIN_LEAF_SHARE,
        "min_contrast": MIN_CONTRAST,
        "min_leaf": leaves.MIN_LEAF,
        "min_lesion": leaves.MIN_LESION,
    }
    page_title: ClassVar[str] = "Measure lesions"

    @classmethod
    def applies(cls, config: ConfigDict, listing: Listing | None) -> bool:
        return config.model.head == "lesions"

    @classmethod
    def check_config(cls, config: ConfigDict) -> None:
        if not config.severity.mild < config.severity.medium < config.severity.severe:
            raise UserError("severity.mild, severity.medium and severity.severe must rise in turn.")
        training.check_config(config)

    @classmethod
    def fits(cls, data: Dataset) -> bool:
        return bool(data.masks and data.masks.legend.has_leaf)

    @classmethod
    def create(cls, data: Dataset, config: ConfigDict) -> Self:
        assert data.masks
        roles = data.masks.legend
        needed = {"leaf": LEAF} if roles.has_leaf else {}
        for name, classes in (needed | {"lesion": slice(LESION, None)}).items():
            if not data.masks.any_has(data.split("train"), classes):
                raise UserError(
                    f"No training mask has a pixel of {name}, where {roles}. If that reading is "
                    f"wrong, give each region's role, as in {legend.how_to_say(f'NAME={name}')}."
                )
        photos = take_in_turn(data, data.split("train"), SCALE_PHOTOS)
        scale = Scale.fit(
            [leaves.typical_size(cls.training_leaf(data, photo)) for photo in photos],
            [data.cache.size / max(data.cache.shapes[photo.name]) for photo in photos],
        )
        names = [*CLASSES[: 1 + roles.has_leaf], *roles.kinds]
        return cls(names, [], scale).with_settings(config)

    @classmethod
    def training_leaf(cls, data: Dataset, photo: Photo) -> Region:
        """Returns where the leaves of a training photo are, at the network's scale."""
        return cached_masks(data, [photo])[np.arange(1)][0, ..., LEAF:].sum(-1) > 127

    def check_new_run(self, data: Dataset, config: ConfigDict) -> None:
        """Refuses the mask colours that would make a share of the photo pass for severity."""
        assert data.masks
        colours = list(map(legend.as_colour, config.data.mask_colours))
        if colours[LEAF:LESION] == [legend.BLACK] and not data.masks.any_has(
            data.photos, BACKGROUND
        ):
            flag = legend.how_to_say("black=leaf", f"{colours[LESION]}=lesion")
            raise UserError(
                "No mask has the background's colour, so these masks seem to mark lesions alone. "
                f"Leave out data.mask_colours; or, if each photo is all leaf, give {flag} instead."
            )

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        scale = Scale(**stored["scale"]) if stored.get("scale") else None
        return cls(stored["class_names"], stored["severity_edges"], scale)

    def with_settings(self, config: ConfigDict) -> Self:
        return dataclasses.replace(self, severity_edges=[config.severity[g] for g in GRADES[1:]])

    def __str__(self) -> str:
        return "masks"

    def grade(self, severity: float) -> str:
        return GRADES[bisect.bisect_right(self.severity_edges, severity)]

    def pool(self, outputs: Outputs, inputs: Array) -> Float[Array, "batch feature"]:
        """The last feature map is pooled over the leaf alone, if the model knows leaves."""
        stride = outputs.logits.shape[1] // outputs.maps[-1].shape[1]
        centres = np.s_[:, stride // 2 :: stride, stride // 2 :: stride]
        weights = jnp.minimum(inputs[centres].astype(jnp.float32).sum(-1), 1.0)  # Padding is black.
        if LEAF in self.numbers:
            weights *= 1 - jax.nn.softmax(outputs.logits[centres])[..., BACKGROUND]
        return (outputs.maps[-1] * weights[..., None]).sum((1, 2))

    def check_options(self, options: Options) -> None:
        if options.leaf_area:
            raise UserError("--leaf-area would not be used: this model finds the leaves itself.")

    def advice(self, options: Options) -> list[str]:
        if options.zoom or self._knows_scale(options):
            return []
        return ["Each photo is shrunk to the model's size. For small lesions, give --zoom."]

    def _knows_scale(self, options: Options) -> bool:
        return bool(self.scale) and (LEAF in self.numbers or options.leaf_area)

    def enlarged_side(self, result: Result, photo_shape: Shape, options: Options) -> int:
        size, zoom = len(result.logits), options.zoom or 1
        if self.scale and not options.zoom and self._knows_scale(options):
            leaf_size = leaves.typical_size(self.leaf_of(result, photo_shape))
            zoom = self.scale.zoom(leaf_size, size / max(photo_shape))
        side = min(round(size * zoom), MAX_SIDE)
        return side if side > size else 0

    def answer(self, image: str, result: Result, photo: Decoded, options: Options) -> Answer:
        """Areas are counted at the network's own scale."""
        mask = self.segment(result, photo.shape)
        if (leaf := mask != BACKGROUND).mean() < MIN_LEAF_SHARE or is_blank(photo):
            return Answer(image, "no_leaf")
        confidences = self.confidences(result, photo.shape)
        pieces, pixel_area = leaves.separate(leaf), photo.shape[0] * photo.shape[1] / mask.size

        def figures(box: tuple[slice, slice], pixels: Region) -> dict[str, Any]:
            rows, columns = (-side.start % 4 for side in box)
            within = confidences[tuple(slice(-(-s.start // 4), -(-s.stop // 4)) for s in box)]
            own = within[pixels[rows::4, columns::4]]
            total, by_kind = self.percentages(mask[box][pixels])
            return {
                "status": options.status(result, own.mean() if len(own) else 1),
                "severity_percent": total,
                "grade": self.grade(total),
                "percent_by_kind": by_kind,
            }

        def described(number: int, piece: leaves.Piece) -> Leaf:
            areas = pixel_area * leaves.lesion_areas((mask[piece.box] >= LESION) & piece.pixels)
            return Leaf(
                number,
                **figures(piece.box, piece.pixels),
                touching=piece.touches_another,
                cut_by_frame=piece.is_cut,
                leaf_pixels=round(pixel_area * int(piece.pixels.sum())),
                lesion_pixels=sorted(map(round, areas.tolist()), reverse=True),
                centre=(piece.centre[1] / mask.shape[1], piece.centre[0] / mask.shape[0]),
            )

        return Answer(
            image,
            **figures(np.s_[0 : mask.shape[0], 0 : mask.shape[1]], leaf),
            leaf_count=len(pieces),
            leaves=[described(*each) for each in enumerate(pieces, 1)] if options.per_leaf else [],
            zoom=result.zoom,
        )

    def confidences(self, result: Result, photo_shape: Shape) -> Float[np.ndarray, "row column"]:
        """Returns the probability of the likeliest class, in every fourth row and column."""
        return softmax(unpadded(result, photo_shape)[::4, ::4].astype(np.float32)).max(-1)

    def percentages(self, pixels: Mask) -> tuple[float, dict[str, float]]:
        """Returns the lesions' share of these pixels, and each kind's if there are several."""
        counts = [np.count_nonzero(pixels == number) for number in self.numbers[-len(self.kinds) :]]
        total, *each = (round(100 * int(n) / pixels.size, 2) for n in (sum(counts), *counts))
        return total, dict(zip(self.kinds, each, strict=True)) if len(each) > 1 else {}

    @property
    def picture_kinds(self) -> list[str]:
        return ["overlay", "mask"]

    def pictures(self, result: Result, pixels: Pixels) -> dict[str, Image.Image]:
        """With no leaf to set apart, nothing is dimmed."""
        found = self.segment(result, pixels.shape[:2], pixels.shape)
        has_leaf = LEAF in self.numbers or result.leaf is not None
        return {"overlay": pictures.overlay(pixels, found if has_leaf else found.clip(LEAF))}

    def masks(self, result: Result, photo: Decoded) -> dict[str, Image.Image]:
        return {"mask": pictures.mask(self.segment(result, photo.shape, photo.shape))}

    def annotate(self, answer: Answer) -> None:
        labels = {str(leaf.number): leaf.centre for leaf in answer.leaves}
        pictures.write_labels(answer.pictures["overlay"], labels)

    @property
    def kind_columns(self) -> list[str]:
        return [f"percent_{kind}" for kind in self.kinds] if len(self.kinds) > 1 else []

    def columns(self, options: Options) -> list[str]:
        figures = ["severity_percent", "grade", "status"]
        if options.per_leaf:
            return ["image", "leaf", *figures, *self.kind_columns, *LEAF_COLUMNS]
        return ["image", *figures, "leaf_count", *self.kind_columns]

    def row(self, answer: Answer | Leaf) -> Row:
        return vars(answer) | {f"percent_{k}": x for k, x in answer.percent_by_kind.items()}

    def rows(self, answer: Answer) -> list[Row]:
        return [
            self.row(leaf)
            | {
                "image": answer.image,
                "leaf": leaf.number,
                "lesion_count": len(areas := leaf.lesion_pixels),
                "median_lesion_pixels": round(np.median(areas)) if areas else None,
                "largest_lesion_pixels": max(areas, default=None),
            }
            for leaf in answer.leaves
        ] or [self.row(answer)]

    def summarise(self, rows: Sequence[Row], options: Options) -> Row:
        grades = [row["grade"] for row in rows]
        cells: Row = plots.incidence("incidence_percent", [each != GRADES[0] for each in grades])
        cells |= means(rows, ["severity_percent", *self.kind_columns])
        cells |= {f"grade_{grade}": grades.count(grade) for grade in GRADES}
        marks = LEAF_COLUMNS[:2] if options.per_leaf else ["leaf_count"]
        return cells | {mark: sum(row[mark] for row in rows) for mark in marks}

    def wording(self, answer: Answer) -> list[str]:
        if answer.severity_percent is None:
            return []
        whole = f"{answer.leaf_count} leaves" if (answer.leaf_count or 0) > 1 else "the leaf"
        finding = f"{answer.severity_percent:.1f}% of {whole}"
        return [finding, f"grade: {answer.grade}", *kinds_in_words(answer)]

    @property
    def page_legend(self) -> str:
        edges = zip(GRADES[1:], self.severity_edges, strict=True)
        limits = ", ".join(f"{grade} from {edge:g}%" for grade, edge in edges)
        return (
            f"{pictures.lesion_key(self.kinds)}, and the background is dimmed. Severity is the "
            f"share of the leaf's area that lesions cover. A leaf is {GRADES[0]} below "
            f"{self.severity_edges[0]:g}%, {limits}."
        )

    def export_outputs(self, result: Result) -> dict[str, Array]:
        return {"probabilities": jax.nn.softmax(result.logits)}


def is_blank(photo: Decoded) -> bool:
    """Returns whether a photo is one plain colour."""
    return bool(photo.pixels[::2, ::2].std((0, 1)).max() < MIN_CONTRAST)


def means(rows: Sequence[Row], columns: Iterable[str]) -> Row:
    """Returns the mean of each of these columns, with its interval."""
    each = (plots.mean(f"mean_{name}", [row[name] for row in rows]) for name in columns)
    return {column: cell for cells in each for column, cell in cells.items()}


def kinds_in_words(answer: Answer) -> list[str]:
    """Returns the share of each kind of lesion, as the page shows it."""
    return [f"{kind}: {share:.1f}%" for kind, share in answer.percent_by_kind.items()]
