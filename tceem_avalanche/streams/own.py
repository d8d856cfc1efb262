"""Streams from a user's folders, manifest or table."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from tceem_avalanche.errors import TceemError, unknown_name
from tceem_avalanche.formats.column_roles import ColumnRoles
from tceem_avalanche.formats.labelled import Labelled, note_alike_classes
from tceem_avalanche.formats.names import TEST, TRAIN, VALIDATION, natural_order
from tceem_avalanche.formats.pad_labels import PAD_CLASSES
from tceem_avalanche.formats.reading import read_domains
from tceem_avalanche.formats.splitting import with_splits, without_leaks
from tceem_avalanche.options import Count, Index, Names
from tceem_avalanche.streams.stream import Stream


@contextmanager
def _with_stream_options() -> Iterator[None]:
    """The readers' messages name a role as `learn` takes it."""
    try:
        yield
    except TceemError as error:
        if not (role := re.search("--(label|subject|ignore|categories|weight)", str(error))):
            raise
        raise TceemError(f"{error} For a stream, write PATH:{role[1]}=COLUMN.") from None


@_with_stream_options()
def own_stream(
    path: Path,
    domains: Names = (),
    size: Count | None = None,
    seed: Index = 0,
    pad: bool | None = None,
    attacks: Names = (),
    experiences: Count | None = None,
    label: str | None = None,
    domain_column: str | None = None,
    subject: str | None = None,
    weight: str | None = None,
    ignore: Names = (),
    categories: Names = (),
) -> Stream:
    """A stream from a folder of domains, a manifest or a table.

    Parameters
    ----------
    path : the folder or the file.
    domains : picks and orders the domains.
    size : the side to which images are brought.
    seed : of the split into training and test sets, where the data has none.
    pad : whether this is presentation attack detection. By default the labels tell.
    attacks : further labels that are attack types.
    experiences : keeps this many domains, or divides a single domain by class into so many.
    label, domain_column, subject, weight, ignore, categories : as in `ColumnRoles`.
    """
    roles = ColumnRoles(label, domain_column, subject, weight, ignore, categories)
    data = read_domains(path, roles)
    if domains:
        data = data.subset(_rows_of(data, domains))
    if (bool(attacks) or data.looks_like_pad) if pad is None else pad:
        data, classes = data.as_pad(attacks), PAD_CLASSES
    else:
        classes = sorted(data.classes, key=lambda name: (natural_order(name), name))
    if len(classes) < 2:
        raise TceemError(
            f"All {data.inputs.noun} have the class {classes[0]!r}, so an accuracy would say "
            "nothing. Give data of several classes; folders go domain/class/image."
        )
    note_alike_classes(classes)
    if experiences and experiences > 1 and len(set(data.domain)) == 1:
        data = _by_class(with_splits(data, seed), classes, experiences)
    stream = stream_of(data, classes, size, seed)
    return stream.first(experiences) if experiences else stream


def _rows_of(data: Labelled, domains: Names) -> np.ndarray:
    parts = {}
    for name in domains:
        if (rows := data.rows_of(name)) is None:
            raise unknown_name("domain", name, set(data.domain))
        parts[rows[0]] = rows
    return np.concatenate(list(parts.values()))


def _by_class(data: Labelled, classes: list[str], count: int) -> Labelled:
    """`count` domains that take the classes in order, named after their first and last class."""
    if untrained := set(classes) - set(data.label[data.is_training]):
        raise TceemError(
            f"The class {min(untrained)!r} has no training {data.inputs.noun}, so it belongs to no "
            "experience. Add some, or remove the class."
        )
    if count > len(classes):
        raise TceemError(
            f"The data has one domain with {len(classes)} classes, too few for {count} experiences."
        )
    parts = np.array_split(np.array(classes, dtype=object), count)
    names = {c: "-".join(dict.fromkeys(part[[0, -1]])) for part in parts for c in part}
    numbers = {name: number for number, part in enumerate(parts) for name in part}
    data = replace(data, domain=np.array([names[label] for label in data.label], dtype=object))
    return data.subset(np.argsort([numbers[label] for label in data.label], kind="stable"))


def stream_of(data: Labelled, classes: list[str], size: int | None = None, seed: int = 0) -> Stream:
    """Domains become tasks in order of appearance. One without training data only tests."""
    data, left_out = without_leaks(with_splits(data, seed).without_weightless())
    if not (splits := set(data.split)) - {TRAIN, VALIDATION} or TRAIN not in splits:
        raise TceemError(
            f"The data has no {'test' if TRAIN in splits else 'training'} {data.inputs.noun}. Add "
            "some, or give a split with both."
        )
    shape, groups = data.format_for(None, size, colour=False), data.groups()
    numbers = {name: number for number, name in enumerate(classes)}
    stream = Stream({}, {}, classes, left_out=left_out)
    for domain, members in data.domain_rows().items():
        for split in sorted(set(data.split[members])):
            rows = members[data.split[members] == split]
            source = data.subset(rows).source(
                shape, numbers, None if groups is None else groups[rows]
            )
            if split == TRAIN:
                stream.train[domain] = source
            elif split == VALIDATION:
                stream.held_out[domain] = source
            else:
                name = domain + split.removeprefix(TEST).replace("-", " ")
                stream.test[name], stream.test_tasks[name] = source, domain
    return stream
