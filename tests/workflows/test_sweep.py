import re

import numpy as np
import pytest

from cdnet import config
from cdnet.main import main
from cdnet.models.network import Architecture
from cdnet.runtime import paths
from cdnet.sweeps import Sweep, grid
from cdnet.workflows import sweep
from tests.helpers import SMALL, read_csv, read_metrics

FILE = """
from cdnet.config import resolve
from cdnet.sweeps import Sweep

def get_config():
    return resolve({settings})

def get_sweep():
    rows = {{"base": {{}}, "no val": {{"train.patience": 1, "data.val_fraction": 0}}}}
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
    assert said.count("nothing to do") == said.count("It failed: train.patience needs") == 2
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
    assert [row["Runs"] for row in read_csv(tmp_path / "out/tables/details.csv")] == ["2", "2"]
    assert [row["Paper"] for row in read_csv(tmp_path / "out/tables/results.csv")] == ["0.1", "0.5"]
    assert "no val, seed 1" in page and "<b>$x" not in page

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
    assert Architecture.from_config(runs[0].config).head_name == "linear"
    assert runs[0].config.model.backbone == "densenet121"


@pytest.mark.parametrize("name", ["modules", "attention"])
def test_another_backbone_does_not_get_the_papers_figures(name):
    declared = config.declared(f"ablations/{name}", "get_sweep", Sweep, "")
    settings = {"data.name": next(iter(declared.published))}

    def published(**changes):
        runs = sweep.plan(f"ablations/{name}", settings | changes, declared, 1, paths.as_path("x"))
        return runs[-1].published[0]

    assert published() in (0.8832, 0.9976)
    assert published(**{"model.backbone": "resnet50"}) is None


def test_the_help_recommends_a_config_that_has_a_sweep(capsys):
    with pytest.raises(SystemExit):
        main(["sweep", "--help"])
    name = re.search(r"such\s+as\s+(\S+)\.", capsys.readouterr().out)[1]
    assert sweep.plan(
        name, {}, config.declared(name, "get_sweep", Sweep, ""), 1, paths.as_path("x")
    )


def test_a_row_without_pretrained_weights_is_known_by_its_settings():
    rows = {"a": {}, "b": {"model.pretrained": False}}
    rows["c"] = {"model.pretrained": False, "model.start_from": "run"}
    runs = sweep.plan("ablations/modules", {}, Sweep(rows), 1, paths.as_path("x"))
    assert [run.is_pretrained for run in runs] == [True, False, True]


GRID = """
from cdnet.config import resolve
from cdnet.sweeps import grid

def get_config():
    return resolve({settings})

def get_sweep():
    return grid({{"train.learning_rate": [1e-7, 0.003, 1e-5]}})
"""


def test_a_grid_ranks_by_val_and_shows_test_for_the_chosen_row_alone(leaves, tmp_path, capsys):
    (tmp_path / "grid.py").write_text(GRID.format(settings=SMALL | {"data.path": str(leaves)}))
    words = ["sweep", f"--config={tmp_path}/grid.py", f"--workdir={tmp_path}/out", "--seeds=1"]
    assert main([*words, "--config.data.val_fraction=0"]) == 2
    assert "there would be none" in capsys.readouterr().err
    assert main([*words, "--part=0/3"]) == 0
    assert [row["accuracy"] for row in read_csv(tmp_path / "out/results.csv")] == [""]

    assert main(words) == 0
    best, *others = rows = read_csv(tmp_path / "out/results.csv")
    runs = sorted(
        map(read_metrics, tmp_path.glob("out/*/seed-0")), key=lambda m: -m["val"]["accuracy"]
    )
    assert [float(row["val_accuracy"]) for row in rows] == [run["val"]["accuracy"] for run in runs]
    test = read_metrics(next(tmp_path.glob(f"out/*-{best['row'].partition('=')[2]}/seed-0")))[
        "test"
    ]
    figures = [float(best[f"accuracy{end}"]) for end in ("", "_low", "_high")]
    assert figures == pytest.approx([test["accuracy"], *test["accuracy_interval"]])
    assert {row[key] for row in others for key in ("accuracy", "difference", "f1")} == {""}
    assert f"Chosen on val: {best['row']}" in capsys.readouterr().out


def test_a_grid_that_began_without_val_goes_on_and_chooses_nothing(leaves, tmp_path, capsys):
    settings = SMALL | {"data.path": str(leaves), "data.val_fraction": 0, "train.epochs": 1}
    (tmp_path / "grid.py").write_text(GRID.format(settings=settings))
    (tmp_path / "out/1-train.learning-rate-1e-07/seed-0").mkdir(parents=True)
    words = ["sweep", f"--config={tmp_path}/grid.py", f"--workdir={tmp_path}/out", "--seeds=1"]
    assert main([*words, "--part=0/3"]) == 0
    assert "no row is chosen" in capsys.readouterr().err
    assert read_csv(tmp_path / "out/results.csv")[0]["accuracy"]


def test_a_grid():
    assert grid({"a": [1, 2], "b": [3]}).rows == {
        "a=1, b=3": {"a": 1, "b": 3},
        "a=2, b=3": {"a": 2, "b": 3},
    }
