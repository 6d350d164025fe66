import math

import jax
import numpy as np
import optax
import pytest
from flax.traverse_util import flatten_dict
from sklearn.metrics import log_loss
from sklearn.utils.class_weight import compute_sample_weight

from cdnet import config
from cdnet.data.listing import Photo
from cdnet.training.optimizer import make_optimizer, make_schedule
from cdnet.training.step import Step
from tests.helpers import SMALL, labelled, make_network, make_step


class LeastSquares:
    metrics = ("loss",)

    def prepare(self, batch, key):
        return batch

    def loss(self, variables, inputs, key):
        return {"loss": (inputs[0] @ variables["params"]["kernel"] - inputs[1])[:, 0] ** 2}, {}


@pytest.mark.parametrize("parts", [1, 4])
def test_the_papers_sgd_in_any_number_of_parts(parts):
    rng = np.random.default_rng(0)
    x, y, w = (rng.normal(size=shape).astype(np.float32) for shape in [(8, 3), (8, 1), (3, 1)])
    train = config.resolve({"train.learning_rate": 0.05, "train.weight_decay": 0.1}).train
    step = Step(LeastSquares(), make_optimizer(train, make_schedule(train, 1)), 0, parts)
    state, velocity, losses = step.first_state({}, {"params": {"kernel": w}}), 0, []
    for _ in range(3):
        state, loss = jax.jit(step.__call__)(state, (x, y))
        losses.append(np.mean((x @ w - y) ** 2))
        velocity = 0.99 * velocity + 2 * x.T @ (x @ w - y) / 8 + 0.1 * w
        w = w - 0.05 * velocity
        assert loss == pytest.approx(losses[-1], rel=1e-5)
    np.testing.assert_allclose(state.trainable["params"]["kernel"], w, rtol=1e-5)
    assert state.averages["loss"].compute() == pytest.approx(np.mean(losses), rel=1e-5)


def test_warm_up_and_cosine_decay():
    settings = {"schedule": "cosine", "warmup_epochs": 1, "epochs": 3, "learning_rate": 1}
    schedule = make_schedule(
        config.resolve({f"train.{k}": v for k, v in settings.items()}).train, 4
    )
    wanted = [0.2, 0.4, 0.6, 0.8] + [(1 + math.cos(math.pi * step / 8)) / 2 for step in range(8)]
    np.testing.assert_allclose([schedule(step) for step in range(12)], wanted, atol=1e-6)


@pytest.mark.parametrize("rule", ["adamw", "sgd"])
def test_only_kernels_decay(rule):
    train = config.resolve({"train.optimizer": rule, "train.weight_decay": 0.5}).train
    shapes = make_network(3, backbone="dinov2_small").shapes()["params"]
    params = jax.tree.map(lambda leaf: np.ones((1,) * leaf.ndim), shapes)
    optimizer = make_optimizer(train, lambda _: 0.1)
    updates, _ = optimizer.update(
        jax.tree.map(np.zeros_like, params), optimizer.init(params), params
    )
    moved = {path[-1]: round(value.item(), 6) for path, value in flatten_dict(updates).items()}
    still = dict.fromkeys(("bias", "scale", "lambda1", "cls_token", "position_embeddings"), 0)
    assert moved == still | {"kernel": -0.05, "recurrent": -0.05}


