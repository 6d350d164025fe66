"""Convert a model to one ONNX graph, from pixels to probabilities, and check it against JAX."""

import contextlib
import functools
import io
import json

import jax
import jax.numpy as jnp
import jax2onnx
import numpy as np
import onnx
import onnxruntime

from cdnet import model_folder
from cdnet.data import synthetic
from cdnet.inference.forward import forward
from cdnet.model_folder import Model
from cdnet.models.network import Variables
from cdnet.models.numerics import Numerics
from cdnet.runtime.errors import UserError

OPSET = 21
TOLERANCE = 1e-4


def outputs(model: Model, variables: Variables, pixels: jax.Array) -> dict[str, jax.Array]:
    """Returns the graph's outputs, computed in float32 with XLA's own layers on any device."""
    result = forward(model.network.clone(numerics=Numerics()), model.task, variables, pixels)
    named = model.task.export_outputs(result)
    if model.familiarity:
        similarities = result.embedding @ jnp.array(model.familiarity.embeddings.T)
        named["distance"] = 1 - similarities.max(-1)
        if novelty := model.novelty:  # On the same scale, one comparison decides for both.
            scale = model.familiarity.radius / novelty.limit
            named["distance"] = jnp.maximum(named["distance"], scale * novelty(result.features))
    return named


def convert(model: Model) -> bytes:
    """Returns the contents of the model's ONNX file."""
    size = model.architecture.image_size
    pixels = jax.ShapeDtypeStruct(("batch", size, size, 3), np.uint8)
    run = functools.partial(outputs, model, model.variables)
    names = list(jax.eval_shape(run, _trial_photos(model)))
    with contextlib.redirect_stdout(io.StringIO()):  # Some versions print as they go.
        graph = jax2onnx.to_onnx(
            lambda pixels: tuple(map(run(pixels).get, names)),
            [pixels],
            model_name="cdnet",
            opset=OPSET,
            input_names=["pixels"],
            output_names=names,
        )
    onnx.helper.set_model_props(graph, {"cdnet": json.dumps(model_folder.describe(model))})
    return graph.SerializeToString()


def check(model: Model, graph: bytes) -> float:
    """Returns the largest difference between onnxruntime and JAX, and refuses a large one."""
    session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
    pixels = _trial_photos(model)
    with jax.default_matmul_precision("highest"):
        wanted = jax.jit(functools.partial(outputs, model))(model.variables, pixels)
    difference = np.max(
        [
            np.abs(found - wanted[name][:count]).max()
            for count in (len(pixels), 1)
            for name, found in zip(
                wanted, session.run(list(wanted), {"pixels": pixels[:count]}), strict=True
            )
        ]
    )
    if not difference <= TOLERANCE:
        raise UserError(
            f"The ONNX model differs from cdnet's by {difference:.1e}, more than {TOLERANCE:.0e}, "
            "so it was not written. Try the tested versions, in cdnet's constraints.txt."
        )
    return float(difference)


def _trial_photos(model: Model) -> np.ndarray:
    rng = np.random.default_rng(0)
    diseases = list(synthetic.DISEASES)[1:]
    return np.stack(
        [synthetic.draw(name, rng, model.architecture.image_size)[0] for name in diseases]
    )
