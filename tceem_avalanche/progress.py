"""Messages and progress bars on standard error. Bars show in a terminal only."""

import threading
from collections.abc import Iterable

from rich import progress
from rich.console import Console

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def track[T](items: Iterable[T], description: str, total: int | None = None) -> Iterable[T]:
    """Iterate over `items` under a bar that disappears at the end."""
    if not console.is_terminal or threading.current_thread() is not threading.main_thread():
        yield from items
        return
    text = progress.TextColumn("{task.description}", markup=False)
    columns = text, progress.BarColumn(), progress.TimeRemainingColumn()
    with progress.Progress(*columns, console=console, transient=True) as bar:
        yield from bar.track(items, total=total, description=description)
