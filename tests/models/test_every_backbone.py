"""What every kind of backbone must support. The list comes from the registry."""

import functools

import jax
import numpy as np
import optax
import pytest
from flax.traverse_util import flatten_dict

from cdnet import config
from cdnet.inference.forward import forward
from cdnet.model_folder import Model
from cdnet.models import backbones
from cdnet.models.backbones import BACKBONES, FAMILIES
from cdnet.models.layers import EVIDENCE
from cdnet.models.numerics import Numerics
from cdnet.runtime.errors import UserError
from tests.helpers import labelled, leaf, make_step, relative_error

IN_FAMILIES = {spec.stages for table in FAMILIES.values() for spec in table.values()}
KINDS = [
    *(f"timm/{next(iter(table))}" for table in FAMILIES.values()),
    "seresnet50",
    *(
        name
        for name, spec in BACKBONES.items()
        if spec.stages not in IN_FAMILIES and name not in ("dinov2_base", "dinov2_large")
    ),
]
# Each program runs once, on two small photos, so compiling it is all that takes time.
jit = functools.partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


def smallest_run(name):
    """The network and the step, at the first of a few image sizes that the backbone accepts."""
    for size in (64, 128, 224):
        settings = {"model.backbone": name, "model.head": "linear", "data.image_size": size}
        try:
            settings = config.resolve(settings | {"train.precision": "float32"})
        except UserError:
            continue
        return make_step(settings, 3, optax.constant_schedule(0.1))
    pytest.fail("The backbone refuses every size.")


@pytest.mark.parametrize("name", KINDS)
def test_stages_give_bfloat16_maps_and_own_each_variable_once(name):
    spec, size = backbones.named(name), smallest_run(name)[0].architecture.image_size
    backbone = spec.module(Numerics("bfloat16", "gpu"))
    run = functools.partial(backbone.init_with_output, train=True, deepest=32)
    maps, variables = jax.eval_shape(run, jax.random.key(0), np.zeros((2, size, size, 3), "f"))
    assert list(maps) == spec.strides
    for stride, features in maps.items():
        assert features.dtype == "bfloat16"
        assert size // stride - 2 <= features.shape[1] <= size // stride  # Some crop their edges.
    assert {leaf.dtype.name for leaf in jax.tree.leaves(variables)} == {"float32"}
    for module in variables["params"]:
        assert sum(stage.owns(module) for stage in spec.stages) == 1, module


@pytest.mark.slow
@pytest.mark.parametrize("name", KINDS)
def test_it_trains_freezes_explains_and_exports(name):
    export = pytest.importorskip("cdnet.workflows.onnx_graph", exc_type=ImportError)
    (network, step), rng = smallest_run(name), np.random.default_rng(0)
    task, size = step.objective.task, network.architecture.image_size
    pixels = np.stack([leaf(seed, size) for seed in range(2)])
    # Some networks start with their blocks scaled to nothing, which would hide those blocks.
    variables = jax.tree.map(
        lambda leaf: leaf + rng.uniform(0, 0.1, leaf.shape).astype(np.float32) * (leaf.ndim == 1),
        network.new_variables(0),
    )

    state, _ = jit(step.__call__)(step.first_state({}, variables), labelled(pixels, np.arange(2)))
    before, after = flatten_dict(variables), flatten_dict(jax.device_get(state.trainable))
    for path in before:
        assert np.isfinite(after[path]).all(), path
        if path[-1] in ("kernel", "mean"):
            assert not np.array_equal(before[path], after[path]), path

    cut = network.clone(cut=len(network.architecture.backbone.stages) - 2)

    @jit
    def explained_and_cut(variables, pixels):
        frozen, trainable = cut.split(variables)
        features = cut.reduce_for_cache(cut.features(frozen, cut.normalise(pixels)))
        whole = forward(network, task, variables, pixels, explain=True)
        return whole, forward(cut, task, trainable, features).logits

    whole, from_features = jax.device_get(explained_and_cut(variables, pixels))
    assert relative_error(from_features, whole.logits) < 1e-5
    heat = whole.evidence[EVIDENCE]
    assert heat.shape[:2] == (2, 1) and (np.ptp(heat, axis=(2, 3)) > 0).all()

    # Random weights give logits of any size. A saturated softmax would hide every difference.
    temperature = float(np.abs(whole.logits).max()) / 2
    model = Model(network.architecture, type(task)(list("abc"), temperature), variables)
    session = export.session(export.convert(export.Exported(model)))
    (found,) = session.run(["probabilities"], {"pixels": pixels})
    np.testing.assert_allclose(found, jax.nn.softmax(whole.logits / temperature), atol=1e-4)
