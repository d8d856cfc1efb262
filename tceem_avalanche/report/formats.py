"""A table as Markdown or LaTeX, in which users' names stay text."""

import re

from tceem_avalanche.report.tables import Table

_LATEX = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        **{character: f"{{{character}}}" for character in "[]*"},  # a row's \\ would read them
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
    }
)


def _one_line(text: str) -> str:
    return " ".join(text.split())


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$#!]", r"\\\g<0>", _one_line(text))


def _latex(text: str) -> str:
    return _one_line(text).translate(_LATEX)


def to_markdown(table: Table) -> str:
    rule = ["---" if i in table.text_columns else "--:" for i in range(len(table.header))]
    header, *rows = (list(map(_markdown, row)) for row in (table.header, *table.rows))
    lines = "\n".join(f"| {' | '.join(cells)} |" for cells in (header, rule, *rows))
    parts = f"### {_markdown(table.title)}", lines, _markdown(" ".join(table.notes))
    return "\n\n".join(filter(None, parts)) + "\n"


def to_latex(table: Table) -> str:
    """A table environment for the booktabs package."""
    columns = "".join("l" if i in table.text_columns else "r" for i in range(len(table.header)))
    header, *rows = (" & ".join(map(_latex, row)) + r" \\" for row in (table.header, *table.rows))
    caption = _latex(" ".join([f"{table.title}.", *table.notes]))
    body = [r"\toprule", header, r"\midrule", *rows, r"\bottomrule"]
    lines = [r"\begin{table}", rf"\caption{{{caption}}}", rf"\begin{{tabular}}{{{columns}}}", *body]
    return "\n".join([*lines, r"\end{tabular}", r"\end{table}", ""])
