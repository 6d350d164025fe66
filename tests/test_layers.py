import ast
from pathlib import Path

import cdnet

# From the top down; the parts that are not named lie below all of these.
LAYERS = [
    *("main", "commands", "workflows", "report", "inference", "training", "evaluation"),
    *("model_folder", "data", "models"),
]


def depth(part):
    return LAYERS.index(part) if part in LAYERS else len(LAYERS)


def test_imports_point_down():
    root, checked = Path(cdnet.__file__).parent, 0
    for file in set(root.rglob("*.py")) - {root / "__init__.py"}:
        own = file.relative_to(root).with_suffix("").parts[0]
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "cdnet":
                for name in node.names:
                    checked += 1
                    part = f"{node.module}.{name.name}".split(".")[1]
                    assert depth(part) >= depth(own), f"{file} imports {node.module}"
    assert checked > 100
