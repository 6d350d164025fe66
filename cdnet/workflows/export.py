"""Write a model as ONNX, alone or inside a web page."""

import dataclasses
import logging
from typing import TYPE_CHECKING

from upath import UPath

from cdnet import model_folder
from cdnet.runtime import EXPORT_FORMATS, EXPORT_PRECISIONS, MAX_INT8_LOSS, outputs, paths, process
from cdnet.runtime.console import log
from cdnet.runtime.errors import MissingExtra, UserError
from cdnet.runtime.paths import PathLike
from cdnet.workflows import diagnosis_page, predictor, run_data, web_export, web_runtime
from cdnet.workflows.entry import Data, entry_point

if TYPE_CHECKING:
    from cdnet.workflows.onnx_int8 import Cost

GRAPH = "model.onnx"
LARGE_FOR_PHONES = 50 * 10**6  # In bytes.


@dataclasses.dataclass(frozen=True, repr=False)
class Export:
    """An exported model."""

    path: UPath  # That of `model.onnx`.
    difference: float  # The largest between the float32 graph's outputs and cdnet's.
    size: int  # In bytes.
    seconds: float  # The time for one photo, on one core of this machine.
    cost: "Cost | None" = None  # For int8, the main measure before and after.
    page: UPath | None = None  # For the web format, the path of `index.html`.

    def __repr__(self) -> str:
        lines = [
            f"{self.path}: {self.size / 1e6:.1f} MB, {1000 * self.seconds:.0f} ms a photo on one "
            f"core. In float32, onnxruntime agrees with JAX to {self.difference:.0e}",
            self.cost,
            self.page and f"Page: {self.page}. Put its whole folder on a web host with HTTPS.",
        ]
        return "\n".join(map(str, filter(None, lines)))


@entry_point()
@process.tuned()
def export(
    model: predictor.ModelLike,
    out: PathLike = "export",
    *,
    format: str = "onnx",
    precision: str = "float32",
    data: Data | None = None,
    max_loss: float | None = None,
    runtime: PathLike | None = None,
) -> Export:
    """Writes `model.onnx` and its description into a folder, if it computes what the model does.

    Args:
      model: A run or a model. For int8, it must be a run or the `model/` inside one.
      out: The folder to write to.
      format: With "web", the folder is also a page that diagnoses photos in the browser.
      precision: "float32", or "int8", which is calibrated on the run's training photos.
      data: For int8, where the run's data is now, if it has moved.
      max_loss: For int8, the most points that val may lose. The default is 2.
      runtime: For the web, a folder with ONNX Runtime Web's files, which are otherwise fetched.
    """
    is_web, is_int8 = format == "web", precision == "int8"
    _check_options(format, precision, {"--data": data, "--max-loss": max_loss}, runtime)
    folder = paths.output_folder(out, "--out")
    if not is_web and paths.exists(folder / web_export.SERVICE_WORKER):
        raise UserError(f"{folder} holds a page, which needs its own model. Choose another --out.")
    outputs.check(
        folder, [GRAPH, f"{GRAPH}.json", *(web_export.names() if is_web else ())], "--out"
    )
    saved = predictor.saved_model(model)
    for library in ("jax2onnx", "onnx_ir"):  # They log tracebacks for plug-ins that they skip.
        logging.getLogger(library).setLevel(logging.ERROR)
    try:
        from cdnet.workflows import onnx_graph, onnx_int8
    except ImportError as error:
        raise MissingExtra("onnx", error) from error
    runtime_files = web_runtime.read(runtime) if is_web else {}
    photos = run_data.load(predictor.run_of(model), data) if is_int8 else None

    for caution in saved.cautions():
        log.warning("%s", caution)
    exported = onnx_graph.Exported(saved, for_int8=is_int8, with_class_maps=is_web)
    graph = onnx_graph.convert(exported)
    difference, cost, corrections = onnx_graph.check(exported, graph), None, list[float]()
    if photos:
        graph = onnx_int8.quantise(graph, photos)
        cost, corrections = onnx_int8.measure(saved, graph, photos)
        _check_cost(cost, MAX_INT8_LOSS if max_loss is None else max_loss)
    onnx_graph.finish(graph, saved, corrections)

    content = graph.SerializeToString()
    outputs.write_json(folder / f"{GRAPH}.json", model_folder.describe(saved))
    page = None
    if is_web:
        name = diagnosis_page.model_name(model) + ", int8" * is_int8
        page = web_export.write(folder, saved, name, {GRAPH: content} | runtime_files)
        if len(content) > LARGE_FOR_PHONES:
            log.warning("This model may be too large and slow for a phone. See --config=phone.")
    else:
        outputs.write(folder / GRAPH, content)
    seconds = onnx_graph.seconds_a_photo(graph, saved)
    return Export(folder / GRAPH, difference, len(content), seconds, cost, page)


def _check_options(
    format: str, precision: str, for_int8: dict[str, object], runtime: object
) -> None:
    if format not in EXPORT_FORMATS or precision not in EXPORT_PRECISIONS:
        raise UserError("--format must be onnx or web, and --precision float32 or int8.")
    for flag, value in for_int8.items():
        if value is not None and precision != "int8":
            raise UserError(f"{flag} would not be used: it needs --precision=int8.")
    if runtime is not None and format != "web":
        raise UserError("--runtime would not be used: it needs --format=web.")


def _check_cost(cost: "Cost", max_loss: float) -> None:
    if not (loss := round(100 * (cost.before - cost.after), 6)) <= max_loss:
        raise UserError(
            f"{cost}.\nThat is a loss of {loss:.1f} points, more than {max_loss:g}, so nothing was "
            "written. Leave out --precision=int8, or accept the loss with a higher --max-loss."
        )
