"""Serve a page on which to try photos."""

from cdnet.runtime import outputs, paths, process
from cdnet.runtime.errors import MissingExtra
from cdnet.workflows import predictor
from cdnet.workflows.entry import entry_point


@entry_point()
@process.tuned()
def serve(
    model: predictor.ModelLike,
    host: str = "127.0.0.1",
    port: int = 8000,
    *,
    precision: str | None = None,
) -> None:
    """Serves the page and its JSON endpoint until it is interrupted."""
    try:
        from cdnet.workflows import server
    except ImportError as error:
        raise MissingExtra("serve", error) from error

    server.run(predictor.load(model, precision=precision), _name(model), host, port)


def _name(model: predictor.ModelLike) -> str:
    """Returns the name of a model's run, or of its own folder or its backbone if it has none."""
    if isinstance(model, predictor.Predictor):
        return model.model.architecture.backbone_name
    folder = paths.as_path(model)
    is_in_a_run = folder.name == "model" and outputs.run_description(folder.parent)
    return folder.parent.name if is_in_a_run else folder.name
