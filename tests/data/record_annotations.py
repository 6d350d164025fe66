"""Writes annotations.tar.xz: four drawn leaves, as each annotation tool's own code saves them.

It needs labelme, datumaro (with which CVAT exports) and supervision (Roboflow's library). It was
run with 7.9.1, 1.13.15 and 0.34.5. Each folder of the archive is one export, and `truth.npz` has
the masks that were drawn, as 0 for background, 1 for leaf, 2 for miner and 3 for rust.
"""

import io
import shutil
import tempfile
from pathlib import Path

import cv2
import datumaro
import numpy as np
import supervision
from labelme import _label_file
from labelme._utils import _mask
from PIL import Image

NAMES = ["background", "leaf", "miner", "rust"]
COLOURS = np.uint8([(240, 240, 240), (60, 130, 50), (90, 60, 30), (210, 120, 30)])
HEIGHT, WIDTH = 120, 160
SPLITS = {"a": "train", "b": "train", "c": "train", "d": "val"}


def regions(number):
    """Each region's class and pixels. The leaf comes last, as when it is outlined last."""
    shapes = [(2, (60, 55), (14, 9)), (3, (100, 65), (9, 11)), (1, (80, 60), (65, 38))]
    for kind, centre, axes in shapes[number % 2 :]:
        blank = np.zeros((HEIGHT, WIDTH), np.uint8)
        yield kind, cv2.ellipse(blank, centre, axes, 9 * number, 0, 360, 1, cv2.FILLED) > 0


def polygon(pixels):
    (contour,), _ = cv2.findContours(np.uint8(pixels), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return contour[:, 0].astype(float)


def labelme_shape(label, points, form, patch=None):
    fields = {"flags": {}, "description": "", "group_id": None, "locked": False, "other_data": {}}
    return {"label": label, "points": points, "shape_type": form, "mask": patch} | fields


def write_labelme(folder, name, photo, drawn, extra=()):
    shapes = [labelme_shape(NAMES[k], polygon(x).tolist(), "polygon") for k, x in drawn[::-1]]
    shapes += extra
    folder.mkdir(exist_ok=True)
    Image.fromarray(photo).save(content := io.BytesIO(), "PNG")
    (folder / f"{name}.png").write_bytes(content.getvalue())
    _label_file.write_label_file(
        filename=str(folder / f"{name}.json"),
        annotation=_label_file.Annotation(
            image_path=f"{name}.png",
            image_data=content.getvalue(),
            shapes=shapes,
            flags={},
            other_data={},
        ),
        image_height=HEIGHT,
        image_width=WIDTH,
        save_image_data=True,
    )
    numbers = {label: number for number, label in enumerate(NAMES)}
    return _mask.shapes_to_label(
        img_shape=(HEIGHT, WIDTH), shapes=shapes, label_name_to_value=numbers
    )[0].astype(np.uint8)


def record(out):
    drawn = {name: list(regions(number)) for number, name in enumerate(SPLITS)}
    truth = {name: np.max([k * x for k, x in each], 0).astype("u1") for name, each in drawn.items()}
    photos = {name: COLOURS[mask] for name, mask in truth.items()}
    for name in SPLITS:
        write_labelme(out / "labelme", name, photos[name], drawn[name])
    others = [
        labelme_shape("rust", [[40.5, 70.0], [45.0, 73.0]], "circle"),
        labelme_shape("rust", [[125.0, 60.0], [118.0, 50.0]], "rectangle"),
        labelme_shape("miner", [[76, 80], [83, 87]], "mask", np.tri(8, dtype=bool)),
    ]
    truth["shapes"] = write_labelme(out / "shapes", "a", photos["a"], drawn["a"], others)
    np.savez_compressed(out / "truth.npz", **truth)

    def cvat(kind, annotation, **options):
        items = [
            datumaro.DatasetItem(
                name,
                subset=split,
                media=datumaro.Image.from_numpy(photos[name][..., ::-1].copy(), ext=".png"),
                annotations=[annotation(name, k, x) for k, x in drawn[name]],
            )
            for name, split in SPLITS.items()
        ]
        data = datumaro.Dataset.from_iterable(items, categories=NAMES)
        data.export(str(out / options.pop("to")), kind, save_media=True, **options)

    def outline(name, kind, pixels):
        return datumaro.Polygon((polygon(pixels) + 0.5).ravel().tolist(), label=kind)

    def brush(name, kind, pixels):
        return datumaro.Mask(truth[name] == kind, label=kind)

    cvat("coco_instances", outline, to="cvat_polygons")
    cvat("coco_instances", brush, to="cvat_rle", segmentation_mode="mask")
    cvat("voc_segmentation", brush, to="cvat_voc", label_map="source")

    for split, folder in (("train", "train"), ("val", "valid")):
        names = [name for name in SPLITS if SPLITS[name] == split]
        files = [str(out / "labelme" / f"{name}.png") for name in names]
        detections = [
            supervision.Detections(
                supervision.mask_to_xyxy(masks := np.array([x for _, x in drawn[name]])),
                masks,
                class_id=np.array([kind - 1 for kind, _ in drawn[name]]),
            )
            for name in names
        ]
        data = supervision.DetectionDataset(
            NAMES[1:], files, dict(zip(files, detections, strict=True))
        )
        coco, yolo = out / "roboflow_coco" / folder, out / "roboflow_yolo" / folder
        data.as_coco(str(coco), str(coco / "_annotations.coco.json"))
        data.as_yolo(str(yolo / "images"), str(yolo / "labels"), str(yolo.parent / "data.yaml"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        record(Path(scratch))
        shutil.make_archive(str(Path(__file__).with_name("annotations")), "xztar", scratch)
