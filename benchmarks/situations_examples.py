"""Small and incomplete domains as users meet them, the shortlist, and what the readout costs.

FOLDER and --out are those of `situations.py`.
"""

import time
from dataclasses import replace
from pathlib import Path

import situations_data as sets
import torch
from common import learner, load, parser, show
from situations_data import Case, Data
from situations_methods import Ours, logistic

from tceem_avalanche.readout import Statistics
from tceem_avalanche.state import nbytes

RULES = {"default": {}, "subspace + calibrated": {"selector": "subspace", "fusion": "calibrated"}}


def shares(data, cases, with_logistic=False):
    """The mean accuracy of each rule, in %."""
    answers = [Ours(data, **parts) for parts in RULES.values()]
    answers += [lambda case: logistic(data, case)] * with_logistic
    found = [
        torch.cat([answer(case).argmax(1) == data.labels[case.test] for case in cases])
        for answer in answers
    ]
    return [f"{100 * right.float().mean():.1f}" for right in found] + [""] * (not with_logistic)


def digit_rows(data_dir):
    stream = load("split-mnist-class-il:samples=10000", data_dir)
    images = torch.cat([source.inputs for source in stream.train.values()])
    labels = torch.cat([source.labels for source in stream.train.values()])
    data = Data(images, sets.default_features(images), labels, 0 * labels)

    def rows(digits, start, count):
        return torch.cat([torch.where(labels == digit)[0][start:][:count] for digit in digits])

    starts = range(0, 25, 5)
    pairs = [{0: rows([4, 7], start, 5), 1: rows([0, 1], 0, 100)} for start in starts]
    cases = [Case("", train, rows([4, 7], 600, 200)) for train in pairs]
    yield "4 and 7 with five images each, beside 0 and 1 with 100", *shares(data, cases)
    pairs = [{0: torch.cat([rows([4], 0, 500), rows([7], start, 5)])} for start in starts]
    cases = [Case("", train, rows([7], 600, 200)) for train in pairs]
    is_seven = replace(data, labels=(labels == 7).long())
    yield "7 with five images, beside 4 with 500", *shares(is_seven, cases, with_logistic=True)


def photo_rows(folder, cache):
    data = sets.load("office-caltech", folder, cache)
    (train, test), amazon, webcam = sets.split(data, 0, False), 1, 3
    own, is_first_half = test[data.domains[test] == webcam], data.labels[train[webcam]] < 5
    yield "webcam, from amazon alone", *shares(data, [Case("", {0: train[amazon]}, own)])
    halves = [
        {0: train[amazon], 1: train[webcam][half]} for half in (is_first_half, ~is_first_half)
    ]
    yield "with five of its own classes", *shares(data, [Case("", half, own) for half in halves])

    data = sets.load("solar-cells", folder, cache)
    (train, test), good = sets.split(data, 0, False), 1
    for site, name in enumerate(["mono", "poly"]):
        own, before = test[data.domains[test] == site], {0: train[1 - site]}
        after = Case("", before | {1: train[site][data.labels[train[site]] == good]}, own)
        yield f"{name} cells, from the other site alone", *shares(data, [Case("", before, own)])
        yield "with its own good cells", *shares(data, [after])
        defects = replace(after, test=own[data.labels[own] != good])
        yield "its defects alone", *shares(data, [defects])
        sure = [Ours(data, **parts)(defects)[:, good] >= 0.99 for parts in RULES.values()]
        yield (
            "its defects called good at 0.99",
            *(f"{100 * s.float().mean():.1f}" for s in sure),
            "",
        )


def cost_rows(data_dir):
    for name in "split-mnist", "permuted-mnist:experiences=100:samples=2000":
        stream, strategy = load(name, data_dir), learner()
        strategy.train(stream.benchmark().train_stream)
        model, first = strategy.model, next(iter(stream.train.values()))
        features, start = sets.default_features(first.inputs), time.process_time()
        kept, middle = Statistics(features, first.labels), time.process_time()
        readout, end = replace(model.records).panel.readout, time.process_time()
        inputs = torch.cat([source.inputs for source in stream.test.values()])[::5]
        labels = torch.cat([source.labels for source in stream.test.values()])[::5]
        # Each input as a group of its own is scored against every task.
        both = [model.predict(inputs, groups=g).labels for g in (None, range(len(inputs)))]
        yield (
            name,
            f"{middle - start:.2f} s, {nbytes(kept) / 1e6:.1f} MB",
            f"{end - middle:.2f} s, {nbytes(readout) / 1e6:.1f} MB",
            " / ".join(f"{100 * (found == labels).float().mean():.2f}" for found in both),
        )


if __name__ == "__main__":
    options = parser(__doc__, "situations")
    options.add_argument("folder", type=Path)
    arguments = options.parse_args()
    torch.set_num_threads(arguments.threads)
    rows = [*digit_rows(arguments.data_dir), *photo_rows(arguments.folder, arguments.out)]
    show("Examples, %", ["", *RULES, "logistic"], list(map(list, rows)))
    header = ["Stream", "One task's statistics", "The readout", "With the shortlist / without, %"]
    show("Cost", header, list(map(list, cost_rows(arguments.data_dir))))
