"""Each baseline against its formula, worked out on one weight vector by full-batch descent."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from fitting import fit, weights
from scipy.optimize import nnls
from torch import nn
from torch.func import grad
from torch.nn import functional as F
from toys import WIDTH, blobs

from tceem_avalanche.baselines import BASELINES

STREAM = blobs(size=8, noise=1.5, seed=1)
DATA = [(source.inputs, source.labels) for source in STREAM.train.values()]
STEPS, RATE = 4, 0.05
START = torch.linspace(-0.3, 0.3, 2 * WIDTH)


def linear(classes):
    model = nn.Linear(WIDTH, classes, bias=False)
    model.weight.data = START.view(classes, WIDTH).clone()
    return model


def outputs(w, inputs):
    return inputs @ w.view(2, WIDTH).T


def loss(w, *parts):
    inputs, labels = map(torch.cat, zip(*parts, strict=True))
    return F.cross_entropy(outputs(w, inputs), labels)


def descend(direction, tasks=DATA, restart=False):
    """`direction(w, data, past)` is the step's gradient; `past` holds each earlier task's path."""
    w, past = START, []
    for data in tasks:
        path = [START if restart else w]
        for _ in range(STEPS):
            path.append(path[-1] - RATE * direction(path[-1], data, past))
        w = path[-1]
        past.append(SimpleNamespace(data=data, path=path, w=w))
    return w


def naive(w, data, past):
    return loss(w, data)


def all_so_far(w, data, past):
    return loss(w, data, *(task.data for task in past))


def fisher(task):
    return grad(loss)(task.w, task.data) ** 2


def ewc(w, data, past):
    return loss(w, data) + sum(9 * fisher(task) @ (w - task.w) ** 2 for task in past)


def online_ewc(w, data, past):
    terms = (0.5**age * fisher(task) for age, task in enumerate(reversed(past)))
    return loss(w, data) + sum(9 * term @ (w - past[-1].w) ** 2 for term in terms)


def si(w, data, past):
    total = loss(w, data)
    for task in past:
        steps = zip(task.path, task.path[1:], strict=False)
        gain = sum(grad(loss)(old, task.data) * (old - new) for old, new in steps)
        importance = gain.clamp(min=0) / ((task.w - task.path[0]) ** 2 + 0.1)
        total = total + 9 / 2 * importance @ (w - past[-1].w) ** 2
    return total


def mas(w, data, past):
    if not past:
        return loss(w, data)
    # The gradient of the mean of |Wx|² is 2 W XᵀX / n.
    own = [(2 * outputs(t.w, t.data[0]).T @ t.data[0] / 8).abs().flatten() for t in past]
    return loss(w, data) + torch.stack(own).mean(0) @ (w - past[-1].w) ** 2


def lwf(w, data, past):
    if not past:
        return loss(w, data)
    teacher = (outputs(past[-1].w, data[0]) / 2).softmax(1)
    return loss(w, data) + 4 * F.cross_entropy(outputs(w, data[0]) / 2, teacher)


def der(w, data, past):
    if not past:
        return loss(w, data)
    now = torch.cat([outputs(w, task.data[0]) for task in past])
    then = torch.cat([outputs(task.w, task.data[0]) for task in past])
    return loss(w, data) + 0.1 * ((now - then) ** 2).mean() + 0.5 * loss(w, *(t.data for t in past))


def agem(w, data, past):
    step = grad(loss)(w, data)
    if not past:
        return step
    reference = grad(loss)(w, *(task.data for task in past))
    return step - (step @ reference).clamp(max=0) / (reference @ reference) * reference


def gem(w, data, past):
    step = grad(loss)(w, data)
    references = [grad(loss)(w, task.data) for task in past]
    if all(step @ reference >= 0 for reference in references):
        return step
    # The dual: the least |Gᵀv + g|² + |v|² / 1000 over v of at least the margin, 0.5.
    matrix = np.vstack([torch.stack(references, 1), np.eye(len(past)) / 1000**0.5])
    target = -np.append(step, np.zeros(len(past))) - 0.5 * matrix.sum(1)
    factors = 0.5 + nnls(matrix, target)[0]
    return step + sum(float(f) * r for f, r in zip(factors, references, strict=True))


EXPECTED = {
    "naive": ({}, lambda: descend(grad(naive))),
    "joint": ({}, lambda: descend(grad(lambda w, *_: loss(w, *DATA)), DATA[:1])),
    "cumulative": ({}, lambda: descend(grad(all_so_far))),
    "replay": ({}, lambda: descend(grad(all_so_far))),
    "gdumb": ({}, lambda: descend(grad(all_so_far), restart=True)),
    "ewc": ({"strength": 9}, lambda: descend(grad(ewc))),
    "online-ewc": ({"strength": 9, "decay": 0.5}, lambda: descend(grad(online_ewc))),
    "si": ({"strength": 9}, lambda: descend(grad(si))),
    "mas": ({"strength": 1}, lambda: descend(grad(mas))),
    "lwf": ({}, lambda: descend(grad(lwf))),
    "der": ({}, lambda: descend(grad(der))),
    "agem": ({}, lambda: descend(agem)),
    "gem": ({}, lambda: descend(gem)),
}


@pytest.mark.parametrize("name", EXPECTED)
def test_a_baseline_ends_where_its_formula_does(name):
    options, expected = EXPECTED[name]
    build = BASELINES[name].build
    found = weights(fit(build, STREAM, linear, train_mb_size=99, train_epochs=STEPS, **options))
    torch.testing.assert_close(found, expected(), atol=2e-5, rtol=0)
    assert name == "naive" or (found - EXPECTED["naive"][1]()).abs().max() > 1e-3


def test_gems_gradient_in_parts_is_that_of_the_whole_memory():
    strategy = fit(BASELINES["gem"].build, STREAM, linear, train_mb_size=3)
    plugin = strategy.plugins[0]
    plugin.before_training_iteration(strategy)
    expected = [grad(loss)(weights(strategy).detach(), data) for data in DATA]
    torch.testing.assert_close(plugin.G, torch.stack(expected))


def test_bic_with_shared_labels_is_replay_on_what_it_does_not_hold_out():
    stream = blobs(size=40, noise=1.5)
    options = {"train_mb_size": 999, "train_epochs": STEPS}
    bic, replay, plain = (
        weights(fit(BASELINES[name].build, stream, linear, **options))
        for name in ("bic", "replay", "naive")
    )
    assert (bic - replay).norm() < 0.3 * (plain - replay).norm()
