"""The errors and warnings that the package raises on purpose."""

import sys
import traceback
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path


class TceemError(ValueError):
    """Something the caller can put right; the message names the cause and the cure."""


class PluginError(TceemError):
    """A plugin cannot be loaded, or breaks its contract."""


class NotTrainedError(TceemError, RuntimeError):
    """The ensemble has no task yet."""


class NoLabelsError(TceemError, AttributeError):
    """A selector asked for labels at prediction."""


class TceemWarning(UserWarning):
    """The work goes on, but its result may not mean what the caller expects."""


def unknown_name(kind: str, name: object, choices: Iterable[str]) -> TceemError:
    """The error for a name that is not among `choices`, with the nearest one that is."""
    known = sorted(choices)
    nearest = get_close_matches(str(name).lower(), known, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    listing = f"Choose from: {', '.join(known)}." if known else "There are none to choose from."
    return TceemError(f"Unknown {kind} {name!r}.{hint} {listing}")


def described(error: Exception) -> str:
    """Our own message as it is; any other with its type, and its place in the caller's code."""
    if isinstance(error, TceemError):
        return str(error)
    elsewhere = str(Path(__file__).parent), sys.prefix, sys.base_prefix
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not frame.filename.startswith(elsewhere)]
    place = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {error}{place}"


def listed(lines: list[str], most: int = 20) -> str:
    """Indented lines for a message, cut off after `most`."""
    rest = [f"... and {len(lines) - most} more"] if len(lines) > most else []
    return "".join(f"\n  {line}" for line in lines[:most] + rest)
