"""The types with which the config, the heads and the tasks declare their settings."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any


@dataclasses.dataclass(frozen=True)
class Rule:
    """A test of a setting's value. Its wording completes the sentence "The value must be …"."""

    wording: str
    holds: Callable[[Any], bool]


@dataclasses.dataclass(frozen=True)
class Key:
    """One setting. Its values have the default's type; a default of None stands for a boolean."""

    default: Any
    meaning: str  # It describes the setting to the user.
    rule: Rule | None = None
    may_change: bool = False  # Whether a run can resume with another value.
    may_be_list: bool = False  # Whether a list of paths can take the place of one.


def at_least(low: float) -> Rule:
    return Rule(f"at least {low}", lambda value: low <= value < math.inf)


def between(low: float, high: float) -> Rule:
    return Rule(f"from {low} to {high}", lambda value: low <= value <= high)


def one_of(*choices: str) -> Rule:
    return Rule(" or ".join(choices), lambda value: value in choices)


FRACTION = Rule("at least 0 and below 1", lambda value: 0 <= value < 1)
