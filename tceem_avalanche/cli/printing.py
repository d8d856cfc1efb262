"""Lines and tables on the terminal. Names in them cannot send it control codes."""

from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING, Literal

import typer

from tceem_avalanche.files import printable

if TYPE_CHECKING:
    from tceem_avalanche.report.formats import Table


def echo(text: object, err: bool = False) -> None:
    typer.echo("\n".join(map(printable, str(text).split("\n"))), err=err)


def print_tables(tables: Iterable[Table]) -> None:
    """Each table, with its notes under it."""
    for table in tables:
        print_table(table.title, table.header, table.rows, table.text_columns)
        for note in table.notes:
            echo(note)


def print_table(
    title: str,
    header: Sequence[str],
    rows: Iterable[Sequence[str]],
    text_columns: Collection[int] | None = None,
) -> None:
    """Columns not among `text_columns` are aligned right. In a pipe, no line is wrapped."""
    from rich import box
    from rich.console import Console
    from rich.table import Table as Grid

    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 1000
    table = Grid(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for number, name in enumerate(header):
        is_text = text_columns is None or number in text_columns
        justify: Literal["left", "right"] = "left" if is_text else "right"
        table.add_column(printable(name), justify=justify, overflow="fold", no_wrap=number == 0)
    for row in rows:
        table.add_row(*map(printable, row))
    console.print(f"\n{printable(title)}", style="bold")
    console.print(table)
