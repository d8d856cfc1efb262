"""Dividing a user's data into training and test sets, so that no test sample was trained on."""

from dataclasses import replace

import numpy as np
import torch

from tceem_avalanche.data.holdout import stratified_split
from tceem_avalanche.errors import TceemError, listed
from tceem_avalanche.formats.labelled import Labelled
from tceem_avalanche.formats.names import TEST, TRAIN, VALIDATION, numbered

TEST_SHARE = 0.2
COPIES, SUBJECTS = "copies of training samples", "samples of training subjects"


def with_splits(data: Labelled, seed: int) -> Labelled:
    """Give a split to the domains that have none. A subject or a copy stays on one side.

    Where the given splits have no test set, their validation sets become that.
    """
    split, domains = data.split.copy(), numbered(data.domain)
    is_open = split == ""
    if len(strays := np.flatnonzero(is_open & np.isin(domains, domains[~is_open]))):
        raise TceemError(
            f"The domain {data.domain[strays[0]]!r} has a train/test split, but these "
            f"{data.inputs.noun} are on neither side. Give them one:"
            + listed([data.inputs.place(row) for row in strays.tolist()])
        )
    if set(split) <= {"", TRAIN, VALIDATION}:
        split[split == VALIDATION] = TEST
    if len(rows := np.flatnonzero(is_open)):
        if any(data.subject[rows]) and len(nameless := rows[data.subject[rows] == ""]):
            raise TceemError(
                f"{data.inputs.place(nameless[0])} names no subject. Name one in every row, or in "
                "none."
            )
        groups = data.groups()
        strata = _strata(data.domain[rows], data.label[rows])
        linked = None if groups is None else torch.from_numpy(groups[rows])
        split[rows] = TRAIN
        split[rows[stratified_split(strata, TEST_SHARE, seed, linked)[1].numpy()]] = TEST
        if groups is not None and len(bare := np.setdiff1d(domains[rows], domains[split == TEST])):
            raise TceemError(
                f"The domain {data.domain[domains == bare[0]][0]!r} has too few subjects or "
                f"distinct {data.inputs.noun} to test on some and train on others. Add more; or, "
                "if a subject may be on both sides, remove the subject column."
            )
    return replace(data, split=split)


def _strata(domains: np.ndarray, labels: np.ndarray) -> torch.Tensor:
    """A number for each pair of domain and class, whatever the order of the rows."""
    numbers = numbered(zip(domains, labels, strict=True))
    names = [repr((domains[row], labels[row])) for row in np.unique(numbers, return_index=True)[1]]
    return torch.from_numpy(np.unique(names, return_inverse=True)[1][numbers])


def without_leaks(data: Labelled) -> tuple[Labelled, dict[str, int]]:
    """Without the test and validation samples that a model would have seen, and their counts.

    A sample is seen if it, or its subject, is in the training data of any domain. Calibration
    sees the validation data, so that counts against the test data too.
    """
    stage = np.where(data.is_training, 0, np.where(data.split == VALIDATION, 1, 2))
    subjects = np.where(
        data.subject == "", len(data) + np.arange(len(data)), numbered(data.subject)
    )
    kept, left_out = np.ones(len(data), dtype=bool), {}
    for reason, numbers in (COPIES, data.inputs.copies()), (SUBJECTS, subjects):
        earliest = np.full(numbers.max() + 1, 2)
        np.minimum.at(earliest, numbers, stage)
        if len(leaks := np.flatnonzero(kept & (earliest[numbers] < stage))):
            kept[leaks], left_out[reason] = False, len(leaks)
    domains = numbered(data.domain)
    if len(emptied := np.setdiff1d(domains[stage == 2], domains[kept & (stage == 2)])):
        first = int(np.argmax((domains == emptied[0]) & (stage == 2)))
        raise TceemError(
            f"Nothing is left to test the domain {data.domain[first]!r} on: all its test "
            f"{data.inputs.noun} are {' or '.join(left_out)}, such as {data.inputs.place(first)}. "
            "Split the data anew, or remove its split to have a clean one made."
            + " If a subject may be on both sides, remove the subject column."
            * (SUBJECTS in left_out)
        )
    return data.subset(np.flatnonzero(kept)), left_out
