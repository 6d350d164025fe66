import os
import subprocess
import sys

import pytest

from cdnet.main import main, parse
from tests.helpers import STORED, train_words, write_photos


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "cdnet.main", "train", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--workdir" in result.stdout
    assert "numpy" not in result.stderr


def test_no_command_word_trains_and_overrides_take_both_forms():
    arguments = parse(
        ["--config.seed", "3", "--config=x", "--config.data.path=a=b c", "--config.model.ssr"]
    )
    assert arguments.command == "train"
    assert arguments.overrides == {"seed": "3", "data.path": "a=b c", "model.ssr": "True"}


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"data.path": "nowhere"}, "There is nothing at nowhere"),
        ({"data.path": "", "data.name": ""}, "--config.data.path="),
        ({"data.path": "", "data.name": "fgvc8"}, "train.csv and train_images/"),
        ({"data.path": "", "data.name": "pdr2018"}, "AgriculturalDisease_train_annotations.json"),
        ({"data.include": "synthetic rust"}, "two classes or more"),
        ({"model.backbone": "DenseNet"}, "Choose from: densenet121"),
        ({"model.pretrained": True}, "no pretrained weights"),
    ],
)
def test_mistakes_end_with_a_message_and_code_2(leaves, tmp_path, capsys, settings, message):
    assert main(train_words(leaves, tmp_path, settings)) == 2
    assert message in capsys.readouterr().err


def test_a_folder_without_classes(tmp_path, capsys):
    assert main(train_words(write_photos(tmp_path / "data", ["a.png"]), tmp_path / "run")) == 2
    assert "one folder a class" in capsys.readouterr().err


def test_a_work_folder_that_cannot_be_made(leaves, tmp_path, capsys):
    (tmp_path / "file").touch()
    assert main(train_words(leaves, tmp_path / "file" / "run")) == 2
    assert "A file lies where a folder is needed" in capsys.readouterr().err


@pytest.mark.parametrize(
    "words",
    [
        ["train", "--config=quickstart", "--workdir"],
        ["sweep", "--config=ablations/modules", "--workdir"],
        ["audit", "DATA", "--out"],
        ["eval", "MODEL", "DATA", "--out"],
        ["export", "MODEL", "--out"],
        ["predict", "MODEL", "DATA", "--out"],
        ["predict", "MODEL", "DATA", "--explain"],
    ],
)
def test_a_read_only_folder_is_refused_before_the_work(tmp_path, monkeypatch, capsys, words):
    monkeypatch.setattr(os, "access", lambda path, mode: path != str(tmp_path))  # Even as root.
    places = {"DATA": str(STORED / "synthetic/test/images"), "MODEL": str(STORED / "classifier")}
    assert main([*(places.get(word, word) for word in words), str(tmp_path / "a" / "b")]) == 2
    assert (
        capsys.readouterr().err == f"cdnet: {tmp_path} is read-only. Choose another {words[-1]}.\n"
    )


def test_a_sweep_on_missing_data_ends_early(tmp_path, capsys):
    words = ["sweep", "--config=ablations/modules", "--config.data.path=nowhere"]
    assert main([*words, f"--workdir={tmp_path}"]) == 2
    said = capsys.readouterr().err
    assert "Run 8 of 24" in said and "Run 9" not in said
    assert said.splitlines()[-1].startswith("There is nothing at nowhere")


@pytest.mark.parametrize(
    "words, message",
    [
        (["predict", "DATA", "MODEL"], "holds no model"),
        (["predict", "MODEL", "nope.jpg"], "There is nothing at nope.jpg"),
        (["predict", "MODEL", "DATA", "--out=a.xlsx"], "must name a CSV file"),
        (["predict", "MODEL", "DATA", "--min-confidence=70"], "from 0 to 1"),
        (["train", "--config=lesions", "--config.data.path", "DATA"], "needs masks"),
        (["train", "--config=plantvillage", "--config.data.path", "DATA"], "clear them"),
        (["sweep", "--config=custom"], "as ablations/modules does"),
    ],
)
def test_other_mistakes(leaves, tmp_path, monkeypatch, capsys, words, message):
    monkeypatch.chdir(tmp_path)
    places = {"DATA": str(leaves), "MODEL": str(STORED / "classifier")}
    assert main([places.get(word, word) for word in words]) == 2
    assert message in capsys.readouterr().err


def test_prepare_fills_the_cache(leaves, tmp_path, monkeypatch):
    monkeypatch.setenv("CDNET_CACHE", str(tmp_path))
    assert main(["prepare", "--config=quickstart", f"--config.data.path={leaves}"]) == 0
    assert [file.stat().st_size for file in tmp_path.glob("photos/*/*.rows")] == [83 * 64 * 64 * 3]
