"""Quantise a graph to 8 bits, and measure what that costs on the val photos of the model's run."""

import dataclasses
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import onnx
from flax.traverse_util import unflatten_dict
from onnxruntime import quantization

from cdnet.data.dataset import Dataset
from cdnet.data.listing import Photo
from cdnet.inference import familiarity
from cdnet.inference.forward import Result
from cdnet.inference.runner import Runner
from cdnet.model_folder import Model
from cdnet.runtime.console import Progress, log
from cdnet.runtime.devices import Devices
from cdnet.workflows import onnx_graph, scoring

CALIBRATION_PHOTOS = 128
TRAINING_PHOTOS_SCORED = 500  # If a run has no val photos, at most this many stand in for them.
SMALLEST_MATRIX = 1024  # Matrices with fewer numbers stay in float32.
MATCHED_QUANTILE = 0.9  # Each familiarity score is scaled to have this quantile on val as before.


class Cost(NamedTuple):
    """The task's main measure before and after quantising."""

    measure: str
    split: str
    photos: int
    before: float
    after: float

    def __str__(self) -> str:
        return (
            f"{self.measure} on {self.photos:,} {self.split} photos: {self.before:.1%} in float32, "
            f"{self.after:.1%} in int8"
        )


def quantise(graph: onnx.ModelProto, data: Dataset) -> onnx.ModelProto:
    """Returns the graph with 8-bit convolutions, and all other matrices stored in 8 bits.

    Those others still compute in float32, since transformers' activations have large outliers.
    """
    photos = familiarity.take_in_turn(data, data.split("train"), CALIBRATION_PHOTOS)
    log.info("Calibrating on %d training photos", len(photos))
    if any(node.op_type == "Conv" for node in graph.graph.node):
        graph = _with_int8_convolutions(graph, _Calibration(data, photos))
    _store_matrices_in_int8(graph.graph)
    return graph


class _Calibration(quantization.CalibrationDataReader):
    """Gives the quantiser one photo at a time."""

    def __init__(self, data: Dataset, photos: Sequence[Photo]):
        self.inputs = ({"pixels": data.cache.read([photo.name])} for photo in photos)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.inputs, None)


def _with_int8_convolutions(graph: onnx.ModelProto, photos: _Calibration) -> onnx.ModelProto:
    quantization.quant_utils.add_pre_process_metadata(graph)  # `convert` has folded it.
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(graph, source := Path(folder, "float32.onnx"))
        quantization.quantize_static(
            source,
            result := Path(folder, "int8.onnx"),
            photos,
            op_types_to_quantize=["Conv", "Relu", "Clip"],
            per_channel=True,
            reduce_range=True,  # With all 8 bits, sums saturate on x86 processors that lack VNNI.
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
            extra_options={"CalibMovingAverage": True},
        )
        return onnx.load(result)


def _store_matrices_in_int8(body: onnx.GraphProto) -> None:
    """Replaces each large float32 matrix by its 8-bit form, with a scale for each column."""
    nodes = []
    for tensor in list(body.initializer):
        matrix, name = onnx.numpy_helper.to_array(tensor), tensor.name
        if matrix.dtype != np.float32 or matrix.ndim != 2 or matrix.size < SMALLEST_MATRIX:
            continue
        scale = np.maximum(np.abs(matrix).max(0), 1e-20) / 127
        rounded = np.round(matrix / scale).astype(np.int8)
        tensor.CopyFrom(onnx.numpy_helper.from_array(rounded, f"{name}.int8"))
        body.initializer.append(onnx.numpy_helper.from_array(scale, f"{name}.scale"))
        inputs = [f"{name}.int8", f"{name}.scale"]
        nodes.append(onnx.helper.make_node("DequantizeLinear", inputs, [name], axis=1))
    nodes += body.node
    del body.node[:]
    body.node.extend(nodes)


def measure(model: Model, graph: onnx.ModelProto, data: Dataset) -> tuple[Cost, list[float]]:
    """Returns what quantising has cost, and corrections for the graph's familiarity scores."""
    model.task.check_comparable()
    split = "val" if data.split("val") else "train"
    if split == "train":
        data = data.with_photos(
            familiarity.take_in_turn(data, data.split(split), TRAINING_PHOTOS_SCORED)
        )
    in_jax = scoring.runner(
        dataclasses.replace(model, precision="float32"), data, Devices(local=True)
    )
    in_jax = dataclasses.replace(in_jax, in_tiles=lambda _, result: result)  # The graph has none.
    session = onnx_graph.session(graph)
    scores_before, scores_after = list[Any](), list[Any]()  # Each photo's familiarity scores.
    names = [each.name for each in graph.graph.output if each.name.startswith(onnx_graph.INTERNAL)]

    def before(photos: Sequence[Photo]) -> Iterator[Result]:
        for result in in_jax(photos):
            if model.familiarity:
                scores_before.append(model.familiarity.scores(result))
            yield result

    def after(photos: Sequence[Photo]) -> Iterator[Result]:
        with Progress("Scoring in int8", len(photos)) as progress:
            for photo in progress.counting(photos):
                arrays = session.run(names, {"pixels": data.cache.read([photo.name])})
                flat = {name: array[0] for name, array in zip(names, arrays, strict=True)}
                raw = unflatten_dict(flat, sep="/")["internal"]
                scores_after.append(raw.get("scores"))
                extra, attention = raw.get("extra_logits", {}), raw.get("attention", {})
                yield Result(raw["logits"], extra, embedding=None, attention=attention, evidence={})

    old, new = (model.task.score(data, split, cast(Runner, run)).metrics for run in (before, after))
    main = next(each for each in model.task.measures if old[each.key] is not None)
    cost = Cost(main.title, split, len(data.split(split)), old[main.key], new[main.key])
    if split == "train" or not model.familiarity:  # Training photos are at no distance.
        return cost, []
    return cost, _corrections(scores_before, scores_after)


def _corrections(before: list[Any], after: list[Any]) -> list[float]:
    """Returns the factor that gives each score its earlier quantile, or 1 if either is 0."""
    wanted, found = (np.quantile(each, MATCHED_QUANTILE, axis=0) for each in (before, after))
    return np.divide(wanted, found, out=np.ones_like(wanted), where=wanted * found > 0).tolist()
