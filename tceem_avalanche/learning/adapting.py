"""Whether a task gets adapters: only if its held-out images show a gain."""

import torch
from torch import Tensor

from tceem_avalanche.data.samples import Samples
from tceem_avalanche.experts.adapter_training import trained_adapters
from tceem_avalanche.experts.adapters import Adapter, adaptable_backbone
from tceem_avalanche.experts.architectures import Architecture
from tceem_avalanche.features.low_rank import Adapters
from tceem_avalanche.learning.folds import first_fold
from tceem_avalanche.readout import Readout, Statistics

#: Adapters are tried from so many samples on, if the frozen features make so many held-out errors.
#: With fewer errors, even mending them all would not pass a sign test at 5%.
LEAST_SAMPLES, LEAST_ERRORS = 500, 5
#: They are kept if the gain is so many times its standard error.
_SURE = 2.0
#: The readout that judges them needs no more samples than this.
_JUDGE_ROWS = 10_000


@torch.no_grad()
def adapters_for(architecture: Architecture | None, samples: Samples) -> tuple[Adapters, ...]:
    """The adapters of a task with these `samples`: one set, or none.

    The expert `adapter` always gets them, and the `architecture` that `auto` chooses gets them
    where they pay. They never train on the first of the `folds`, on which a record is measured.
    """
    backbone = adaptable_backbone(architecture)
    if backbone is None or len(samples.classes) < 2:
        return ()
    rest, held_out = first_fold(samples)
    if isinstance(architecture, Adapter):
        return (trained_adapters(architecture, rest),)
    held_out = held_out.subset(torch.where(torch.isin(held_out.labels, rest.classes))[0])
    if len(samples) < LEAST_SAMPLES or len(held_out) < LEAST_ERRORS:
        return ()

    some = rest.at_most(_JUDGE_ROWS)
    statistics = Statistics(some.features_of(backbone), some.labels, some.groups)
    readout = Readout([[("", some.classes, statistics)]])
    targets = torch.searchsorted(rest.classes, held_out.labels)
    frozen = _probabilities(readout, held_out.features_of(backbone))
    if _errors(frozen, targets) < LEAST_ERRORS:
        return ()
    adapters = trained_adapters(Adapter(backbone), rest)
    adapted = _probabilities(readout, adapters.folded_into(backbone).read(held_out))
    return (adapters,) if shows_gain(frozen, adapted, targets) else ()


def shows_gain(before: Tensor, after: Tensor, targets: Tensor) -> bool:
    """Whether the probabilities `after`, (n, classes), beat those `before` on the `targets` (n,).

    They must make fewer errors, and raise the true class's probability by more than chance would.
    """
    gains = (after - before).gather(1, targets[:, None])
    is_sure = gains.mean() > _SURE * gains.std() / len(gains) ** 0.5
    return bool(is_sure) and _errors(after, targets) < _errors(before, targets)


def _probabilities(readout: Readout, features: Tensor) -> Tensor:
    """The mean of the readout's three opinions."""
    reading = readout(features)
    on_draws = (one(reading.rows).softmax(1) for one in (readout.ridge, readout.discriminant))
    return torch.stack([reading.classes, *on_draws]).mean(0)


def _errors(probabilities: Tensor, targets: Tensor) -> int:
    return int((probabilities.argmax(1) != targets).sum())
