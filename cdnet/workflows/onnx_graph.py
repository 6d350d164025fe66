"""Convert a model to one ONNX graph, from pixels to probabilities, and check it against JAX."""

import contextlib
import dataclasses
import io
import json
import math
import statistics
import tempfile
import timeit
from collections.abc import Sequence
from pathlib import Path

import jax
import jax.numpy as jnp
import jax2onnx
import numpy as np
import onnx
import onnxruntime
from flax.traverse_util import flatten_dict

from cdnet import model_folder
from cdnet.data import synthetic
from cdnet.inference.forward import forward
from cdnet.model_folder import Model
from cdnet.models.network import Variables
from cdnet.models.numerics import Numerics
from cdnet.runtime.errors import UserError

OPSET = 21
TOLERANCE = 1e-4
# `finish` removes the outputs whose names start with this.
INTERNAL = "internal/"
SCORES = f"{INTERNAL}scores"  # The familiarity's scores, of which it makes "distance".


@dataclasses.dataclass(frozen=True)
class Exported:
    """The function that a graph computes."""

    model: Model
    # For int8, the familiarity is compact, and the logits are outputs so that they can be scored.
    for_int8: bool = False
    with_class_maps: bool = False

    def __call__(self, variables: Variables, pixels: jax.Array) -> dict[str, jax.Array]:
        """Returns the outputs, computed in float32 with XLA's own layers on any device."""
        model, network = self.model, self.model.network.clone(numerics=Numerics())
        result = forward(network, model.task, variables, pixels, class_maps=self.with_class_maps)
        named = model.task.export_outputs(result)
        if result.class_maps is not None:
            named["class_maps"] = result.class_maps
        if familiarity := model.familiarity:
            scores = (familiarity.compact() if self.for_int8 else familiarity).scores(result)
            named[SCORES] = jnp.stack(scores, -1)
        if self.for_int8:
            raw = {name: getattr(result, name) for name in ("logits", "extra_logits", "attention")}
            named |= {INTERNAL + name: x for name, x in flatten_dict(raw, sep="/").items()}
        return named


def convert(exported: Exported) -> onnx.ModelProto:
    """Returns the graph, with its constants and batch norms folded."""
    model = exported.model
    size = model.architecture.image_size
    pixels = jax.ShapeDtypeStruct(("batch", size, size, 3), np.uint8)
    names = list(jax.eval_shape(exported, model.variables, _trial_photos(model)))
    names.sort(key=lambda name: name == "class_maps")  # The usual outputs keep their places.
    with contextlib.redirect_stdout(io.StringIO()):  # Some versions print as they go.
        graph = jax2onnx.to_onnx(
            lambda pixels: tuple(map(exported(model.variables, pixels).get, names)),
            [pixels],
            model_name="cdnet",
            opset=OPSET,
            input_names=["pixels"],
            output_names=names,
        )
    graph = _folded(graph)
    return _folded(graph) if _name_activations(graph.graph) else graph


def _name_activations(body: onnx.GraphProto) -> bool:
    """Turns a maximum with 0 into Relu, and a minimum with a number into Clip. Returns if any was.

    Runtimes and the quantiser merge only those operators into the convolution before them.
    """
    numbers = {
        tensor.name: onnx.numpy_helper.to_array(tensor).item()
        for tensor in body.initializer
        if math.prod(tensor.dims) == 1 and tensor.data_type == onnx.TensorProto.FLOAT
    }
    is_changed = False
    for node in body.node:
        constants = [name for name in node.input if name in numbers]
        if node.op_type not in ("Max", "Min") or len(node.input) != 2 or len(constants) != 1:
            continue
        (x,), limit = set(node.input) - set(constants), numbers[constants[0]]
        if node.op_type == "Max" and limit == 0:
            node.op_type, node.input[:], is_changed = "Relu", [x], True
        elif node.op_type == "Min":
            scalar = onnx.numpy_helper.from_array(np.float32(limit), f"{node.output[0]}.limit")
            body.initializer.append(scalar)
            node.op_type, node.input[:], is_changed = "Clip", [x, "", scalar.name], True
    return is_changed


