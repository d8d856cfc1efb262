"""What frozen models have said about the rows of a test set."""

from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor


class KeptAnswers:
    """Each question is put once for each row, however often the test set is evaluated.

    Answers that would take more than `max_bytes` in all are not kept.
    """

    def __init__(self, max_bytes: float) -> None:
        self._room = max_bytes
        #: For each question: which rows are known, and the values of all rows.
        self._kept: dict[Hashable, tuple[Tensor, Tensor]] = {}

    def of(
        self, question: Hashable, rows: Tensor, size: int, compute: Callable[[Tensor], Any]
    ) -> Tensor | None:
        """For `rows` of a set of `size`. `compute` answers for some positions among `rows`."""
        if question not in self._kept:
            return self._first(question, rows, size, compute(torch.arange(len(rows))))
        known, values = self._kept[question]
        if len(new := torch.where(~known[rows])[0]):
            values[rows[new]] = compute(new)
            known[rows[new]] = True
        return values[rows]

    def _first(self, question: Hashable, rows: Tensor, size: int, found: Any) -> Tensor | None:
        """`found` tells what room all answers take. A faulty one goes on to the caller's checks."""
        is_sound = found is not None and found.shape[:1] == rows.shape
        if is_sound and size * found[0].nbytes <= self._room:
            values = found.new_empty(size, *found.shape[1:])
            values[rows] = found
            self._room -= values.nbytes
            self._kept[question] = torch.isin(torch.arange(size), rows), values
        return found
