"""Measure lesions with a model whose masks outlined no leaves."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import ClassVar

from cdnet.data.dataset import Dataset
from cdnet.data.listing import Photo
from cdnet.data.masks import LESION, Region, plain
from cdnet.data.photos.decode import Decoded
from cdnet.evaluation import plots
from cdnet.inference.forward import Result
from cdnet.report import pictures
from cdnet.report.sections import decimal, percent
from cdnet.runtime.errors import UserError
from cdnet.tasks.answers import Answer, Options
from cdnet.tasks.base import Measure, Row
from cdnet.tasks.lesions import leaves, metrics, severity
from cdnet.tasks.lesions.base import MASK_MEASURES


@dataclasses.dataclass(frozen=True)
class LesionArea(severity.Segmentation):
    """Tells lesions from all else. It gives severity only if it is told where the leaves are."""

    name: ClassVar[str] = "lesion_area"
    quantity: ClassVar[metrics.Quantity] = metrics.SHARE_OF_PHOTO
    measures: ClassVar[tuple[Measure, ...]] = (
        *MASK_MEASURES,
        Measure("share_ccc", "Concordance", decimal),
        Measure("share_mae", "Mean error", functools.partial(percent, decimals=2)),
    )

    @classmethod
    def fits(cls, data: Dataset) -> bool:
        return not super().fits(data)

    @classmethod
    def training_leaf(cls, data: Dataset, photo: Photo) -> Region:
        return plain.leaves(data.cache.unpadded(photo.name))

    def __str__(self) -> str:
        return "masks of lesions alone"

    def check_options(self, options: Options) -> None:
        if options.per_leaf and not options.leaf_area:
            raise UserError("This model knows no leaves, so --per-leaf needs --leaf-area.")

    def check_finds_leaves(self) -> None:
        raise UserError("The model in --leaf-area learnt from masks that outline no leaves.")

    def answer(self, image: str, result: Result, photo: Decoded, options: Options) -> Answer:
        if options.leaf_area:
            return super().answer(image, result, photo, options)
        if severity.is_blank(photo):
            return Answer(image, "no_leaf")
        mask = self.segment(result, photo.shape)
        total, by_kind = self.percentages(mask)
        return Answer(
            image,
            options.status(result, self.confidences(result, photo.shape).mean()),
            lesion_count=len(leaves.lesion_areas(mask >= LESION)),
            lesion_percent_of_photo=total,
            percent_by_kind=by_kind,
            zoom=result.zoom,
        )

    def columns(self, options: Options) -> list[str]:
        if options.leaf_area:
            return super().columns(options)
        return ["image", "lesion_count", self.quantity.column, "status", *self.kind_columns]

    def summarise(self, rows: Sequence[Row], options: Options) -> Row:
        if options.leaf_area:
            return super().summarise(rows, options)
        cells: Row = plots.incidence("incidence_percent", [row["lesion_count"] > 0 for row in rows])
        return cells | severity.means(rows, [self.quantity.column, *self.kind_columns])

    def wording(self, answer: Answer) -> list[str]:
        if (count := answer.lesion_count) is None:
            return []
        share = f"{answer.lesion_percent_of_photo:.1f}% of the photo"
        return [f"{count} lesion{'s' * (count != 1)}", share, *severity.kinds_in_words(answer)]

    @property
    def page_legend(self) -> str:
        return (
            f"{pictures.lesion_key(self.kinds)}. This model knows no leaves, so its figure is a "
            "share of the photo. That depends on the camera's distance, and is not severity."
        )
