"""The sections of a report that describe a lesion model's masks and severities."""

from collections.abc import Sequence

from PIL import Image

from cdnet.data.dataset import Dataset
from cdnet.data.masks import BACKGROUND, LEAF, Mask
from cdnet.data.photos.decode import Pixels
from cdnet.report import curves, data_sections, pages, pictures
from cdnet.report.sections import Figure, Section, decimal, percent
from cdnet.tasks.base import Row, Scores
from cdnet.tasks.lesions.metrics import Quantity

WORST_SHOWN = 8
SAMPLES_SHOWN = 6


def score_sections(scores: Scores, quantity: Quantity) -> list[Section]:
    """Returns the main metrics, and a chart of the model's figures against the masks'."""
    test, count, (name, _, title, whole) = (
        scores.metrics,
        scores.metrics["count_with_lesions"],
        quantity,
    )
    of_leaf = f"of the leaf: {decimal(test['leaf_iou'])}" if "leaf_iou" in test else "pooled"
    tiles = [
        ("Dice", decimal(test["dice"]), "lesion pixels, pooled"),
        ("Mean Dice", decimal(test["mean_dice"]), f"over {count:,} photos with lesions"),
        ("IoU", decimal(test["iou"]), of_leaf),
        ("Concordance", decimal(test[f"{name}_ccc"]), f"Lin's, of {title.lower()}"),
        ("Mean error", percent(test[f"{name}_mae"], 2), f"of the {whole}'s area"),
    ]
    if quantity.is_severity:
        tiles.append(("Grades", percent(test["grade_accuracy"]), "agree with the mask's"))
    tiles += [(kind, decimal(dice), "Dice") for kind, dice in test.get("dice_by_kind", {}).items()]
    if not (points := quantity.pairs([row for row in scores.rows if "mask_percent" in row])):
        return [Section(tiles=tiles)]
    scatter = curves.scatter(name, points, f"{title} by the mask, %", f"{title} by the model, %")
    return [Section(tiles=tiles), Section(title, charts=[scatter], id="scatter")]


def worst_rows(scores: Scores) -> list[Row]:
    """Returns the rows of the photos with the largest share of wrong lesion pixels."""
    return sorted(scores.rows, key=lambda row: -row["wrong_share"])[:WORST_SHOWN]


def mask_figure(row: Row, pixels: Pixels, true: Mask, found: Mask, quantity: Quantity) -> Figure:
    """Returns a photo with its own mask, beside the same photo with the model's."""
    if not quantity.is_severity:  # With no leaf to set apart, nothing is dimmed.
        true, found = true.clip(LEAF), found.clip(LEAF)
    both = pictures.side_by_side(
        {"Mask": pictures.overlay(pixels, true), "Model": pictures.overlay(pixels, found)}
    )
    caption = "{}% by the mask, {}% by the model".format(*quantity.pairs([row])[0])
    return Figure(pages.data_url(both), f"Dice {row['dice']:.3f}", caption, row["image"])


def worst_section(figures: Sequence[Figure]) -> Section:
    """Returns the section that shows the figures of the `worst_rows`."""
    text = (
        "These photos have the largest share of wrong lesion pixels. Lesions are in colour, and "
        "any background is dimmed."
    )
    return Section("Worst masks", text, figures=figures)


def samples(data: Dataset) -> Section:
    """Shows photos from across the data, and then the same ones with their masks."""
    photos = data.photos[:: max(1, len(data.photos) // SAMPLES_SHOWN)][:SAMPLES_SHOWN]
    small = [(photo, data.preview(photo).pixels) for photo in photos]
    shown = [("Photo", p, Image.fromarray(pixels)) for p, pixels in small]
    lowest = BACKGROUND if data.masks and data.masks.legend.has_leaf else LEAF
    shown += [("Mask", p, pictures.overlay(x, data.mask(p).clip(lowest))) for p, x in small]
    return data_sections.samples("Here are a few photos, and their masks.", shown)
