"""Which of a folder's runs the tables show, and under what names."""

import os
from typing import Any

from tceem_avalanche.files import printable

_Run = dict[str, Any]


def latest(runs: list[_Run]) -> list[_Run]:
    """Of `runs`, oldest first: each stream's latest data and each method's latest settings.

    Other runs stay in the folder, and come back when their experiment is asked for again.
    """
    names = {run["setting"]: run["method"] for run in runs}
    runs = [run | {"method": names[run["setting"]]} for run in runs]
    final = _with_variants_apart([run for run in runs if not run["is_trial"]])
    data = {run["stream"]: run["config"]["data"] for run in final}
    settings = {(run["stream"], run["method"]): run["setting"] for run in final}
    shown = [
        run
        for run in final
        if settings[run["stream"], run["method"]] == run["setting"]
        and data[run["stream"]] == run["config"]["data"]
    ]
    return as_text(shown + _with_variants_apart([run for run in runs if run["is_trial"]]))


def as_text(value: Any) -> Any:
    """`value`, with escapes for the control characters and undecodable bytes in its texts."""
    if isinstance(value, dict):
        return {as_text(key): as_text(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(as_text, value))
    return printable(value) if isinstance(value, str) else value


def _with_variants_apart(runs: list[_Run]) -> list[_Run]:
    """Streams of one name and different settings, such as two orders, get those in their names."""

    def identity(run: _Run) -> tuple[str, ...]:
        config = run["config"]
        return run["stream"], config["data"], config["split"], _text(config.get("vary", []))

    # The same data is the same stream, also after its folder has moved.
    variants = {identity(run): _variant(run["config"]) for run in runs}
    names = {}
    for key, own in variants.items():
        kin = [other for (name, *_), other in variants.items() if name == key[0]]
        differing = {k: v for k, v in own.items() if any(other.get(k) != v for other in kin)}
        if "path" in differing:
            shared = os.path.commonpath([other["path"] for other in kin if "path" in other])
            differing["path"] = os.path.relpath(differing["path"], shared)
        details = ", ".join(f"{name}={value}" for name, value in differing.items())
        names[key] = f"{key[0]} ({details})" if details else key[0]
    return [run | {"stream": names[identity(run)]} for run in runs]


def _variant(config: dict[str, Any]) -> dict[str, str]:
    split = None if config["split"] == "test" else config["split"]
    settings = {**config["stream"], "split": split, "vary": config.get("vary"), "data_dir": None}
    return {name: _text(value) for name, value in settings.items() if value not in (None, [])}


def _text(value: Any) -> str:
    return "+".join(map(str, value)) if isinstance(value, list) else str(value)
