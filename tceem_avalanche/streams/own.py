"""Streams from a user's folders or manifest."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from tceem_avalanche.data.folders import read_domains
from tceem_avalanche.data.images import ImageFiles, ImageFormat, inspect_images
from tceem_avalanche.data.pad_labels import PAD_CLASSES, looks_like_pad, with_pad_labels
from tceem_avalanche.data.records import (
    TEST,
    TRAIN,
    VALIDATION,
    Record,
    natural_order,
    one_spelling,
)
from tceem_avalanche.data.source import Source
from tceem_avalanche.data.splitting import with_splits
from tceem_avalanche.errors import TceemError, unknown_name
from tceem_avalanche.options import Count, Index, Names
from tceem_avalanche.streams.stream import Stream


def own_stream(
    path: Path,
    domains: Names = (),
    size: Count | None = None,
    seed: Index = 0,
    pad: bool | None = None,
    attacks: Names = (),
) -> Stream:
    """A folder of domains, or a manifest."""
    records = read_domains(path)
    if domains:
        found = {record.domain.casefold(): record.domain for record in records}
        for name in domains:
            if name.casefold() not in found:
                raise unknown_name("domain", name, found.values())
        order = dict.fromkeys(name.casefold() for name in domains)
        records = [r for name in order for r in records if r.domain.casefold() == name]
    is_pad = (bool(attacks) or looks_like_pad(records)) if pad is None else pad
    if is_pad:
        return from_records(with_pad_labels(records, attacks), PAD_CLASSES, size, seed)
    spelling = one_spelling(record.label for record in records)
    records = [replace(record, label=spelling[record.label]) for record in records]
    return from_records(records, sorted(set(spelling.values()), key=natural_order), size, seed)


def from_records(
    records: Sequence[Record], classes: list[str], size: int | None = None, seed: int = 0
) -> Stream:
    """Domains become tasks in order of appearance. One without training images only tests."""
    spelling = one_spelling(record.domain for record in records)
    records = [replace(record, domain=spelling[record.domain]) for record in records]
    images = inspect_images(records)
    digests = [image.digest for image in images]
    records = with_splits(records, digests, seed)
    files = ImageFiles(records, digests, ImageFormat.suiting(images, size))
    rows: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for row, record in enumerate(records):
        rows[record.domain][record.split].append(row)
    numbers = {name: number for number, name in enumerate(classes)}
    stream = Stream({}, {}, classes)
    for domain, splits in rows.items():
        for split, members in sorted(splits.items()):
            part = files.subset(members)
            labels = torch.tensor([numbers[record.label] for record in part.records])
            kinds = [record.attack_type for record in part.records] if stream.is_pad else None
            source = Source(part.loaded_if_small(), labels, kinds)
            if split == TRAIN:
                stream.train[domain] = source
            elif split == VALIDATION:
                stream.held_out[domain] = source
            else:
                name = domain + split.removeprefix(TEST).replace("-", " ")
                stream.test[name], stream.test_tasks[name] = source, domain
    if not stream.train or not stream.test:
        missing = "test" if stream.train else "training"
        raise TceemError(f"The data has no {missing} images. Add some, or give a split with both.")
    return stream
