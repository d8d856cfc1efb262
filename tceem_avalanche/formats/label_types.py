"""Labels come back in the type in which they were given. A model keeps its classes as names."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from tceem_avalanche.formats.tables.cells import number_in, number_text

if TYPE_CHECKING:
    from pandas import Series


def spelled_type(names: Sequence[str]) -> str:
    """The type that all these names spell: bool, int, float or str."""
    if sorted(name.casefold() for name in names) in (["false", "true"], ["false"], ["true"]):
        return "bool"
    if all(re.fullmatch("0|-?[1-9][0-9]{0,18}", n) and abs(int(n)) < 2**63 for n in names):
        return "int"
    numbers = [number_in(name, ".") for name in names]
    is_float = len(set(numbers)) == len(names) and all(
        x is not None and n in (number_text(x), repr(x))
        for x, n in zip(numbers, names, strict=True)
    )
    return "float" if is_float else "str"


def hidden_type(labels: Series, names: Sequence[str]) -> str:
    """The type of `labels` if their `names` spell another, as for "1" and 1.0; else nothing."""
    from pandas.api.types import infer_dtype

    given = {"string": "str", "floating": "float"}.get(infer_dtype(labels.unique().tolist()), "")
    return "" if given == spelled_type(names) else given


def in_given_type(labels: Series, names: Sequence[str], hidden: str = "") -> Series:
    """`labels`, which are among the class `names` or empty, as values of the type that was given.

    `hidden` is the `hidden_type` that the model's format keeps.
    """
    import pandas as pd

    spelled = spelled_type(names)
    kind = hidden if hidden == "str" or (hidden, spelled) == ("float", "int") else spelled
    if kind == "str":
        return labels
    read = {"bool": lambda name: name.casefold() == "true", "int": int, "float": float}[kind]
    values = pd.array(list(map(read, names))).take(
        pd.Index(names).get_indexer(labels), allow_fill=True
    )
    typed = pd.Series(values, labels.index)
    return typed if typed.hasnans and kind != "float" else typed.astype(kind)
