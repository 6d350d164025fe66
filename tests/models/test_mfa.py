import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from cdnet.models.heads.mfa import MFAHead, block_interpolation
from cdnet.models.numerics import Numerics
from tests.helpers import make_network, relative_error


def dense(p, x):
    return x @ p["kernel"] + p["bias"]


def literal_fsa(p, x):
    phi, theta, gamma = (dense(p[name], x) for name in ("phi", "theta", "gamma"))  # (1)
    s = phi @ theta.swapaxes(-1, -2) / np.sqrt(256)  # (2)
    o = jax.nn.softmax(s, axis=-1) @ gamma  # (3), (4)
    return dense(p["output"], jnp.concatenate([o, x], -1))  # (5)


def literal_ssr(p, blocks):
    w_f, w_i, w_c, w_o = jnp.split(jnp.concatenate([p["recurrent"], p["input"]["kernel"]]), 4, -1)
    a_f, a_i, a_c, a_o = jnp.split(p["input"]["bias"], 4)
    h = c = jnp.zeros((len(blocks), 256))
    states = []
    for r in range(16):
        joined = jnp.concatenate([h, blocks[:, r]], -1)
        f = jax.nn.sigmoid(joined @ w_f + a_f)  # (6)
        i = jax.nn.sigmoid(joined @ w_i + a_i)  # (7)
        candidate = jnp.tanh(joined @ w_c + a_c)  # (8)
        c = f * c + i * candidate  # (9)
        o = jax.nn.sigmoid(joined @ w_o + a_o)  # (10)
        h = o * jnp.tanh(c)  # (11)
        states.append(h)
    return jnp.concatenate(states, -1)


def literal_head(p, maps, p_fsa, b_fsa, ssr):
    if not (p_fsa or b_fsa or ssr):
        return maps.mean((1, 2))
    shape = (len(maps), 28, 28, 512)
    x = jax.image.resize(dense(p["reduce"], maps), shape, "bilinear", antialias=True)
    corners = itertools.product(range(0, 28, 7), repeat=2)
    pixels = jnp.stack([x[:, y : y + 7, z : z + 7].reshape(-1, 49, 512) for y, z in corners], 1)
    blocks = (literal_fsa(p["attention"], pixels) if p_fsa else pixels).mean(2)
    blocks = literal_fsa(p["attention"], blocks) if b_fsa else blocks
    return literal_ssr(p["ssr"], blocks) if ssr else blocks.mean(1)


def test_every_patch_of_a_large_map_counts():
    def ignored(**options):
        return (block_interpolation(73, 73, **options).sum((0, 1)) == 0).mean()

    assert (ignored(), ignored(antialias=False)) == (0, pytest.approx(0.41, abs=0.01))


@pytest.mark.parametrize(
    "switches, grid",
    [
        *((switches, (7, 7)) for switches in itertools.product([False, True], repeat=3)),
        *(((True, True, False), grid) for grid in [(1, 1), (3, 8), (30, 2), (73, 40)]),
    ],
)
def test_folded_head_equals_the_papers_equations(switches, grid):
    rng, head = np.random.default_rng(0), MFAHead(Numerics(), *switches)
    maps = rng.normal(0, 2, (2, *grid, 24)).astype(np.float32)
    features, shapes = jax.eval_shape(
        lambda: head.init_with_output(jax.random.key(0), None, [maps], train=False)
    )
    params = jax.tree.map(
        lambda leaf: rng.normal(0, leaf.shape[0] ** -0.5, leaf.shape).astype(np.float32),
        shapes.get("params", {}),
    )
    classifier = rng.normal(0, 0.1, (features.shape[-1], 5))

    def logits_and_gradients(function):
        def loss(params, maps):
            logits = function(params, maps) @ classifier
            return -jax.nn.log_softmax(logits)[:, 0].mean(), logits

        return jax.jit(jax.grad(loss, (0, 1), has_aux=True))(params, maps)

    gradients, logits = logits_and_gradients(
        lambda p, x: head.apply({"params": p}, None, [x], train=False)
    )
    wanted_gradients, wanted = logits_and_gradients(lambda p, x: literal_head(p, x, *switches))
    assert relative_error(logits, wanted) < 2e-5
    for actual, wanted in zip(*map(jax.tree.leaves, (gradients, wanted_gradients)), strict=True):
        np.testing.assert_allclose(actual, wanted, atol=1e-4 * np.abs(wanted).max() + 1e-6)


@pytest.mark.parametrize("classes, count", [(59, 9_641_595), (12, 9_449_036), (27, 9_510_491)])
def test_parameter_counts_of_table_7(classes, count):
    network = make_network(classes)
    assert sum(leaf.size for leaf in jax.tree.leaves(network.shapes())) == count


@pytest.mark.parametrize("p_fsa, b_fsa", [(True, False), (False, True), (True, True)])
def test_a_new_attention_passes_its_input_on(p_fsa, b_fsa):
    maps = np.random.default_rng(0).normal(0, 2, (2, 7, 7, 24)).astype(np.float32)
    new = make_network(2, size=32, backbone="small_cnn").new_variables(0)["params"]["head"]
    reduce = {"kernel": np.eye(24, 512, dtype=np.float32), "bias": np.zeros(512, np.float32)}
    params = {"reduce": reduce, "attention": new["attention"]}
    head = MFAHead(Numerics(), p_fsa, b_fsa, ssr=False)
    features = jax.jit(lambda p: head.apply({"params": p}, None, [maps], train=False))(params)
    np.testing.assert_allclose(features, dense(reduce, maps).mean((1, 2)), atol=1e-5)
