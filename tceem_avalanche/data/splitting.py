"""Dividing a user's images into training and test sets, and checking a given division."""

import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from tceem_avalanche.data.holdout import stratified_split
from tceem_avalanche.data.records import TEST, TRAIN, Record
from tceem_avalanche.errors import TceemError, TceemWarning, listed

TEST_SHARE = 0.2


def with_splits(records: Sequence[Record], digests: Sequence[str], seed: int) -> list[Record]:
    """Give a split to the domains that have none. A subject or a copied file stays on one side."""
    divided = {record.domain for record in records if record.split}
    if strays := [record for record in records if record.domain in divided and not record.split]:
        raise TceemError(
            f"The domain {strays[0].domain!r} has a train/test split, but these images are on "
            f"neither side. Give them one:{listed(list(map(str, strays)))}"
        )
    rows = [row for row, record in enumerate(records) if not record.split]
    result = list(records)
    if rows:
        tested = {rows[place] for place in _test_rows([records[row] for row in rows], seed)}
        trained = {digests[row] for row in rows if row not in tested}
        for row in rows:
            is_copy = digests[row] in trained and not records[row].subject
            split = TEST if row in tested and not is_copy else TRAIN
            result[row] = replace(records[row], split=split)
        trainable = {record.domain for record in result if record.split == TRAIN}
        if untrained := {records[row].domain for row in rows} - trainable:
            raise TceemError(
                f"All subjects of the domain {untrained.pop()!r} fell on the test side. Add a "
                "split column, or try another seed for the stream."
            )
    _warn_of_leaks(result, digests)
    return result


def _test_rows(records: list[Record], seed: int) -> list[int]:
    strata = np.unique([repr((r.domain, r.label)) for r in records], return_inverse=True)[1]
    if not any(record.subject for record in records):
        return stratified_split(torch.from_numpy(strata), TEST_SHARE, seed)[1].tolist()
    from sklearn.model_selection import StratifiedGroupKFold

    if nameless := [record for record in records if not record.subject]:
        raise TceemError(f"{nameless[0].row} names no subject. Name one in every row, or in none.")
    subjects = [record.subject.casefold() for record in records]
    folds = min(round(1 / TEST_SHARE), len(set(subjects)), np.bincount(strata).max())
    if folds < 2:
        raise TceemError("There are too few subjects or images to test on. Add a split column.")
    splitter = StratifiedGroupKFold(folds, shuffle=True, random_state=seed)
    with warnings.catch_warnings(action="ignore"):  # of classes with fewer images than folds
        return next(splitter.split(strata, strata, subjects))[1].tolist()


def _warn_of_leaks(records: Sequence[Record], digests: Sequence[str]) -> None:
    pairs = list(zip(records, digests, strict=True))
    trained = {digest: record for record, digest in pairs if record.split == TRAIN}
    leaks = [
        f"{record} = {trained[digest]}"
        for record, digest in pairs
        if record.split.startswith(TEST) and digest in trained
    ]
    if leaks:
        message = f"{len(leaks)} images are in both train and test, which flatters every method:"
        warnings.warn(message + listed(leaks, most=5), TceemWarning, stacklevel=2)
