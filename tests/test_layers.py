import ast
import re
from pathlib import Path

import pytest

import cdnet

ROOT = Path(cdnet.__file__).parent
# From the top down. A file may import only from its own part and from those after it.
LAYERS = [
    *("main", "commands", "workflows", "config", "model_folder", "tasks", "report", "inference"),
    *("training", "evaluation", "data", "models", "keys", "recipes", "sweeps", "runtime"),
]


def imported(source):
    """The dotted names from cdnet that some code imports, in any way."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "Imports are absolute."
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            continue
        yield from (name for name in names if name.partition(".")[0] == "cdnet")


def upward(source, own):
    # The package itself, and the functions in it, lead to the workflows.
    names = [name for name in imported(source) if name != "cdnet.__version__"]
    parts = [(name + ".").split(".")[1] for name in names]
    parts = [part if part in LAYERS else "workflows" for part in parts]
    return [part for part in parts if LAYERS.index(part) < LAYERS.index(own)]


def files():
    for file in sorted(set(ROOT.rglob("*.py")) - {ROOT / "__init__.py"}):
        yield file, file.relative_to(ROOT).with_suffix("").parts[0]


def test_imports_point_down():
    assert len(list(files())) > 100
    assert not [file for file, own in files() if upward(file.read_bytes(), own)]


@pytest.mark.parametrize(
    "source",
    [
        "import cdnet.tasks.base",
        "import os, cdnet.tasks as tasks",
        "import cdnet",
        "from cdnet import train",
        "def f():\n    from cdnet.tasks import TASKS",
    ],
)
def test_every_form_of_import_is_seen(source):
    assert upward(source, "data")
    assert not upward(source, "commands")


def test_no_code_outside_tasks_refers_to_one_task():
    general = r"cdnet\.tasks(\.(base|answers)\.\w+)?"
    for file, own in files():
        names = [name for name in imported(file.read_bytes()) if name.startswith("cdnet.tasks")]
        if own != "tasks":
            assert all(re.fullmatch(general, name) for name in names), file
            assert not re.search(r"task\.name (==|!=|in) ", file.read_text("utf-8")), file
