"""An experiment, as a TOML file or as keyword arguments."""

import os
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from tceem_avalanche.errors import TceemError, unknown_name
from tceem_avalanche.experts.training import Training
from tceem_avalanche.options import Count, Index, NonNegative

MAX_SEEDS = 1000


def _as_list(value: Any) -> Any:
    return list(value) if isinstance(value, list | tuple) else [value]


def _labelled_streams(value: Any) -> list[tuple[str | None, Any]]:
    """Each stream with the user's name for it, if they are given as a dict."""
    pairs = value.items() if isinstance(value, dict) else ((None, one) for one in _as_list(value))
    return [(name, os.fspath(s) if isinstance(s, os.PathLike) else s) for name, s in pairs]


def _comma_list(value: Any) -> Any:
    return [p.strip() for p in value.split(",") if p.strip()] if isinstance(value, str) else value


def _seed_list(value: Any) -> Any:
    if isinstance(value, str) and value.isdecimal():
        value = int(value)
    if type(value) is not int:
        return value
    if not 1 <= value <= MAX_SEEDS:
        raise ValueError(f"give a number of seeds from 1 to {MAX_SEEDS}, or a list of seeds")
    return list(range(value))


def _not_built(value: Any) -> Any:
    if not (isinstance(value, str) or callable(value)):
        raise ValueError("give the class or module:Class, and options as in tceem:NAME:option=1")
    return value


Texts = Annotated[list[str], BeforeValidator(_comma_list)]
#: By method, and then by option: the values to try.
_Grids = dict[str, dict[str, Annotated[list[Any], Field(min_length=1)]]]


class Experiment(BaseModel):
    """Streams x methods x seeds. docs/benchmarking.md describes each key."""

    model_config = ConfigDict(extra="forbid")

    streams: Annotated[
        list[tuple[str | None, Any]], BeforeValidator(_labelled_streams), Field(min_length=1)
    ] = [(None, "split-digits")]
    methods: Annotated[Texts, Field(min_length=1)] | None = None
    seeds: Annotated[list[Index], BeforeValidator(_seed_list), Field(min_length=1)] = [0]
    experiences: Count | None = None
    domains: Texts = []
    data_dir: Path | None = None
    out: Path = Path("results")
    training: Training = Training()
    backbone: str | None = None
    size: Count | None = None
    vary: Annotated[list[Literal["order", "split"]], BeforeValidator(_comma_list)] = []
    grid: _Grids = {}
    ablation: _Grids = {}
    labels: dict[str, str] = {}
    strategies: dict[str, str | Callable[..., Any]] = {}
    selectors: dict[str, Annotated[str | Callable[..., Any], BeforeValidator(_not_built)]] = {}
    metrics: Annotated[list[Any], BeforeValidator(_as_list)] = []
    plugins: Annotated[list[Any], BeforeValidator(_as_list)] = []
    split: Literal["test", "validation"] = "test"
    weigh: Literal["domains", "samples"] = "domains"
    predictions: bool = False
    fdr: Annotated[float, Field(gt=0, lt=1)] = 0.002
    loggers: Annotated[list[Literal["csv", "tensorboard"]], BeforeValidator(_comma_list)] = []
    device: str = "cpu"
    jobs: Count = 1
    threads: Count | None = None
    cluster: str | None = None
    report: bool = True
    cache_gb: NonNegative = 5
    force: bool = False

    @property
    def own_methods(self) -> list[str]:
        """The methods that the user's strategies and selectors stand for."""
        return [*self.strategies, *(f"tceem:{name}" for name in self.selectors)]

    @classmethod
    def read(cls, file: str | os.PathLike[str] | None = None, **overrides: Any) -> Experiment:
        """The settings in `file`, with those `overrides` that are not None in their place."""
        settings = _read_toml(Path(file)) if file is not None else {}
        given = {key: value for key, value in overrides.items() if value is not None}
        if isinstance(given.get("training"), dict) and isinstance(settings.get("training"), dict):
            given["training"] = settings["training"] | given["training"]
        return validated(cls, settings | given)


def validated(model: Any, settings: dict[str, Any]) -> Any:
    """`model` built from `settings`, or an error for the first key or value that is wrong."""
    try:
        return model(**settings)
    except ValidationError as error:
        problem = error.errors()[0]
        *section, key = map(str, problem["loc"])
        if problem["type"] == "extra_forbidden":
            raise unknown_name(
                "setting", key, (Training if section else model).model_fields
            ) from None
        where = ".".join([*section, key])
        raise TceemError(f"Setting {where} = {problem['input']!r}: {problem['msg']}.") from None


def _read_toml(file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise TceemError(f"Cannot read the config {file}: {error.strerror}.") from None
    except ValueError as error:
        raise TceemError(f"{file} is not valid TOML in UTF-8: {error}.") from None
