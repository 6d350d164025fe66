"""Write a model as ONNX."""

import dataclasses
import logging

from upath import UPath

from cdnet import model_folder
from cdnet.runtime import outputs, paths, process
from cdnet.runtime.console import log
from cdnet.runtime.errors import MissingExtra
from cdnet.runtime.paths import PathLike
from cdnet.workflows import predictor
from cdnet.workflows.entry import entry_point


@dataclasses.dataclass(frozen=True, repr=False)
class Export:
    """An exported model's file, and the largest difference between its outputs and cdnet's."""

    path: UPath
    difference: float

    def __repr__(self) -> str:
        return f"{self.path}: onnxruntime agrees with JAX to {self.difference:.0e}"


@entry_point()
@process.tuned()
def export(model: predictor.ModelLike, out: PathLike = "export") -> Export:
    """Writes `model.onnx` and its description into a folder, if it computes what the model does."""
    folder = paths.output_folder(out, "--out")
    outputs.check(folder, ["model.onnx", "model.onnx.json"], "--out")
    saved = predictor.saved_model(model)
    for library in ("jax2onnx", "onnx_ir"):  # They log tracebacks for plug-ins that they skip.
        logging.getLogger(library).setLevel(logging.ERROR)
    try:
        from cdnet.workflows import onnx_graph
    except ImportError as error:
        raise MissingExtra("onnx", error) from error

    for caution in saved.cautions():
        log.warning("%s", caution)
    graph = onnx_graph.convert(saved)
    difference = onnx_graph.check(saved, graph)
    outputs.write(folder / "model.onnx", graph)
    outputs.write_json(folder / "model.onnx.json", model_folder.describe(saved))
    return Export(folder / "model.onnx", difference)
