"""Streams by name or path."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from tceem_avalanche import options as text_options
from tceem_avalanche.data.records import clean_name
from tceem_avalanche.errors import TceemError, unknown_name
from tceem_avalanche.streams import livdet, standard
from tceem_avalanche.streams.own import own_stream
from tceem_avalanche.streams.stream import Stream
from tceem_avalanche.streams.synthetic import synthetic_pad

STREAMS: dict[str, Callable[..., Stream]] = {
    "split-digits": standard.split_digits,
    "split-mnist": standard.split_mnist,
    "split-mnist-class-il": standard.split_mnist_class_il,
    "split-fashion": standard.split_fashion,
    "permuted-mnist": standard.permuted_mnist,
    "rotated-mnist": standard.rotated_mnist,
    "synthetic-pad": synthetic_pad,
    "livdet-2017": livdet.livdet_2017,
    "livdet-2020": livdet.livdet_2020,
}
#: These stand for all the two-task streams of the paper's Table 2 or 4.
TABLES = {"livdet-2017-table": "livdet-2017", "livdet-2020-table": "livdet-2020"}


@dataclass(frozen=True)
class StreamSpec:
    """All that a process needs to load a stream."""

    label: str
    loader: Callable[..., Stream]
    options: dict[str, Any]
    experiences: int | None

    def load(self) -> Stream:
        stream = self.loader(**self.options)
        return stream if self.experiences is None else stream.first(self.experiences)


def data_folder(given: str | os.PathLike[str] | None) -> Path:
    """The torchvision root: as given, else $TCEEM_DATA_DIR, else in the user's cache folder."""
    folder = given or os.environ.get("TCEEM_DATA_DIR") or user_cache_path("tceem-avalanche")
    return Path(folder).expanduser().absolute()


def stream_specs(
    text: str,
    data_dir: str | os.PathLike[str] | None = None,
    experiences: int | None = None,
    **options: Any,
) -> list[StreamSpec]:
    """The streams that ``name-or-path[:option=value...]`` stands for, with checked options."""
    # A path may hold colons, so only those before an option's name divide.
    name, *parts = [text] if os.path.exists(text) else re.split(r":(?=\w+=)", text)
    options = {**dict(part.split("=", 1) for part in parts), **options}
    key, label = TABLES.get(name.lower(), name.lower()), text
    if key in STREAMS:
        loader = STREAMS[key]
    elif (path := Path(name).expanduser().absolute()).exists():
        loader, options = own_stream, {**options, "path": path}
        label = clean_name(path.resolve().name + text.removeprefix(name))
    else:
        error = unknown_name("stream", name, [*STREAMS, *TABLES])
        raise TceemError(f"{error} Or give the path of a folder or a manifest that exists.")
    accepted = text_options.parameters(loader)
    if "data_dir" in accepted:
        options["data_dir"] = data_folder(data_dir)
    if "experiences" in accepted:
        default = accepted["experiences"].default
        options, experiences = {"experiences": experiences or default, **options}, None
    elif "experiences" in options:
        experiences = text_options.checked(
            Stream.first, {"count": options.pop("experiences")}, name
        )["count"]
    options = text_options.checked(loader, options, name)
    if missing := [n for n, p in accepted.items() if p.default is p.empty and n not in options]:
        raise TceemError(
            f"The stream {name} needs the option {missing[0]}: add :{missing[0]}=PATH."
        )
    spec = StreamSpec(label, loader, options, experiences)
    if name.lower() not in TABLES:
        return [spec]
    columns = livdet.table_columns(key, options)
    return [replace(spec, label=f"{key} {column}", options=own) for column, own in columns.items()]


def make_stream(
    name: str | os.PathLike[str],
    *,
    data_dir: str | os.PathLike[str] | None = None,
    experiences: int | None = None,
    **options: Any,
) -> Any:
    """The Avalanche benchmark for a stream's name, a folder, a manifest or a table.

    Examples
    --------
    >>> benchmark = make_stream("split-digits", experiences=2)
    >>> [experience.task_name for experience in benchmark.train_stream]
    ['0-1', '2-3']
    """
    spec, *more = stream_specs(os.fspath(name), data_dir, experiences, **options)
    if more:
        raise TceemError(f"{name} stands for several streams. Leave out -table to make one.")
    return spec.load().benchmark()
