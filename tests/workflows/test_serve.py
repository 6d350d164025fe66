"""`cdnet serve` as a real process on loopback. `test_serve_page.py` has the rest of its page."""

import contextlib
import re
import socket
import subprocess
import sys

import pytest
import requests

import cdnet
from cdnet.main import main
from cdnet.workflows.server import MAX_UPLOAD
from tests.helpers import encoded, leaf

PHOTO = encoded(leaf(0, 48))


@contextlib.contextmanager
def serving(run):
    command = [sys.executable, "-m", "cdnet.main", "serve", str(run), "--port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield re.search(r"http://127\.0\.0\.1:\d+/", server.stdout.readline())[0]
        finally:
            server.kill()


@pytest.fixture(scope="module")
def address(classifier):
    with serving(classifier) as url:
        yield url


def test_the_endpoint_answers_as_predict_does(classifier, address):
    files = [("photo", ("叶.png", PHOTO)), ("photo", ("cut.jpg", b"no"))]
    good, bad = requests.post(address + "api/predict", files=files).json()["answers"]
    (wanted,) = cdnet.load(classifier).predict(PHOTO)
    assert (good["image"], good["prediction"]) == ("叶.png", wanted.prediction)
    assert (good["confidence"], good["status"]) == (wanted.confidence, wanted.status)
    assert (bad["status"], bad["prediction"]) == ("unreadable", None)


def test_refusals_are_json(address):
    url = address + "api/predict"
    for code, words, response in [
        (400, "multipart", requests.post(url, data=PHOTO)),
        (413, "64 MB", requests.post(url, files={"photo": bytes(MAX_UPLOAD)})),
        (400, "not trusted", requests.get(address, headers={"Host": "other.example"})),
    ]:
        assert response.status_code == code
        assert words in response.json()["error"]


def test_a_port_in_use(classifier, capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main(["serve", str(classifier), f"--port={taken.getsockname()[1]}"]) == 2
    assert "Choose another --port" in capsys.readouterr().err


def test_the_page_of_a_lesion_model(measurer, masked, browser):
    photo = masked / "val" / "images" / "0.png"
    with serving(measurer) as url:
        page = browser.new_page()
        page.goto(url)
        page.set_input_files("#camera", photo)
        page.wait_for_selector("article img")
    percent = cdnet.load(measurer).predict(photo)[0].severity_percent
    shown = re.search(r"([\d.]+)% of the leaf", page.inner_text("article h2"))[1]
    assert float(shown) == pytest.approx(percent, abs=0.06)
    assert measurer.name in page.inner_text("#name")
    page.click("article")
    page.get_by_role("button", name="Lesions").click()
    assert "mild from 0.5%, medium from 5%, severe from 15%" in page.inner_text("#details")
    assert page.is_hidden("#picker")
