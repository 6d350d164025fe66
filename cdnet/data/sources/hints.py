"""The settings with which a user says how ambiguous data is to be read."""

import dataclasses

from cdnet.runtime.errors import UserError


@dataclasses.dataclass(frozen=True)
class Hints:
    """What the user or the task says about the layout. Whatever is left unset is inferred."""

    class_levels: str = ""  # The folder levels that name the class, from 1, such as "1" or "1,2".
    label_column: str = ""  # The column of labels, or several with commas between them.
    rename: str = ""  # The path of a table that gives classes other names.
    # If false, as for a lesion model, ambiguous class folders are accepted.
    needs_classes: bool = True
    multi_label: bool | None = None  # None lets the data tell whether a photo has several labels.
    known_labels: tuple[str, ...] = ()  # A trained model's labels, which help to split a cell.

    @property
    def levels(self) -> list[int]:
        """The levels of the class folders, counted from 0."""
        parts = [part.strip() for part in self.class_levels.split(",") if self.class_levels]
        if not all(part.isdecimal() and int(part) > 0 for part in parts):
            raise UserError(
                f"The class levels must be numbers such as 1 or 1,2, not {self.class_levels!r}."
            )
        return list(dict.fromkeys(int(part) - 1 for part in parts))


def how_to_set(key: str, value: str) -> str:
    """Returns the flags that give a hint, for a message."""
    commands = "audit" if key == "multi_label" else "audit and eval"  # A model knows its task.
    return f"--config.data.{key}={value} (for {commands}, --{key.replace('_', '-')}={value})"
