"""Results that print as text in a terminal, and show as HTML in a notebook."""

import dataclasses
from collections.abc import Sequence
from typing import ClassVar

from markupsafe import Markup
from upath import UPath

from cdnet.report import pages
from cdnet.report.sections import Table

MAX_ROWS = 50


@dataclasses.dataclass(frozen=True, repr=False)
class Reported:
    """A result that prints as a few lines, and shows as its report in a notebook."""

    lines: Sequence[str]
    report: str  # A whole HTML page.
    report_file: UPath | None  # Where that page was written, if anywhere.

    sandbox: ClassVar[str] = ""  # What the page may do in a notebook's frame.

    def __repr__(self) -> str:
        return "\n".join(
            [*self.lines, *([f"Report: {self.report_file}"] if self.report_file else [])]
        )

    def _repr_html_(self) -> str:
        """The page goes into a sandboxed frame, so that its styles stay out of the notebook."""
        style = "width: 100%; height: 44rem; border: 1px solid #dde3de; background: #fff"
        frame = Markup('<iframe sandbox="{}" srcdoc="{}" style="{}"></iframe>')
        return frame.format(self.sandbox, self.report, style)


def table(whole: Table) -> str:
    """Returns the first rows of a table."""
    shown = whole._replace(rows=whole.rows[:MAX_ROWS])
    return pages.render("table.html", table=shown, count=len(whole.rows))
