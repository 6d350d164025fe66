"""The ways in which a command ends early without a traceback."""


class UserError(Exception):
    """Something the user can mend. The message names the cause and the mend."""


class MissingExtra(UserError):
    def __init__(self, extra: str, cause: ImportError):
        super().__init__(
            f"This needs packages that are not installed ({cause}). In cdnet's folder, run: "
            f'pip install ".[{extra}]"'
        )


class Stopped(Exception):
    """A signal asked the run to stop, and it did so in good order."""

    def __init__(self, signal_number: int):
        super().__init__("Stopped. Run the same command again to go on.")
        self.exit_code = 128 + signal_number
