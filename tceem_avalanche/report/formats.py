"""A table, and its Markdown or LaTeX, in which users' names stay text."""

import re
from collections import Counter
from dataclasses import dataclass, field


@dataclass
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    notes: list[str] = field(default_factory=list)
    #: The columns that hold words; the others hold numbers.
    text_columns: tuple[int, ...] = (0,)
    #: The row and column of each cell that is the best of its column.
    best: set[tuple[int, int]] = field(default_factory=set)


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


def _to_latex(table: Table, label: str) -> str:
    """A table environment for the booktabs package, with the best of each column in bold."""
    columns = "".join("l" if i in table.text_columns else "r" for i in range(len(table.header)))
    cells = [list(map(_latex, row)) for row in (table.header, *table.rows)]
    for row, column in table.best:
        cells[row + 1][column] = rf"\textbf{{{cells[row + 1][column]}}}"
    header, *rows = (" & ".join(row) + r" \\" for row in cells)
    caption = _latex(" ".join([f"{table.title}.", *table.notes]))
    lines = [r"\begin{table}", rf"\caption{{{caption}}}", rf"\label{{tab:{label}}}"]
    lines += [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", header, r"\midrule", *rows]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", r"\end{table}", ""])


def to_latex(tables: list[Table]) -> str:
    """Each with a label of its own, made from its title."""
    seen: Counter[str] = Counter()
    texts = []
    for table in tables:
        seen[label := "-".join(re.findall("[a-z0-9]+", table.title.lower()))] += 1
        texts.append(_to_latex(table, label + f":{seen[label]}" * (seen[label] > 1)))
    return "\n".join(texts)
