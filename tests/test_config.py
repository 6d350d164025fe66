from pathlib import Path

import jax
import numpy as np
import optax
import pytest

from cdnet import config
from cdnet.models.heads import HEADS, named_in
from cdnet.runtime.errors import UserError
from tests.helpers import labelled, make_step


@pytest.mark.parametrize("name", config.shipped())
def test_every_shipped_config_traces(name):
    settings = config.load(name, {})
    network, step = make_step(settings, 5, optax.constant_schedule(0.1))
    size, count = settings.data.image_size, settings.train.batch_size
    inputs = np.zeros((count, size, size, 3), np.uint8)
    frozen, trainable = network.split(network.shapes())
    if settings.train.freeze_backbone:
        frozen, inputs = {}, jax.eval_shape(network.features, frozen, inputs)
    batch = labelled(inputs, np.zeros(count, np.int32)) | {"mask": inputs}
    batch |= {"labels": np.zeros((count, 5), bool), "weights": np.ones((count, 5), np.float32)}
    state = jax.eval_shape(step.first_state, frozen, trainable)
    after, loss = jax.eval_shape(step, state, batch)
    assert loss.shape == ()
    assert jax.tree.map(np.shape, after) == jax.tree.map(np.shape, state)


@pytest.mark.parametrize("name", ["pdr2018", "fgvc8", "plantdoc"])
def test_the_papers_recipe(name):
    settings = config.load(name, {})
    train = settings.train
    assert (train.optimizer, train.learning_rate, train.momentum) == ("sgd", 1e-4, 0.99)
    assert (settings.data.image_size, train.batch_size, train.epochs) == (224, 32, 100)
    assert (settings.data.val_fraction, train.keep) == (0, "last")


def test_the_second_papers_recipe():
    settings = config.load("plantvillage", {})
    train, data = settings.train, settings.data
    assert (train.optimizer, train.learning_rate, train.momentum) == ("rmsprop", 1e-4, 0.9)
    assert (data.image_size, train.batch_size, train.epochs) == (256, 128, 140)
    assert (len(data.include), data.test_fraction, data.val_fraction) == (14, 0.1, 40 / 90)


@pytest.mark.parametrize(
    "key, text, value",
    [
        ("model.ssr", "false", False),
        ("train.learning_rate", "1", 1.0),
        ("data.path", "007", "007"),
        ("data.exclude", "Pepper,_bell", ("Pepper,_bell",)),
        ("data.include", "['a', 3]", ("a", "3")),
    ],
)
def test_text_takes_the_keys_type(key, text, value):
    assert config.flatten(config.resolve({key: text}))[key] == value


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"train.epoch": "3"}, "Did you mean 'train.epochs'"),
        ({"batch_size": "3"}, "Did you mean 'train.batch_size'"),
        ({"train.epochs": "2.5"}, "a whole number"),
        ({"train.epochs": "0"}, "at least 1"),
        ({"train.learning_rate": "nan"}, "above 0"),
        ({"model.ssr": "no way"}, "True or False"),
        ({"train.optimizer": "adam"}, "sgd or adamw"),
        ({"model.weights": "x", "model.pretrained": False}, "would not be used"),
        ({"train.views": 2}, "would not be used"),
        ({"train.freeze_backbone": True, "train.tuned_blocks": 5}, "at most 4 for densenet121"),
        ({"train.accumulate": 5}, "multiple"),
        ({"model.variant": "cbam"}, "needs model.head=channel_spatial"),
        ({"model.head": "vit"}, "Choose from: linear, attention, mfa, channel_spatial, lesions"),
        ({"model.head": "channel_spatial", "model.variant": "se"}, "Choose from: paper, plain"),
        ({"model.head": "lesions", "model.ssr": False}, "needs model.head=mfa\\."),
        (
            {"model.head": "lesions", "train.freeze_backbone": True},
            "only ViT and DINOv2 can be frozen",
        ),
        (
            {"model.head": "lesions", "data.grades": "a"},
            "model.head=linear or attention or mfa or channel_spatial",
        ),
        ({"model.head": "channel_spatial", "train.backbone_rate": 0.5}, "mfa or lesions"),
        ({"model.head": "lesions", "model.backbone": "timm/convnext_atto"}, "strides"),
        ({"train.optimizer": "muon", "train.freeze_backbone": True}, "Muon updates only the"),
        ({"data.mask_colours": "red"}, "needs model.head=channel_spatial or lesions"),
        ({"severity.mild": 1}, "needs model.head=lesions"),
        ({"model.head": "lesions", "data.image_size": 100}, "multiple of 16"),
        ({"model.head": "lesions", "severity.mild": 20}, "must rise"),
    ],
)
def test_mistakes_are_named(settings, message):
    with pytest.raises(UserError, match=message):
        config.resolve(settings)


def test_a_misspelt_key_in_a_file(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from cdnet.config import defaults\n"
        "def get_config():\n    config = defaults()\n    config.train.epoch = 3\n    return config"
    )
    with pytest.raises(UserError, match='Did you mean "epochs"'):
        config.load(str(tmp_path / "mine.py"), {})


def test_the_manual_lists_every_key():
    page = (Path(__file__).parents[1] / "docs" / "configuration.md").read_text(encoding="utf-8")
    for name, key in config.all_keys().items():
        heads = config.heads_using(name)
        allowed = [key.rule.wording] if key.rule else []
        allowed += [f"with the head {' or '.join(heads)}"] * (heads != list(HEADS))
        assert f"| `{name}` | `{key.default!r}` | {key.meaning} | {'; '.join(allowed)} |" in page


def test_a_modules_switch_adds_that_module_to_a_linear_head():
    def head(**model):
        settings = config.load("custom", {f"model.{key}": value for key, value in model.items()})
        name, options = named_in(settings.model)
        return name, [module for module in options if options[module]]

    assert head() == head(ssr=False) == ("linear", [])
    assert head(ssr=True) == ("mfa", ["ssr"])
    assert head(head="mfa") == ("mfa", ["p_fsa", "b_fsa", "ssr"])
    derived = config.load("custom", {})
    derived.model.ssr = True
    with pytest.raises(UserError, match=r"need model.head=mfa"):
        config.load(derived, {})
