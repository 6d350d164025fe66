"""The sections of a report that describe a lesion model's masks and severities."""

from collections.abc import Sequence

from PIL import Image

from cdnet.data.dataset import Dataset
from cdnet.data.photos.decode import Pixels
from cdnet.data.photos.masks import Mask
from cdnet.report import curves, data_sections, pages, pictures
from cdnet.report.sections import Figure, Section, decimal, percent
from cdnet.tasks.base import Row, Scores
from cdnet.tasks.segmentation_metrics import severities

WORST_SHOWN = 8
SAMPLES_SHOWN = 6


def score_sections(scores: Scores) -> list[Section]:
    """Returns the main metrics, and a chart of the model's severities against the masks'."""
    test, leaves = scores.metrics, scores.metrics["count_with_lesions"]
    tiles = [
        ("Dice", decimal(test["dice"]), "lesion pixels, pooled"),
        ("Mean Dice", decimal(test["mean_dice"]), f"over {leaves:,} leaves with lesions"),
        ("IoU", decimal(test["iou"]), f"of the leaf: {decimal(test['leaf_iou'])}"),
        ("Concordance", decimal(test["severity_ccc"]), "Lin's, of severity"),
        ("Mean error", percent(test["severity_mae"], 2), "of the leaf's area"),
        ("Grades", percent(test["grade_accuracy"]), "agree with the mask's"),
    ]
    points = severities([row for row in scores.rows if "mask_percent" in row])
    scatter = curves.scatter(
        "severity", points, "Severity by the mask, %", "Severity by the model, %"
    )
    return [Section(tiles=tiles), Section("Severity", charts=[scatter], id="scatter")]


def worst_rows(scores: Scores) -> list[Row]:
    """Returns the rows of the photos with the largest share of wrong lesion pixels."""
    return sorted(scores.rows, key=lambda row: -row["wrong_share"])[:WORST_SHOWN]


def mask_figure(row: Row, pixels: Pixels, true: Mask, found: Mask) -> Figure:
    """Returns a photo with its own mask, beside the same photo with the model's."""
    both = pictures.side_by_side(
        {"Mask": pictures.overlay(pixels, true), "Model": pictures.overlay(pixels, found)}
    )
    caption = "{}% by the mask, {}% by the model".format(*severities([row])[0])
    return Figure(pages.data_url(both), f"Dice {row['dice']:.3f}", caption, row["image"])


def worst_section(figures: Sequence[Figure]) -> Section:
    """Returns the section that shows the figures of the `worst_rows`."""
    text = (
        "These photos have the largest share of wrong lesion pixels. Lesions are magenta, and "
        "the background is dimmed."
    )
    return Section("Worst masks", text, figures=figures)


def samples(data: Dataset) -> Section:
    """Shows photos from across the data, and then the same ones with their masks."""
    photos = data.photos[:: max(1, len(data.photos) // SAMPLES_SHOWN)][:SAMPLES_SHOWN]
    small = [(photo, data.preview(photo).pixels) for photo in photos]
    shown = [("Photo", p, Image.fromarray(pixels)) for p, pixels in small]
    shown += [("Mask", p, pictures.overlay(pixels, data.mask(p))) for p, pixels in small]
    return data_sections.samples("Here are a few photos, and their masks.", shown)
