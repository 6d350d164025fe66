import numpy as np
import pytest

from cdnet import config, paths
from cdnet.main import main
from cdnet.sweeps import Sweep, grid
from cdnet.workflows import sweep
from tests.helpers import SMALL, read_csv, read_metrics

FILE = """
from cdnet.config import resolve
from cdnet.sweeps import Sweep

def get_config():
    return resolve({settings})

def get_sweep():
    rows = {{"base": {{}}, "too big": {{"train.batch_size": 512}}}}
    rows["=<b>$x^$"] = {{"model.dropout": 0}}
    return Sweep(rows, {{"plantdoc": [(value, 0.9) for value in (0.1, 0.3, 0.5)]}})
"""


def test_a_sweep_in_parts_goes_on_past_a_failure(leaves, tmp_path, capsys):
    settings = SMALL | {"data.path": str(leaves), "data.name": "plantdoc"}
    (tmp_path / "mine.py").write_text(FILE.format(settings=settings))
    words = ["sweep", f"--config={tmp_path}/mine.py", f"--workdir={tmp_path}/out", "--seeds=2"]
    assert main([*words, "--part=0/3"]) == 0
    assert [(row["row"], row["runs"]) for row in read_csv(tmp_path / "out/results.csv")] == [
        ("base", "2")
    ]

    assert main(words) == 2
    said = capsys.readouterr().err
    assert said.count("nothing to do") == said.count("It failed: train.batch_size (512)") == 2
    base, other = read_csv(tmp_path / "out/results.csv")
    first, last = (
        [
            read_metrics(run)["test"]["accuracy"]
            for run in sorted(tmp_path.glob(f"out/{row}-*/seed-*"))
        ]
        for row in (1, 3)
    )
    assert float(base["accuracy"]) == pytest.approx(np.mean(first))
    assert float(other["difference"]) == pytest.approx(np.mean(last) - np.mean(first))
    assert (other["row"], other["paper_accuracy"], base["difference"]) == ("'=<b>$x^$", "0.5", "")
    assert len({file.read_bytes() for file in tmp_path.glob("out/*/*/model/*.safetensors")}) == 4
    page = (tmp_path / "out/report.html").read_text()
    assert "too big, seed 1" in page and "<b>$x" not in page

    assert main([*words, "--config.train.learning_rate=0.5"]) == 2
    assert "holds a run with other settings" in capsys.readouterr().err
    assert read_csv(tmp_path / "out/results.csv") == [base, other]


@pytest.mark.parametrize(
    "words, message",
    [
        (["--config=quickstart"], "must define get_sweep()"),
        (["--config=ablations/modules", "--config.model.ssr=0"], "set 'model.ssr' themselves"),
        (["--config=ablations/modules", "--part=3/3"], "I from 0 to N - 1"),
    ],
)
def test_mistakes(words, message, tmp_path, capsys):
    assert main(["sweep", f"--workdir={tmp_path}", *words]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("name, rows", [("ablations/modules", 8), ("ablations/backbones", 3)])
def test_the_shipped_ablations(name, rows):
    declared = config.declared(name, "get_sweep", Sweep, "")
    runs = sweep.plan(name, {}, declared, 3, paths.as_path("unused"))
    assert len({(str(run.config.model), run.config.seed) for run in runs}) == 3 * rows
    assert [len(figures) for figures in declared.published.values()] == [rows] * 3
    assert declared.published["pdr2018"][0][0] == 0.8559  # Both tables' DenseNet121.
    assert (runs[0].config.model.backbone, runs[0].config.model.ssr) == ("densenet121", False)


def test_a_grid():
    assert grid({"a": [1, 2], "b": [3]}).rows == {
        "a=1, b=3": {"a": 1, "b": 3},
        "a=2, b=3": {"a": 2, "b": 3},
    }
