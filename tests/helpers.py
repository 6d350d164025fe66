import csv
import io
import json
import shutil
from pathlib import Path

import numpy as np
import safetensors.numpy
from PIL import Image

from cdnet import config, tasks
from cdnet.data import dataset, synthetic
from cdnet.data.listing import NO_LABELS
from cdnet.models.network import Architecture, Network
from cdnet.models.numerics import Numerics
from cdnet.tasks.lesions.severity import Segmentation
from cdnet.workflows import fit, prepare

STORED = Path(__file__).parent / "stored" / "format-1"
# Augmentation, dropout and batch norm are all on. `leaves` gives 7 steps an epoch.
SMALL = {
    "data.image_size": 32,
    "model.backbone": "small_cnn",
    "model.pretrained": False,
    "model.dropout": 0.2,
    "model.p_fsa": False,
    "model.b_fsa": False,
    "model.ssr": False,
    "train.batch_size": 8,
    "train.epochs": 2,
    "train.optimizer": "adamw",
    "train.learning_rate": 0.003,
    "train.momentum": 0.9,
    "train.schedule": "constant",
    "train.warmup_epochs": 0,
    "train.log_every": 3,
    "train.checkpoint_every": 4,
}


LESIONS = {
    "data.image_size": 64,
    "model.backbone": "small_cnn",
    "model.pretrained": False,
    "train.epochs": 40,
    "train.learning_rate": 0.01,
}
MASK_COLOURS = np.array([(0, 0, 0), (0, 176, 0), (255, 0, 0)], np.uint8)
PLAIN = {"p_fsa": False, "b_fsa": False, "ssr": False}


def make_network(classes, numerics=None, size=224, **model):
    settings = config.resolve({f"model.{key}": value for key, value in model.items()})
    settings.data.image_size = size
    architecture = Architecture.from_config(settings, {"classifier": classes})
    return Network(architecture, numerics or Numerics())


def make_step(settings, classes, schedule):
    """The network and the step of a run with these settings, without any data."""
    task_class, names = tasks.choose(settings), list(map(str, range(classes)))
    task = task_class(names[:3], []) if task_class is Segmentation else task_class(names)
    network = fit.make_network(settings, task)
    return network, fit.make_step(settings, network, task, schedule)


def labelled(inputs, labels):
    return {"inputs": inputs, "label": labels, "weight": np.ones(len(labels), np.float32)}


def prepared(settings):
    """The data of a new run with these settings."""
    settings = config.resolve(settings)
    task, data = prepare.load_data(settings)
    data = dataset.split(data, settings.data)
    dataset.log_summary(data, str(task.create(data, settings)))
    return data


def train_words(data, workdir, settings=None, base="quickstart"):
    settings = (SMALL if base == "quickstart" else {}) | {"data.path": data} | (settings or {})
    overrides = [f"--config.{key}={value}" for key, value in settings.items()]
    return [f"--config={base}", f"--workdir={workdir}", *overrides]


def leaf(seed, size=96, disease="rust"):
    return Image.fromarray(synthetic.draw(disease, np.random.default_rng(seed), size)[0])


def encoded(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def write_photos(folder, names):
    for seed, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(encoded(leaf(seed, 40)))
    return folder


def write_tree(folder, files):
    """Files with the given text or bytes, and a synthetic leaf for each None."""
    write_photos(folder, [name for name, content in files.items() if content is None])
    for name, content in files.items():
        if content is not None:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def accounted(listing):
    """Every file that a listing uses or says that it skips."""
    skipped = [name for names in listing.skipped.values() for name in names]
    return sorted([*(photo.name for photo in listing.photos), *listing.tables, *skipped])


def as_format_1(run):
    """Strips a run of all that format 1 did not store."""
    described, model = (
        json.loads((run / n).read_text()) for n in ("config.json", "model/model.json")
    )
    del described["head_options"], described["data"]["source_fingerprint"], model["weights_sha256"]
    del described["config"]["data"]["multi_label"], described["config"]["train"]["precision"]
    del described["config"]["train"]["choose_recipe"], described["config"]["train"]["given"]
    del described["config"]["train"]["recipes"], described["config"]["data"]["split_from"]
    del described["config"]["augment"]["background"], described["config"]["model"]["teacher"]
    del described["config"]["data"]["regions"], described["config"]["train"]["validate_every"]
    del described["config"]["augment"]["colour"], described["config"]["augment"]["on_lesions"]
    del described["precision"], described["norm_group"]
    (run / "config.json").write_text(json.dumps(described))
    if model["architecture"]["head"] == "linear":
        model["architecture"] |= {"head": "mfa", "options": PLAIN}
    del model["task"], model["novelty_limit"]
    (run / "model/model.json").write_text(json.dumps(model | {"format_version": 1}))
    tensors = {k: v for k, v in weights(run).items() if not k.startswith(("training/", "novelty/"))}
    safetensors.numpy.save_file(tensors, run / "model/model.safetensors")
    (run / "split.csv").unlink()
    for receipts in list(run.rglob(".cdnet")):
        shutil.rmtree(receipts)
    return run


def write_masked(folder, counts, by_class=False):
    """Synthetic leaves, 96 wide and 72 high, beside their masks."""
    rng = np.random.default_rng(0)
    for split, count in counts.items():
        for number in range(count):
            disease = ("blight", "mildew", "healthy", "blight")[number % 4]
            pixels, mask = (each[12:84] for each in synthetic.draw(disease, rng))
            for kind, content in (("images", pixels), ("masks", MASK_COLOURS[mask])):
                file = folder / split / kind / (disease * by_class) / f"{number}.png"
                file.parent.mkdir(parents=True, exist_ok=True)
                Image.fromarray(content).save(file)
    return folder


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def read_metrics(run):
    return json.loads((run / "metrics.json").read_text())


def weights(run):
    return safetensors.numpy.load_file(run / "model" / "model.safetensors")


def history_without_times(run):
    return [row | {"photos_per_second": ""} for row in read_csv(run / "history.csv")]


def assert_same_run(run, other):
    """Bit for bit."""
    for name in ("model/model.safetensors", "predictions.csv"):
        assert (run / name).read_bytes() == (other / name).read_bytes(), name
    assert history_without_times(run) == history_without_times(other)


def relative_error(actual, wanted):
    return np.abs(np.asarray(actual) - wanted).max() / np.abs(wanted).max()


def write_multi_label(folder, count):
    """Two synthetic leaves side by side in each photo, each with any disease or none."""
    rng, lines = np.random.default_rng(0), ["image,label"]
    for number in range(count):
        pair = rng.choice(list(synthetic.DISEASES), 2)
        pixels = np.hstack([synthetic.draw(disease, rng, 48)[0] for disease in pair])
        Image.fromarray(pixels).save(folder / f"{number}.png")
        diseases = dict.fromkeys(disease for disease in pair if disease != "healthy")
        lines.append(f"{number}.png,{';'.join(diseases) or NO_LABELS}")
    (folder / "labels.csv").write_text("\n".join(lines))
    return folder


def sheet(files):
    """Six pictures of one size, in two rows."""
    tiles = [np.asarray(Image.open(file).convert("RGB")) for file in files]
    return Image.fromarray(np.vstack([np.hstack(tiles[:3]), np.hstack(tiles[3:])]))
