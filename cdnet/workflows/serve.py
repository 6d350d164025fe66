"""Serve a page on which to try photos."""

from cdnet.runtime import process
from cdnet.runtime.errors import MissingExtra
from cdnet.workflows import diagnosis_page, predictor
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

    server.run(
        predictor.load(model, precision=precision), diagnosis_page.model_name(model), host, port
    )
