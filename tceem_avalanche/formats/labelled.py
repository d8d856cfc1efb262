"""A user's labelled data, whether images, the rows of a table or an array."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from tceem_avalanche.data.source import Source
from tceem_avalanche.formats.arrays import ArrayRows
from tceem_avalanche.formats.image_list import ImageList
from tceem_avalanche.formats.images.entry import ImageEntry
from tceem_avalanche.formats.input_format import Format, label_type_of, with_label_type
from tceem_avalanche.formats.label_types import spelled_type
from tceem_avalanche.formats.names import (
    TRAIN,
    alike_names,
    name_key,
    numbered,
    one_spelling,
    quoted,
)
from tceem_avalanche.formats.pad_labels import PAD_CLASSES, are_pad_labels, pad_label
from tceem_avalanche.formats.table_rows import TableRows, note_joined
from tceem_avalanche.formats.tables.table_format import TableFormat
from tceem_avalanche.progress import console

_COLUMNS = "label", "domain", "split", "subject", "attack_type"
type Inputs = ImageList | TableRows | ArrayRows


def note_alike_classes(classes: Iterable[str]) -> None:
    """Say which classes may be slips of spelling."""
    if alike := alike_names(classes):
        console.print(
            f"Note: {quoted(alike)} are different classes. Give one spelling to those that are not."
        )


@dataclass(frozen=True, eq=False)
class Labelled:
    """Inputs, and for each a text in every other field. The text is empty where none is given."""

    inputs: Inputs
    label: np.ndarray
    domain: np.ndarray
    split: np.ndarray
    subject: np.ndarray
    attack_type: np.ndarray
    #: The classes of all the data that this is a part of.
    source_classes: Sequence[str] = ()
    #: How much each input counts in training; None if all count alike.
    weights: np.ndarray | None = None
    #: Which columns of a table or manifest gave these fields, in words.
    roles: str = ""
    #: The labels' `hidden_type`.
    label_type: str = ""

    @classmethod
    def of(cls, inputs: Inputs, columns: Mapping[str, Sequence[str] | np.ndarray]) -> Labelled:
        """`columns` needs only a label. Domains and subjects that are alike get one spelling."""

        def spelled(name: str) -> np.ndarray:
            if name not in columns:
                return np.broadcast_to(np.array("", dtype=object), len(label))
            spelling = one_spelling(dict.fromkeys(columns[name]))
            return np.array(list(spelling.values()), dtype=object)[numbered(columns[name])]

        note_joined("domains", dict.fromkeys(columns.get("domain", ())))
        label = np.asarray(columns["label"], dtype=object)
        domain, split, subject, attack_type = map(spelled, _COLUMNS[1:])
        return cls(inputs, label, domain, split, subject, attack_type, list(dict.fromkeys(label)))

    @classmethod
    def of_images(cls, entries: Sequence[ImageEntry]) -> Labelled:
        """From folders, whose names are text even if they spell numbers."""
        columns = {name: [getattr(entry, name) for entry in entries] for name in _COLUMNS}
        data = cls.of(ImageList(entries), columns)
        return data if spelled_type(data.classes) == "str" else replace(data, label_type="str")

    def __len__(self) -> int:
        return len(self.label)

    def subset(self, rows: np.ndarray) -> Labelled:
        if len(rows) == len(self) and (np.diff(rows) == 1).all():
            return self
        columns = {name: getattr(self, name)[rows] for name in _COLUMNS}
        weights = None if self.weights is None else self.weights[rows]
        return replace(self, inputs=self.inputs.subset(rows), weights=weights, **columns)

    @property
    def classes(self) -> list[str]:
        return list(dict.fromkeys(self.label))

    @property
    def is_training(self) -> np.ndarray:
        return (self.split == TRAIN) | (self.split == "")

    def domain_rows(self, chosen: np.ndarray | None = None) -> dict[str, np.ndarray]:
        """The rows of each domain in order of appearance, among those of the mask `chosen`."""
        rows = np.arange(len(self)) if chosen is None else np.flatnonzero(chosen)
        numbers = numbered(self.domain[rows])
        parts = np.split(rows[numbers.argsort(kind="stable")], np.bincount(numbers).cumsum()[:-1])
        return {self.domain[part[0]]: part for part in parts if len(part)}

    def without_weightless(self) -> Labelled:
        """Without the training rows whose weight is 0."""
        if self.weights is None:
            return self
        return self.subset(np.flatnonzero((self.weights > 0) | ~self.is_training))

    def rows_of(self, domain: str) -> np.ndarray | None:
        return {name_key(n): rows for n, rows in self.domain_rows().items()}.get(name_key(domain))

    @property
    def looks_like_pad(self) -> bool:
        return are_pad_labels(self.classes, any(self.attack_type))

    def as_pad(self, attacks: Iterable[str] = ()) -> Labelled:
        """Labelled with `PAD_CLASSES`. `attacks` are further names of attack types."""
        numbers = numbered(zip(self.label, self.attack_type, strict=True))
        pairs = [
            pad_label(self.label[row], self.attack_type[row], attacks, self.inputs.place(row))
            for row in np.unique(numbers, return_index=True)[1].tolist()
        ]
        label, attack_type = np.array(pairs, dtype=object)[numbers].T
        return replace(self, label=label, attack_type=attack_type)

    def groups(self) -> np.ndarray | None:
        """Equal numbers for the rows that a subject or a copy links. None if none are linked."""
        groups = self.inputs.copies()
        if len(named := np.flatnonzero(self.subject != "")):
            from scipy.sparse import coo_array, csgraph

            subjects = len(self) + numbered(self.subject[named])
            links = coo_array(
                (np.ones(len(named)), (groups[named], subjects)), (2 * len(self),) * 2
            )
            groups = numbered(csgraph.connected_components(links)[1][groups].tolist())
        return groups if np.bincount(groups).max() > 1 else None

    def format_for(
        self, known: Format | None, size: int | None = None, colour: bool = True
    ) -> Format:
        """How these inputs become tensors, for a new model or one with the format `known`.

        `size` is a new model's image side. Without `colour`, small grey images get one channel.
        """
        known = known or self.inputs.new_format(size, colour, np.flatnonzero(self.is_training))
        shape = self.inputs.completed(known, list(self.domain_rows(self.is_training).values()))
        return with_label_type(shape, label_type_of(known), self.label_type)

    def own_format(
        self, known: Format | None, size: int | None = None, colour: bool = True
    ) -> Format:
        """The format of a record that is learned from these inputs. Arguments as for `format_for`.

        A table's follows from its own rows, and is only checked against the columns of `known`.
        Images and other arrays have the model's format.
        """
        if isinstance(known, TableFormat) and not isinstance(self.inputs, ImageList):
            return with_label_type(self.inputs.own_format(known), self.label_type)
        return self.format_for(known, size, colour)

    def source(
        self, shape: Format, numbers: Mapping[str, int], groups: np.ndarray | None = None
    ) -> Source:
        """`numbers` are those of the classes. `groups` may stand in for these rows' own."""
        inputs = self.inputs.read(shape)
        groups = self.groups() if groups is None else groups
        return Source(
            inputs,
            torch.tensor([numbers[label] for label in self.classes])[numbered(self.label)],
            kinds=self.attack_type.tolist() if set(numbers) <= set(PAD_CLASSES) else None,
            groups=None if groups is None else torch.from_numpy(groups),
            preprocessing=shape.preprocessing,
            weights=None if self.weights is None else torch.from_numpy(self.weights),
        )
