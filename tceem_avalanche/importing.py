"""The user's own code, named as ``module:function``."""

import pkgutil
import sys
from collections.abc import Callable
from typing import Any

from tceem_avalanche.errors import TceemError


def imported(given: str | Callable[..., Any], purpose: str) -> Callable[..., Any]:
    if not isinstance(given, str):
        return given
    if "" not in sys.path:  # as with `python -m`, a module in the current folder is found
        sys.path.append("")
    try:
        return pkgutil.resolve_name(given)
    except Exception as error:
        raise TceemError(
            f"Cannot import {given!r} for {purpose} ({error}). Write it as module:function, with "
            "the module installed or in the current folder."
        ) from error
