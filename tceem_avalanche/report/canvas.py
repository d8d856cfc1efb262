"""The look that all figures share."""

import textwrap
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

_MARKERS = "osD^vP"


def style() -> AbstractContextManager[None]:
    """Draw and save inside this. Names are never read as TeX."""
    return matplotlib.rc_context(
        {
            "text.parse_math": False,
            "text.usetex": False,
            "font.size": 9,
            "axes.titlesize": 9,
            "axes.spines.top": False,
            "axes.spines.right": False,
            "legend.frameon": False,
            "lines.markersize": 4,
            "pdf.fonttype": 42,
        }
    )


def look(position: int) -> dict[str, Any]:
    """The colour and marker of a method, which are the same in every figure of a stream."""
    return {"color": f"C{position % 10}", "marker": _MARKERS[position // 10 % len(_MARKERS)]}


def one_panel(x_label: str, y_label: str) -> tuple[Figure, Axes]:
    figure = Figure((5.2, 3.8), layout="constrained")
    axes = figure.subplots()
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.grid(alpha=0.25)
    return figure, axes


def wrapped(name: str, width: int) -> str:
    """`name` in lines of at most `width` characters, broken after colons where it has them."""
    lines = textwrap.wrap(
        name.replace(":", ":\t"), width, expand_tabs=False, replace_whitespace=False
    )
    return "\n".join(lines).replace("\t", "")


def line_count(text: str) -> int:
    return text.count("\n") + 1


def shortened(name: str) -> str:
    """For a tick: both ends of a long name."""
    return name if len(name) <= 14 else f"{name[:7]}…{name[-6:]}"


def panels(
    titles: Sequence[str], height: float = 2.1, columns: int = 3
) -> tuple[Figure, list[Axes]]:
    columns = min(columns, len(titles))
    rows = -(-len(titles) // columns)
    titles = [wrapped(title, 22) for title in titles]
    height += 0.15 * (max(map(line_count, titles)) - 1)
    figure = Figure((max(5.2, 2.2 * columns), height * rows + 0.4), layout="constrained")
    axes = [figure.add_subplot(rows, columns, number + 1) for number in range(len(titles))]
    for one, title in zip(axes, titles, strict=True):
        one.set_title(title)
    return figure, axes


def legend(figure: Figure, handles: Sequence[Any], names: Sequence[str]) -> None:
    """Below the panels, with the figure grown to make room."""
    columns = max(1, min(4, 60 // (max(map(len, names)) + 6)))
    names = [wrapped(name, 60) for name in names]
    rows = -(-sum(map(line_count, names)) // columns)
    figure.set_figheight(figure.get_figheight() + 0.19 * rows)
    figure.legend(handles, names, loc="outside lower center", ncols=columns)