@pytest.mark.parametrize("backbone_rate", [1.0, 0.5])
def test_muon_evens_out_the_backbones_matrices_and_leaves_the_rest_to_adam(backbone_rate):
    settings = {"optimizer": "muon", "momentum": 0.9, "backbone_rate": backbone_rate}
    train = config.resolve({f"train.{key}": value for key, value in settings.items()}).train
    rng = np.random.default_rng(0)
    left, right = (np.linalg.qr(rng.normal(size=(rows, 8)))[0] for rows in (36, 8))
    matrix = left * np.geomspace(1, 0.05, 8) @ right.T
    gradient = {
        "backbone": {
            "conv": {"kernel": matrix.reshape(3, 3, 4, 8), "bias": rng.normal(size=8)},
            "depthwise": {"kernel": rng.normal(size=(3, 3, 1, 8))},
        },
        "classifier": {"kernel": rng.normal(size=(8, 3))},
    }
    optimizer = make_optimizer(train, lambda _: 1.0)
    updates = flatten_dict(optimizer.update(gradient, optimizer.init(gradient), gradient)[0])
    found = updates.pop(("backbone", "conv", "kernel")).reshape(36, 8) / backbone_rate
    # The singular vectors stay, and the singular values come close to one value.
    values = left.T @ -found @ right / (0.2 * 36**0.5)
    np.testing.assert_allclose(values, np.eye(8), atol=0.35)
    for path, update in updates.items():  # Adam's first step follows only the gradient's sign.
        size = -update * np.sign(flatten_dict(gradient)[path])
        assert size.min() > 0 and np.ptp(size) < 1e-3, path


def test_rmsprop_follows_keras():
    settings = {"train.optimizer": "rmsprop", "train.momentum": 0.9}
    optimizer = make_optimizer(config.resolve(settings).train, lambda _: 0.1)
    state, square, velocity = optimizer.init(np.ones(3)), 0, 0
    for gradient in np.random.default_rng(0).normal(size=(4, 3)):
        update, state = optimizer.update(gradient, state, np.ones(3))
        square = 0.9 * square + 0.1 * gradient**2
        velocity = 0.9 * velocity + 0.1 * gradient / np.sqrt(square + 1e-7)
        np.testing.assert_allclose(update, -velocity, rtol=1e-5)


def test_the_backbones_own_rate():
    train = config.resolve({"train.backbone_rate": 0.25}).train
    optimizer = make_optimizer(train, lambda _: 1.0)
    params = {"backbone": np.ones(1), "head": np.ones(1)}
    updates, _ = optimizer.update(params, optimizer.init(params), params)
    assert (updates["backbone"].item(), updates["head"].item()) == (-0.25, -1)


@pytest.mark.parametrize(
    "random",
    [{}, {"model.dropout": 0.5}, {"augment.rotation": 20}],
    ids=["none", "dropout", "augmentation"],
)
def test_randomness_is_new_at_each_step(random):
    still = {"augment.crop": 1, "augment.zoom": 0, "augment.rotation": 0, "augment.flip": False}
    settings = config.resolve(SMALL | still | {"model.dropout": 0} | random)
    network, step = make_step(settings, 3, optax.constant_schedule(0.0))
    batch = labelled(
        np.random.default_rng(0).integers(0, 256, (4, 32, 32, 3), np.uint8), np.arange(4) % 3
    )
    run = jax.jit(step.__call__)
    state, first = run(step.first_state({}, network.new_variables(0)), batch)
    assert bool(run(state, batch)[1] != first) == bool(random)


def test_class_weights_match_scikit_learn():
    labels = np.array([0, 0, 0, 0, 0, 1, 1, 2])
    settings = config.resolve(SMALL | {"train.class_balance": 1, "model.dropout": 0})
    network, step = make_step(settings, 3, optax.constant_schedule(0.0))
    variables, images = (
        network.new_variables(0),
        np.random.default_rng(0).normal(size=(8, 32, 32, 3)),
    )
    photos = [Photo("", str(label)) for label in labels]
    batch = {"inputs": images, **step.objective.task.targets(None, photos, settings)}
    values, _ = jax.jit(step.objective.loss)(variables, batch, jax.random.key(0))
    outputs, _ = network.apply(variables, images, train=True, mutable=["batch_stats"])
    wanted = log_loss(
        labels,
        jax.nn.softmax(outputs.logits),
        sample_weight=compute_sample_weight("balanced", labels),
    )
    assert float(values["loss"].mean()) == pytest.approx(wanted, rel=1e-4)
