"""The ways in which a command ends early without a traceback."""

import importlib.metadata
import shlex
import sys
from collections.abc import Mapping

# The exit code when nobody made a mistake, so that a restart may well succeed. XPK restarts on it.
RESTART = 42


class UserError(Exception):
    """A problem that the user can fix. The message names the cause and the fix."""

    exit_code = 2


class HostLost(UserError):
    """Another host of the job has gone."""

    exit_code = RESTART


class MissingExtra(UserError):
    """An optional dependency is not installed. The message has the command that installs it."""

    def __init__(self, extra: str, cause: ImportError):
        # Unless cdnet is installed, pip would fetch whatever has that name.
        project = "cdnet" if any(importlib.metadata.distributions(name="cdnet")) else "."
        super().__init__(
            f"This needs packages that are not installed ({cause}). Run:\n"
            f'  {shlex.quote(sys.executable)} -m pip install "{project}[{extra}]"'
        )


class Stopped(KeyboardInterrupt):
    """A signal asked the run to stop, and it stopped cleanly."""

    def __init__(self, signal_number: int):
        super().__init__("Stopped. Run the same command again to go on.")
        self.exit_code = 128 + signal_number


def look_up[T](kind: str, name: str, choices: Mapping[str, T]) -> T:
    """Returns the choice that the user named, or raises an error that lists the choices."""
    if name not in choices:
        raise UserError(f"There is no {kind} '{name}'. Choose from: {', '.join(choices)}.")
    return choices[name]
