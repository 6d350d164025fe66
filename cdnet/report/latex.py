"""Write a table as LaTeX."""

import re

from cdnet.report.sections import Table

ADVICE = (
    "% This needs \\usepackage{booktabs}. Non-Latin letters also need LuaLaTeX or XeLaTeX,\n"
    "% and a font that has them: \\usepackage{fontspec} \\setmainfont{NAME}."
)
_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        # LaTeX's default font has other signs in these places.
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': r"\texttt{\char34}",
        "`": r"\textasciigrave{}",
        "\N{MINUS SIGN}": "$-$",
        # At the start of a row, these would be read as part of the command before.
        "[": "{[}",
        "*": "{*}",
    }
)


def escape(text: str) -> str:
    """Returns LaTeX that prints this text as it is, on one line."""
    text = re.sub(r"[\s\x00-\x1f\x7f]+", " ", text).translate(_ESCAPES)
    return re.sub(r"([-',])(?=\1)", r"\1\\kern0pt ", text)  # Pairs of these would become one sign.


def tabular(table: Table) -> str:
    """Returns a `tabular` for the booktabs package, which a paper can `\\input`."""
    alignment = ("l" * table.text_columns).ljust(len(table.header), "r")
    header, *rows = (
        " & ".join(escape(str(cell)) for cell in row) + r" \\"
        for row in (table.header, *table.rows)
    )
    lines = [ADVICE, rf"\begin{{tabular}}{{{alignment}}}"]
    lines += [r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}"]
    return "\n".join(lines) + "\n"
