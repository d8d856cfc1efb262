"""The names in an experiment, checked without torch or Avalanche."""

import os
import re
from collections.abc import Collection

from tceem_avalanche import options as text_options
from tceem_avalanche import registry
from tceem_avalanche.errors import TceemError, unknown_name

#: Ours, and the keys of `BASELINES`.
METHODS = (
    *("tceem", "direct", "naive", "joint", "cumulative", "ewc", "online-ewc", "si", "mas", "lwf"),
    *("gem", "agem", "replay", "gdumb", "der", "bic", "generative-replay", "slda", "ncm", "fecam"),
    *("ranpac", "s-prompts", "l2p", "ease", "duct", "expert-gate", "boosted-trees"),
)


def split_method(
    text: str, own: Collection[str], selectors: Collection[str] = ()
) -> tuple[str, list[str], dict[str, str]]:
    """A method's name, any further names, and its options.

    `own` and `selectors` are the names of the user's strategies and selectors.
    """
    names, options = ([text], {}) if text in own else text_options.parse(text)
    name = names[0] if names and names[0] in own else "".join(names[:1]).lower()
    if name not in (*own, *METHODS):
        if name in registry.entries("selectors") or "".join(names[:1]) in selectors:
            raise TceemError(f"{name!r} is a selector. Write the method as tceem:{text}.")
        raise unknown_name("method", name, [*own, *METHODS])
    return name, names[1:], options


def require_stream(given: object) -> None:
    """Refuse a word that is neither a stream's name nor a path. `stream_specs` judges the rest."""
    if not isinstance(given, str) or os.path.exists(given):
        return
    name, known = re.split(r":(?=\w+=)", given)[0], registry.entries("streams")
    is_known = name.lower().removesuffix("-table") in known or ":" in name
    if not (is_known or os.path.exists(os.path.expanduser(name))):
        error = unknown_name("stream", name, known)
        raise TceemError(f"{error} Or give module:function, or a folder or a file that exists.")
