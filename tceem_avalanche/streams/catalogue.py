"""Streams by name, by path, or from the user's own code."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from tceem_avalanche import options as text_options
from tceem_avalanche import registry
from tceem_avalanche.errors import PluginError, TceemError, described, unknown_name
from tceem_avalanche.formats.names import clean_name
from tceem_avalanche.importing import imported
from tceem_avalanche.seeding import seeded
from tceem_avalanche.streams import livdet
from tceem_avalanche.streams.foreign import as_stream
from tceem_avalanche.streams.own import own_stream
from tceem_avalanche.streams.stream import Stream
from tceem_avalanche.streams.varied import benchmark_of

#: These stand for all the two-task streams of the paper's Table 2 or 4.
TABLES = {"livdet-2017-table": "livdet-2017", "livdet-2020-table": "livdet-2020"}


@dataclass(frozen=True)
class StreamSpec:
    """All that a process needs to load a stream."""

    label: str
    #: Returns a `Stream`, or any Avalanche benchmark.
    loader: Callable[..., Any]
    options: dict[str, Any]
    experiences: int | None

    def load(self) -> Stream:
        # A benchmark that shuffles its classes must do so alike in every process.
        with seeded("stream"):
            stream = as_stream(self._made(), self.label)
        return stream if self.experiences is None else stream.first(self.experiences)

    def _made(self) -> Any:
        try:
            return self.loader(**self.options)
        except TceemError:
            raise
        except Exception as error:
            if getattr(self.loader, "__module__", "").startswith("tceem_avalanche."):
                raise
            raise PluginError(f"The stream {self.label} failed: {described(error)}") from error


def data_folder(given: str | os.PathLike[str] | None) -> Path:
    """The torchvision root: as given, else $TCEEM_DATA_DIR, else in the user's cache folder."""
    folder = given or os.environ.get("TCEEM_DATA_DIR") or user_cache_path("tceem-avalanche")
    return Path(folder).expanduser().absolute()


def stream_specs(
    given: Any,
    data_dir: str | os.PathLike[str] | None = None,
    experiences: int | None = None,
    **options: Any,
) -> list[StreamSpec]:
    """The streams that `given` stands for, with checked options.

    It is a benchmark, a function that makes one, or a name, a path or ``module:function`` with
    ``:option=value`` for each option.
    """
    if isinstance(given, str):
        # A path may hold colons, so only those before an option's name divide.
        name, *parts = [given] if os.path.exists(given) else re.split(r":(?=\w+=)", given)
        options = {**dict(part.split("=", 1) for part in parts), **options}
        loader, label = _loader(name), given
        if loader is own_stream:
            options["path"] = path = Path(name).expanduser().absolute()
            label = clean_name(path.resolve().name + given.removeprefix(name))
    else:
        loader = given if callable(given) else lambda: given
        name = label = getattr(given, "__name__", "benchmark")
    accepted = text_options.parameters(loader)
    if "data_dir" in accepted:
        options["data_dir"] = data_folder(data_dir)
    if "experiences" in accepted:
        if experiences:
            options, experiences = {"experiences": experiences, **options}, None
    elif "experiences" in options:
        experiences = text_options.checked(
            Stream.first, {"count": options.pop("experiences")}, name
        )["count"]
    options = text_options.checked(loader, options, name)
    if missing := [n for n, p in accepted.items() if p.default is p.empty and n not in options]:
        raise TceemError(
            f"The stream {name} needs the option {missing[0]}: add :{missing[0]}=... to its name."
        )
    spec = StreamSpec(label, loader, options, experiences)
    if name.lower() not in TABLES:
        return [spec]
    columns = livdet.table_columns(key := TABLES[name.lower()], options)
    return [replace(spec, label=f"{key} {column}", options=own) for column, own in columns.items()]


def _loader(name: str) -> Callable[..., Any]:
    if (key := TABLES.get(name.lower(), name.lower())) in registry.entries("streams"):
        return registry.load("streams", key)
    if Path(name).expanduser().exists():
        return own_stream
    if re.fullmatch(r"[\w.]+:[\w.]+", name):
        return imported(name, "the stream")
    error = unknown_name("stream", name, [*registry.entries("streams"), *TABLES])
    raise TceemError(f"{error} Or give module:function, or a folder or a file that exists.")


def make_stream(
    name: str | os.PathLike[str],
    *,
    data_dir: str | os.PathLike[str] | None = None,
    experiences: int | None = None,
    **options: Any,
) -> Any:
    """The Avalanche benchmark for a stream's name, a folder, a manifest or a table.

    Parameters
    ----------
    name : any of those, with options after colons.
    data_dir : where data sets lie, or are downloaded to.
    experiences : how many the stream is to have.
    options : the stream's own, such as `samples`.

    Examples
    --------
    >>> benchmark = make_stream("split-digits", experiences=2)
    >>> [experience.task_name for experience in benchmark.train_stream]
    ['0-1', '2-3']
    """
    spec, *more = stream_specs(os.fspath(name), data_dir, experiences, **options)
    if more:
        raise TceemError(f"{name} stands for several streams. Leave out -table to make one.")
    return benchmark_of(spec.load())
