"""cdnet's side of each case. Jobs go through the command line's own entry point."""

import atexit
import contextlib
import csv
import functools
import json
import logging
import sys
import tempfile
import time
from pathlib import Path

from protocol import answer, median_seconds

CLASSES = 59
TUNING = contextlib.ExitStack()  # It keeps the allocator tuned until the process ends.
atexit.register(TUNING.close)


def start(settings):
    from cdnet import config
    from cdnet.runtime import process
    from cdnet.runtime.devices import Devices

    TUNING.enter_context(process.tuned())
    return config.resolve(settings), Devices()


def random_batch(config, task):
    """Returns random pixels, with random targets of the kinds that the task needs."""
    import numpy as np

    rng, count, size = np.random.default_rng(0), config.train.batch_size, config.data.image_size
    pixels = rng.integers(0, 256, (count, size, size, 3), np.uint8)
    labels, ones = rng.integers(0, CLASSES, count, np.int32), np.ones((count, CLASSES), np.float32)
    targets = {
        "classification": {"label": labels, "weight": ones[:, 0]},
        "multi_label": {"labels": np.eye(CLASSES, dtype=bool)[labels], "weights": ones},
        "segmentation": {"mask": 255 * np.eye(3, dtype=np.uint8)[pixels[..., 0] % 3]},
    }
    return {"inputs": pixels, **targets[task.name]}


def build(config, numerics=None):
    from cdnet import tasks
    from cdnet.training.optimizer import make_schedule
    from cdnet.workflows import fit

    kind, names = tasks.choose(config), list(map(str, range(CLASSES)))
    task = kind(names[:3], []) if kind.name == "segmentation" else kind(names)
    network = fit.make_network(config, task, numerics=numerics)
    return network, fit.make_step(config, network, task, make_schedule(config.train, 1000))


def on_devices(config, step, devices):
    batch = random_batch(config, step.objective.task)
    return {name: devices.shard(column) for name, column in batch.items()}


def step_case(settings):
    config, devices = start(settings)
    network, step = build(config)
    batch = on_devices(config, step, devices)
    state = devices.replicate(step.first_state(*network.split(network.new_variables(0))))
    state = state.packed() if devices.packs_state else state
    compiled = step.compile(state, batch, devices)

    def call():
        nonlocal state
        state, _ = compiled(state, batch)

    return {"step_seconds": median_seconds(call, lambda: state.step.block_until_ready())}


def score_case(settings):
    from cdnet.inference import forward

    config, devices = start(settings)
    network, step = build(config)
    pixels = on_devices(config, step, devices)["inputs"]
    program = forward.batched(network, step.objective.task, devices).jitted
    variables, output = devices.replicate(network.for_inference(network.new_variables(0))), None

    def call():
        nonlocal output
        output = program(variables, pixels, ()).logits

    return {"step_seconds": median_seconds(call, lambda: output.block_until_ready())}


def input_case(settings):
    import jax

    from cdnet.data import dataset
    from cdnet.data.augment import Augmentation
    from cdnet.workflows import fit, prepare

    config, devices = start(settings)
    began, (task_class, data) = time.perf_counter(), prepare.load_data(config)
    data = dataset.split(data, config.data)
    task, examples = task_class.create(data, config), fit.Examples(data.split("train"))
    batches = fit.make_batches(config, task, data, examples, data.cache, devices)
    augment, key = jax.jit(Augmentation.from_config(config.augment).__call__), jax.random.key(0)
    steps = config.train.epochs * (len(data.split("train")) // config.train.batch_size)
    for batch in batches(range(steps)):
        images = augment(batch["inputs"], key)
    images.block_until_ready()
    return {"seconds": time.perf_counter() - began}


def job_case(settings):
    from cdnet.main import main

    times = []

    def note_first_step(record):
        if record.getMessage().startswith("Step 1 of"):
            times.append(record.created)
        return True

    logging.getLogger("cdnet").addFilter(note_first_step)
    with tempfile.TemporaryDirectory() as folder:
        settings = settings | {"train.log_every": 10**9}  # One row an epoch.
        overrides = [f"--config.{key}={value}" for key, value in settings.items()]
        if code := main(["train", "--config=pdr2018", f"--workdir={folder}", *overrides]):
            sys.exit(code)
        with Path(folder, "history.csv").open() as file:
            rates = [float(row["photos_per_second"]) for row in csv.DictReader(file)]
        accuracy = json.loads(Path(folder, "metrics.json").read_text())["test"]["accuracy"]
    return {"first_step_at": times[0], "steady_rate": rates[-1], "accuracy": accuracy}


def save_case(settings):
    import jax
    import numpy as np

    from cdnet import model_folder
    from cdnet.inference.familiarity import Familiarity
    from cdnet.runtime import paths

    folder = paths.as_path(settings.pop("folder"))
    config, _ = start(settings)
    network, step = build(config)
    variables = network.new_variables(0)
    run = functools.partial(network.apply, train=False)
    width = jax.eval_shape(run, variables, np.zeros((1, 32, 32, 3))).maps[-1].shape[-1]
    familiarity = Familiarity(np.ones((1000, width), np.float32), 0.5)
    model = model_folder.Model(network.architecture, step.objective.task, variables, familiarity)
    model_folder.save(model, folder / "model")
    return {}


def export_case(settings):
    import cdnet

    cdnet.export(settings["folder"], settings["folder"] + "/export")
    return {}


def predict_case(settings):
    from cdnet.main import main

    folder = settings["folder"]
    flags = [f"--out={folder}/ours.csv", f"--precision={settings['train.precision']}"]
    if code := main(["predict", folder, settings["data.path"], *flags]):
        sys.exit(code)
    return {}


def limit_case(settings):
    """The device's matrix rate, and a photo's operations in the plain form of the network."""
    import jax
    import jax.numpy as jnp

    from cdnet.models.numerics import Numerics
    from cdnet.runtime import precision

    config, _ = start(settings)
    network, _ = build(config)
    side = 2048 if jax.default_backend() == "cpu" else 8192
    matrix = output = jax.random.normal(jax.random.key(0), (side, side), network.numerics.precision)
    product = jax.jit(lambda x, y: jnp.matmul(x, y, preferred_element_type=network.numerics.dtype))

    def call():
        nonlocal output
        output = product(matrix, matrix)

    seconds = median_seconds(call, lambda: output.block_until_ready())
    plain, size = network.clone(numerics=Numerics()), config.data.image_size
    forward = jax.jit(lambda variables, images: plain.apply(variables, images, train=False)[0])
    with jax.default_device(jax.devices("cpu")[0]):  # A GPU cannot count without compiling.
        costs = forward.lower(plain.shapes(), jnp.zeros((1, size, size, 3))).cost_analysis()
    return {
        "device": f"{jax.device_count()} × {jax.devices()[0].device_kind}, jax {jax.__version__}",
        "has_bfloat16": precision.choose("auto", bfloat16_on_cpus=True) == "bfloat16",
        "accelerator": jax.default_backend() != "cpu",
        "operations_per_second": 2 * side**3 / seconds,
        "forward_operations": costs["flops"],
    }


def device_peak_bytes():
    import jax

    return (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use")


if __name__ == "__main__":
    cases = {"step": step_case, "score": score_case, "input": input_case, "job": job_case}
    cases |= {
        "save": save_case,
        "export": export_case,
        "predict": predict_case,
        "limit": limit_case,
    }
    answer(cases, device_peak_bytes)