def _folded(graph: onnx.ModelProto) -> onnx.ModelProto:
    """Applies ONNX Runtime's basic optimisations, which use only standard operators."""
    with tempfile.TemporaryDirectory() as folder:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = str(file := Path(folder, "folded.onnx"))
        session(graph, options)
        folded = onnx.load(file)
    standard = [each for each in folded.opset_import if not each.domain]
    del folded.opset_import[:]  # It lists all of its own domains, though none is used.
    folded.opset_import.extend(standard)
    return folded


def session(
    graph: onnx.ModelProto, options: onnxruntime.SessionOptions | None = None
) -> onnxruntime.InferenceSession:
    """Returns the graph, ready to run on the CPU."""
    options = options or onnxruntime.SessionOptions()
    options.log_severity_level = 3  # This leaves only errors.
    return onnxruntime.InferenceSession(
        graph.SerializeToString(), options, ["CPUExecutionProvider"]
    )


def check(exported: Exported, graph: onnx.ModelProto) -> float:
    """Returns the largest difference between onnxruntime and JAX, and refuses a large one."""
    ready, pixels = session(graph), _trial_photos(exported.model)
    with jax.default_matmul_precision("highest"):
        wanted = jax.jit(exported.__call__)(exported.model.variables, pixels)
    difference = np.max(
        [
            np.abs(found - wanted[name][:count]).max() / max(np.abs(wanted[name]).max(), 1)
            for count in (len(pixels), 1)
            for name, found in zip(
                wanted, ready.run(list(wanted), {"pixels": pixels[:count]}), strict=True
            )
        ]
    )
    if not difference <= TOLERANCE:
        raise UserError(
            f"The ONNX model differs from cdnet's by {difference:.1e}, more than {TOLERANCE:.0e}, "
            "so it was not written. Try the tested versions, in cdnet's constraints.txt."
        )
    return float(difference)


def finish(graph: onnx.ModelProto, model: Model, corrections: Sequence[float] = ()) -> None:
    """Gives the graph its "distance" and its description, and removes its internal outputs.

    The `corrections` multiply the familiarity's scores.
    """
    body, make_node = graph.graph, onnx.helper.make_node
    public = [output for output in body.output if not output.name.startswith(INTERNAL)]
    if familiarity := model.familiarity:
        # With each score's limit scaled to the radius, one comparison decides for all.
        scales = familiarity.radius / np.array(familiarity.limits) * (list(corrections) or 1)
        as_tensor = onnx.numpy_helper.from_array
        body.initializer.append(as_tensor(scales.astype(np.float32), "score_scales"))
        body.initializer.append(as_tensor(np.array([1], np.int64), "score_axis"))
        body.node.append(make_node("Mul", [SCORES, "score_scales"], ["scaled_scores"]))
        body.node.append(
            make_node("ReduceMax", ["scaled_scores", "score_axis"], ["distance"], keepdims=0)
        )
        public.insert(
            0, onnx.helper.make_tensor_value_info("distance", onnx.TensorProto.FLOAT, ["batch"])
        )
    del body.output[:]
    body.output.extend(public)
    onnx.helper.set_model_props(graph, {"cdnet": json.dumps(model_folder.describe(model))})


def seconds_a_photo(graph: onnx.ModelProto, model: Model) -> float:
    """Returns the median time that the graph takes for one photo, on one core."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    ready, inputs = session(graph, options), {"pixels": _trial_photos(model)[:1]}
    return statistics.median(timeit.repeat(lambda: ready.run(None, inputs), number=1, repeat=5))


def _trial_photos(model: Model) -> np.ndarray:
    """Returns three synthetic leaves at the model's size."""
    rng = np.random.default_rng(0)
    diseases = list(synthetic.DISEASES)[1:]
    return np.stack(
        [synthetic.draw(name, rng, model.architecture.image_size)[0] for name in diseases]
    )
