import jax
import numpy as np
import pytest
from scipy.special import softmax

from cdnet.models.heads.attention import QUERIES, AttentionHead
from cdnet.models.numerics import Numerics
from tests.helpers import make_network


def feature_map(has_class_token):
    rng = np.random.default_rng(0)
    cells, token = rng.normal(size=(2, 3, 4, 6)), rng.normal(size=(2, 6 * has_class_token))
    whole = np.concatenate([cells, np.tile(token[:, None, None], (1, 3, 4, 1))], -1)
    return cells, token, whole.astype(np.float32)


@pytest.mark.parametrize("has_class_token", [False, True])
def test_each_query_takes_its_weighted_mean(has_class_token):
    cells, token, whole = feature_map(has_class_token)
    queries = np.random.default_rng(1).normal(size=(6, QUERIES))
    head, variables = AttentionHead(Numerics(), has_class_token), {"queries": {"kernel": queries}}
    found = head.apply({"params": variables}, None, [whole], train=False)
    for photo in range(2):
        flat = cells[photo].reshape(12, 6)
        means = [softmax(flat @ query) @ flat / QUERIES**0.5 for query in queries.T]
        np.testing.assert_allclose(found[photo], np.concatenate([token[photo], *means]), atol=1e-5)


@pytest.mark.parametrize("has_class_token", [False, True])
def test_the_cache_keeps_the_map_to_half_precision(has_class_token):
    *_, whole = feature_map(has_class_token)
    head = AttentionHead(Numerics(), has_class_token)
    cached = head.reduce_for_cache(whole)
    assert cached.nbytes == 2 * 2 * (3 + has_class_token) * 4 * 6
    np.testing.assert_allclose(head.restore_from_cache(cached), whole, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize(
    "backbone, width", [("dinov2_small", 384), ("timm/vit_tiny_patch16_224", 192)]
)
def test_a_transformers_class_token_is_passed_on_once(backbone, width):
    shapes = make_network(3, backbone=backbone, head="attention").shapes()["params"]
    assert jax.tree.map(np.shape, shapes["head"]) == {"queries": {"kernel": (width, QUERIES)}}
    assert shapes["classifier"]["kernel"].shape == ((1 + QUERIES) * width, 3)
