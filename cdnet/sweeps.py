"""What a sweep's config file declares beside `get_config()`."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any


@dataclasses.dataclass(frozen=True)
class Sweep:
    """Each row's overrides, by name. The first row is the baseline."""

    rows: Mapping[str, Mapping[str, Any]]
    # A paper's accuracy and F1, by `data.name`, in the order of the rows.
    published: Mapping[str, Sequence[tuple[float | None, float | None]]] = dataclasses.field(
        default_factory=dict
    )


def grid(choices: Mapping[str, Sequence[Any]]) -> Sweep:
    """A row for every combination of these settings' values."""
    rows = [
        dict(zip(choices, values, strict=True)) for values in itertools.product(*choices.values())
    ]
    return Sweep({", ".join(f"{key}={value}" for key, value in row.items()): row for row in rows})
