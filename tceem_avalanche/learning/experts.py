"""An expert on its way into a record: prepared for the inputs, then trained or adopted."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from tceem_avalanche.data.samples import Samples
from tceem_avalanche.ensemble.task_set import TaskSet
from tceem_avalanche.errors import TceemError
from tceem_avalanche.experts.architectures import Architecture, OwnExpert
from tceem_avalanche.experts.modules import freeze, logits_of, suited_to
from tceem_avalanche.features.base import shared
from tceem_avalanche.features.low_rank import Adapters
from tceem_avalanche.learning.folds import first_fold
from tceem_avalanche.seeding import seeded


@dataclass(frozen=True)
class Expert:
    """A trained network, whose outputs stand for `classes`."""

    network: nn.Module
    classes: Tensor
    architecture: Architecture | None = None
    #: Its logits for the first of the `folds`, from before it trained on that, if they were taken.
    tested: Tensor | None = None
    #: Where they were not: its error on samples that were new to it, if that is known.
    error: float | None = None
    #: Trains another like it on the given samples, for an error that can be believed.
    retrain: Callable[[Samples], nn.Module] | None = None
    #: It was trained elsewhere, on other samples than the task's.
    is_adopted: bool = False
    #: What its task has trained for the shared backbone, if anything.
    adapters: tuple[Adapters, ...] = ()

    @property
    def is_callers(self) -> bool:
        return self.architecture is None or isinstance(self.architecture, OwnExpert)

    def error_on(self, samples: Samples, logits: Tensor | None = None) -> float:
        """By these `logits` for the `samples`, or else by the network's."""
        logits = logits_of(self.network, samples) if logits is None else logits
        found = self.classes[logits[:, : len(self.classes)].argmax(1)]
        return float((found != samples.labels).float().mean())


@torch.no_grad()
def tested_on(held_out: Samples, network: nn.Module) -> Tensor | None:
    """The logits of a `network`, which may be in training; None if there are no finite ones."""
    if not len(held_out):
        return None
    modes = {module: module.training for module in network.modules()}
    logits = logits_of(network.eval(), held_out)
    for module, is_training in modes.items():
        module.training = is_training
    return logits if logits.isfinite().all() else None


def adopted(
    network: nn.Module,
    samples: Samples,
    classes: Sequence[int] | None,
    architecture: Architecture | None = None,
) -> Expert:
    """An expert that was trained elsewhere. By default its outputs are the classes 0, 1, 2..."""
    network = suited_to(freeze(network.to(samples.device)), samples)
    outputs = logits_of(network, Samples(samples.first[None])).shape[1]
    classes = list(range(outputs) if classes is None else classes)
    if len(set(classes)) != outputs or len(classes) != outputs or min(classes) < 0:
        raise TceemError(f"The expert has {outputs} outputs; give as many different classes.")
    if strangers := set(samples.classes.tolist()) - set(classes):
        raise TceemError(
            f"The data has the classes {sorted(strangers)}, for which the expert has no output. "
            "Say which class each output stands for, with classes."
        )
    numbers = torch.tensor(classes, device=samples.device)
    tested = tested_on(first_fold(samples)[1], network)
    return Expert(network, numbers, architecture, tested, is_adopted=True)


def prepared(
    records: TaskSet, architecture: Architecture, samples: Samples, seed: int
) -> Architecture:
    """`architecture` fitted to the inputs, on a backbone that `records` has if one will do."""
    known = [*records.backbones, *records.features.stages]
    architecture = architecture.borrowing(known).chosen_for(samples).borrowing(known).copy()
    with seeded(seed, "features"):
        architecture = architecture.prepare(samples)
    if architecture.features is not None:
        architecture.features = shared(architecture.features, records.backbones)
    return architecture
