"""The web server behind `cdnet serve`: a page for trying photos, and its JSON endpoint."""

import dataclasses
import io
import ipaddress
import socket
import threading
from typing import Any

import flask
import numpy as np
import waitress.server
from werkzeug.exceptions import HTTPException, RequestEntityTooLarge

from cdnet.report import pages
from cdnet.runtime import tables
from cdnet.runtime.console import log
from cdnet.runtime.errors import UserError
from cdnet.tasks.answers import Answer, Options
from cdnet.tasks.base import Task
from cdnet.workflows import diagnosis_page
from cdnet.workflows.diagnosis_page import PICTURE_SIDE, TOP
from cdnet.workflows.predictor import Predictor

MAX_UPLOAD = 64 * 2**20  # The limit on one request, in bytes.
HEADERS = {"X-Content-Type-Options": "nosniff", "X-Frame-Options": "DENY"}


def run(predictor: Predictor, model_name: str, host: str, port: int) -> None:
    """Listens at this address until it is interrupted."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        raise UserError(
            f"Cannot listen on {host}, port {port}: {error}\nChoose another --port or --host."
        ) from error
    address, port, *_ = listener.getsockname()
    name = f"[{host}]" if ":" in host else host
    private = ipaddress.ip_address(address).is_loopback
    if not private:
        log.warning("Anyone who can reach this address can use the model: there is no password.")
    app = make_app(predictor, model_name, [name, "localhost"] if private else None)
    predictor.predict(np.zeros((1, 1, 3), np.uint8), explain=True)  # This compiles the model.
    print(f"Serving at http://{name}:{port}/ until Ctrl-C", flush=True)
    # Up to twice the limit, an upload is read out, so that the client gets to hear the refusal.
    server = waitress.server.create_server(
        app, sockets=[listener], max_request_body_size=2 * MAX_UPLOAD
    )
    server.run()


def make_app(predictor: Predictor, model_name: str, hosts: list[str] | None) -> flask.Flask:
    """Returns the app. With `hosts`, it refuses other host names, which blocks DNS rebinding."""
    app = flask.Flask("cdnet.report")
    app.config |= {"MAX_CONTENT_LENGTH": MAX_UPLOAD, "TRUSTED_HOSTS": hosts}
    model, one_at_a_time = predictor.model, threading.Lock()
    description = diagnosis_page.describe(model, model_name) | {"largest_file": MAX_UPLOAD}
    page = pages.render(
        "serve.html", title=model.task.page_title, model=description, on_device=False
    )

    @app.get("/")
    def index() -> str:
        return page

    @app.post("/api/predict")
    def predict() -> dict[str, Any]:
        if not (files := [file for _, file in flask.request.files.items(multi=True)]):
            flask.abort(400, "Send photos as multipart/form-data: curl -F photo=@leaf.jpg")
        explain = flask.request.args.get("explain", "0").lower() not in ("0", "false")
        described = []
        with one_at_a_time:
            answers = predictor.stream(
                (file.read() for file in files), top=TOP, explain=explain, picture_side=PICTURE_SIDE
            )
            for file, answer in zip(files, answers, strict=True):
                answer = dataclasses.replace(answer, image=file.filename or answer.image)
                described.append(_described(answer, model.task))
        rows = [each["row"] for each in described]
        tables.stream(text := io.StringIO(), model.task.columns(Options()), rows)
        return {
            "answers": described,
            "cautions": model.cautions(),
            "csv": text.getvalue(),
            "model": description,
        }

    @app.errorhandler(HTTPException)
    def refuse(error: HTTPException) -> tuple[dict[str, Any], int]:
        if isinstance(error, RequestEntityTooLarge):
            error.description = f"A request may hold {MAX_UPLOAD >> 20} MB and 1,000 photos."
        return {"error": error.description}, error.code or 500

    @app.after_request
    def add_headers(response: flask.Response) -> flask.Response:
        response.headers.update(HEADERS)
        return response

    return app


def _described(answer: Answer, task: Task) -> dict[str, Any]:
    cells = task.row(answer)
    row = {column: cells.get(column) for column in task.columns(Options())}
    pictures = {kind: pages.data_url(picture) for kind, picture in answer.pictures.items()}
    return vars(answer) | {"pictures": pictures, "wording": task.wording(answer), "row": row}
