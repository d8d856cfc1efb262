"""The checks. Each one's docstring says what to fix when it fails."""

import copy
import json
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from safetensors.torch import load, save
from torch import Tensor

from tceem_avalanche.checks.toy import TASKS, Toy, ToyFeatures
from tceem_avalanche.data.samples import Samples
from tceem_avalanche.errors import PluginError, TceemError
from tceem_avalanche.formats.model_file.encoding import Decoder, Encoder


def _require(condition: Any, problem: str) -> None:
    if not condition:
        raise PluginError(problem)


def _output(toy: Toy, inputs: Tensor | None = None) -> Tensor:
    return toy.scores(None if inputs is None else Samples(inputs))


def _same(first: Tensor, second: Tensor) -> bool:
    return torch.allclose(first, second, rtol=1e-3, atol=1e-4 * float(second.abs().median()))


def shape(spec: Any) -> None:
    """Return (n,) from score, or (n, tasks) from a Selector's; (n, classes) from class_scores."""
    toy = Toy(spec).fit()
    _output(toy)
    _output(toy, toy.inputs[:1])


def finite_scores(spec: Any) -> None:
    """Guard divisions and logarithms, also for inputs that are zero, far away or seen in fit."""
    toy = Toy(spec).fit()
    _output(toy, torch.cat([toy.inputs * 0, toy.inputs * 100, *toy.training]))


def separates_easy_tasks(spec: Any) -> None:
    """Make higher scores mean more like the task: negate a distance."""
    toy = Toy(spec).fit()
    if toy.records.routing.selector.reads_inputs:
        share = (_output(toy)[:, :TASKS].argmax(1) == toy.tasks).float().mean()
        _require(share >= 0.9, f"Only {share:.0%} of well separated inputs went to their task.")


def separates_easy_classes(spec: Any) -> None:
    """Make higher class scores mean more like the class, in the order of samples.classes."""
    toy = Toy(spec).fit()
    by_class = _output(toy)[:, TASKS:]
    if by_class.shape[1]:
        own = by_class.unflatten(1, (-1, 2))[torch.arange(len(toy.tasks)), toy.tasks]
        share = (own.argmax(1) == toy.classes).float().mean()
        _require(share >= 0.9, f"Only {share:.0%} of well separated inputs got their class.")


def seeding(spec: Any) -> None:
    """Draw from the global generators of torch, NumPy or random, and only in fit."""
    first, second = Toy(spec).fit(), Toy(spec).fit()
    _require(_same(_output(first), _output(second)), "One seed gave two results.")


def batch_independence(spec: Any) -> None:
    """Score each row on its own: take means and scales from fit, never from the batch."""
    toy = Toy(spec).fit()
    alone = torch.cat([_output(toy, row[None]) for row in toy.inputs[::7]])
    _require(_same(alone, _output(toy)[::7]), "A score changed with the rest of its batch.")


def one_class_tasks(spec: Any) -> None:
    """Do not assume two classes: take them from samples.classes."""
    _output(Toy(spec, sizes=(0, 60)).fit())


def tiny_tasks(spec: Any) -> None:
    """Limit ranks and neighbours to the samples there are, and allow a class of one."""
    _output(Toy(spec, sizes=(2, 1)).fit())


def constant_features(spec: Any) -> None:
    """Give each deviation a floor: a feature may not vary within a task, as a border pixel."""
    toy = Toy(spec)
    for rows in toy.training:
        rows[:, 0] = 0
    _output(toy.fit())


def no_mutation(spec: Any) -> None:
    """Do not change samples in place (x -= mean): other selectors share them."""
    toy, fresh = Toy(spec).fit(), Toy(spec)
    toy.scores(scored := Samples(toy.inputs))
    same = torch.equal(toy.labels, fresh.labels)
    for samples, inputs in zip(
        [*toy.fitted_on, scored], [*fresh.training, fresh.inputs], strict=True
    ):
        same &= torch.equal(samples.features_of(ToyFeatures()), inputs)
        same &= torch.equal(samples.inputs, inputs)
    _require(same, "The samples were changed.")


def forgetting(spec: Any) -> None:
    """In keep(tasks), drop all tasks but those at the given positions."""
    whole = Toy(spec).fit()
    routed = _output(whole)[:, :TASKS].argmax(1) == whole.tasks
    for gone in range(TASKS):
        toy = copy.copy(whole)
        try:
            toy.records = whole.records.without(str(gone))
        except TceemError:  # a selector may refuse
            return
        best = _output(toy)[:, : TASKS - 1].argmax(1)
        if toy.records.routing.selector.reads_inputs:
            right = (best + (best >= gone) == toy.tasks)[routed & (toy.tasks != gone)]
            problem = f"Without task {gone}, inputs of the others no longer went to their own."
            _require((~right).sum() <= 0.1 * len(right), problem)


def state_round_trip(spec: Any) -> None:
    """get_state and set_state must cover all state, and also work before fit."""
    toy, encoder = Toy(spec).fit(), Encoder()
    before, tasks = _output(toy), toy.records.tasks
    root = encoder.encode([toy.records.routing, *(task.in_domain for task in tasks)])
    root, components = json.loads(json.dumps([root, encoder.components]))
    decoder = Decoder(components, load(save(encoder.tensors)), encoder.classes)
    routing, *models = decoder.decode(root)
    loaded = (replace(task, in_domain=model) for task, model in zip(tasks, models, strict=True))
    toy.records = replace(toy.records, routing=routing, tasks=tuple(loaded))
    _require(_same(_output(toy), before), "The scores changed after saving and loading.")


CHECKS: list[Callable[[Any], None]] = [
    shape,
    finite_scores,
    separates_easy_tasks,
    separates_easy_classes,
    seeding,
    batch_independence,
    one_class_tasks,
    tiny_tasks,
    constant_features,
    no_mutation,
    forgetting,
    state_round_trip,
]
