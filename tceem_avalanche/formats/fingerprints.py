"""Knowing data again by what a model reads of it, so that other columns make no difference."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from torch import Tensor

from tceem_avalanche.data.overlap import overlaps, tally
from tceem_avalanche.formats.input_format import Format
from tceem_avalanche.formats.labelled import Labelled
from tceem_avalanche.formats.names import name_key, numbered

#: Fewer rows of a coarse table may stand at the start of another by chance.
_LEAST_ROWS = 10
_CHUNK = 2**16


class Fingerprint:
    """What a record keeps of the data that it was learned from. Neither part gives a row away.

    Parameters
    ----------
    data : the labelled inputs.
    shape : the record's format.
    as_given : hash the numbers before they become float32, as files of format 3 have them.
    """

    def __init__(self, data: Labelled, shape: Format, as_given: bool = False) -> None:
        self._data, self.digests = data, data.inputs.digests(shape, as_given)

    @cached_property
    def origin(self) -> str:
        """A digest of the inputs, labels and weights, in any order of rows."""
        return self.origin_of(slice(None))

    @property
    def tallies(self) -> tuple[Tensor, ...]:
        """What finds a part of these inputs in other data. Empty if rows repeat by chance."""
        counted = tally(self.digests)
        return () if counted is None else (counted,)

    def origin_of(self, rows: slice) -> str:
        """The `origin` of these rows alone."""
        labels, digests = self._data.label[rows], self.digests[rows]
        codes = numbered(labels)
        names = labels[np.unique(codes, return_index=True)[1]]
        uses = Counter(map(name_key, names))
        keys = np.array([name if uses[name_key(name)] > 1 else name_key(name) for name in names])
        order = np.lexsort((keys.argsort().argsort()[codes], digests))
        # The text of the sorted list of pairs, a chunk at a time.
        digest = hashlib.sha256()
        for start in range(0, len(order), _CHUNK):
            part = order[start : start + _CHUNK]
            pairs = zip(digests[part].tolist(), keys[codes[part]].tolist(), strict=True)
            digest.update(((", " if start else "[") + repr(list(pairs))[1:-1]).encode())
        digest.update(b"]")
        if self._data.weights is not None:
            weights = self._data.weights[rows]
            digest.update(weights[np.lexsort((weights, digests))].astype(np.float32).tobytes())
        return digest.hexdigest()


class Recogniser:
    """Compares `data` with the `Fingerprint` of each of a model's records."""

    def __init__(self, data: Labelled) -> None:
        self._data = data
        self._by_format: dict[str, list[Fingerprint]] = {}

    def is_same(self, shape: Format, origins: Sequence[str]) -> bool:
        """Whether a record of the format `shape`, with these `origins`, learned just this data."""
        return any(own.origin in origins for own in self._fingerprints(shape))

    def overlaps(
        self, shape: Format, origins: Sequence[str], tallies: Sequence[Tensor], size: int
    ) -> bool:
        """Whether such a record, of `size` samples, and the data share a good part of either.

        A tally cannot find a few rows among many. But a table grows at one of its ends.
        """
        ends = (slice(size), slice(-size, None)) if _LEAST_ROWS <= size < len(self._data) else ()
        return self.is_same(shape, origins) or any(
            any(own.origin_of(rows) in origins for rows in ends)
            or any(overlaps(counted, own.digests) for counted in tallies)
            for own in self._fingerprints(shape)
        )

    def _fingerprints(self, shape: Format) -> list[Fingerprint]:
        if (key := repr(shape)) not in self._by_format:
            self._by_format[key] = [Fingerprint(self._data, shape, way) for way in (False, True)]
        return self._by_format[key]
