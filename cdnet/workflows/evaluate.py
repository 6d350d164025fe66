"""Score a saved model on labelled data."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from upath import UPath

from cdnet import paths
from cdnet.console import log, some
from cdnet.data import dataset, masked_set, masks, sources
from cdnet.data.listing import NO_CLASS, Photo
from cdnet.devices import Devices
from cdnet.errors import UserError
from cdnet.inference.cached import Reader
from cdnet.inference.forward import Reading
from cdnet.model_folder import Model
from cdnet.workflows import classes, goals, results, run_folder

PHOTOS_A_DEVICE = 8
SAME_PHOTO = 1e-5  # A distance between embeddings that only rounding explains.


def run(model: Model, place: str, folder: UPath, colours: tuple[str, ...] = ()) -> dict[str, Any]:
    """On the data's test split; failing that its val; failing that all of it."""
    _check_folder(folder)
    masks.check_colours(colours)
    listing = sources.read(place)
    photos = masked_set.for_lesions(listing.photos) if model.measures_lesions else listing.photos
    given = {photo.split for photo in photos}
    held_out = next(split for split in ("test", "val", "train", "") if split in given)
    # The other splits are searched for copies. And a model that never met a mask takes its
    # attention's threshold from theirs.
    attends = model.architecture.outline.attends
    needs_threshold = attends and not model.attention_mask
    keeps_masks = {True: attends or model.measures_lesions, False: needs_threshold}
    photos = [
        dataclasses.replace(
            photo,
            split="test" if photo.split == held_out else "train",
            mask=photo.mask * keeps_masks[photo.split == held_out],
        )
        for photo in photos
    ]
    if not model.measures_lesions:
        _check_labels(model, photos, place)
    listing = dataclasses.replace(listing, photos=photos)
    data = dataset.survey(listing, model.image_size, model.measures_lesions)
    dataset.check_readable([photo for photo in photos if photo.split == "test"], data, limit=1)
    data = data.with_masks(colours)
    log.info("Scoring %s photos%s", f"{len(data.split('test')):,}", held_out and f" of {held_out}")
    # What the data's own train split lacks says nothing about the model.
    data = dataclasses.replace(
        data, findings=dataclasses.replace(data.findings, missing_classes={})
    )
    for line in data.findings.lines():
        log.warning("  %s", line)

    devices, seen = Devices(), set()
    reader = Reader(model.network, PHOTOS_A_DEVICE * devices.mesh.size, devices, explain=True)
    variables = devices.replicate(model.variables)

    def read(photos: Sequence[Photo]) -> Iterator[Reading]:
        readings = reader(variables, data.cache, [photo.name for photo in photos])
        for photo, reading in zip(photos, readings, strict=True):
            if model.familiar and model.familiar.distance(reading.embedding) < SAME_PHOTO:
                seen.add(photo.name)
            yield reading

    if needs_threshold:
        model = classes.with_attention_mask(model, data, data.split("train"), read)
        seen.clear()
    scored = goals.of(model.architecture).score(model, data, "test", read)
    note = model.data_note and f"a model that learnt from {model.data_note}"
    figures = {"test": results.figures_of(scored, note=note, training_photos_recognised=len(seen))}
    if seen:
        log.warning("At least %d of these are training photos, so the figures flatter.", len(seen))
    results.write(folder, data, scored, figures, {"data": place, "split": held_out or "all"})
    return figures


def _check_folder(folder: UPath) -> None:
    """Only an earlier evaluation may be replaced."""
    taken = [name for name in (*run_folder.RESULTS, "config.json") if (folder / name).exists()]
    earlier = paths.read_json(folder / "metrics.json") if "metrics.json" in taken else {}
    if taken and "training_photos_recognised" not in str(earlier):
        raise UserError(f"{folder} holds {some(taken)}, which would be lost. Choose another --out.")


def _check_labels(model: Model, photos: list[Photo], place: str) -> None:
    labels = {photo.label for photo in photos if photo.split == "test"}
    if labels == {NO_CLASS}:
        can_choose = any(photo.split == "train" and photo.mask for photo in photos)
        if not (model.attention_mask or can_choose):
            raise UserError(
                f"{place} has masks and no classes. Score a lesion model on it; or a "
                "channel–spatial one, whose threshold is then chosen on a train folder."
            )
    elif not labels & set(model.classes):
        raise UserError(
            f"The model knows none of the classes in {place}, {some(sorted(labels))}. Name them "
            f"as it does: {some(model.classes)}."
        )
