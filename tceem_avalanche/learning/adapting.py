"""Whether a task gets adapters, and how much they count: both by held-out samples."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from tceem_avalanche.data.samples import Samples
from tceem_avalanche.errors import TceemError
from tceem_avalanche.experts.adapter_training import adapt, probed
from tceem_avalanche.experts.adapters import Adapted, Adapter, Tail, is_adaptable
from tceem_avalanche.experts.architectures import Architecture
from tceem_avalanche.features.transformer import last_class_token
from tceem_avalanche.learning.experts import Expert
from tceem_avalanche.learning.folds import first_fold
from tceem_avalanche.selectors.score_maps import best_temperature

#: Adapters are tried from so many samples on, if the frozen features make so many held-out errors,
LEAST_SAMPLES, _LEAST_ERRORS = 500, 15
#: or if the last class token alone has this many times their loss: the images then do not suit it.
_UNSUITED = 1.25
#: They are kept if they bring the held-out loss down to this share.
_PAYS = 0.9
_RIDGE_ROWS, _PENALTIES = 10_000, (0.003, 0.03, 0.3)


class Adaptation(NamedTuple):
    architecture: Adapter
    tail: Tail
    error: float | None = None
    tested_on: int = 0

    def of(self, expert: Expert) -> Expert:
        """`expert`, a head on the frozen features, with these adapters."""
        head: Any = expert.network
        network = Adapted(self.architecture.features, head.network, self.tail)
        tested = network if self.tested_on else None
        return Expert(network, expert.classes, self.architecture, self.error, tested)


@torch.no_grad()
def adaptation(
    architecture: Architecture | None, samples: Samples, is_plain: bool = True
) -> Adaptation | None:
    """Trained adapters, if `architecture` asks for them, or leaves it open and they pay.

    Call it before the features are read, so that the trunk runs once. `is_plain` is False under
    an objective, and for several members.
    """
    if isinstance(architecture, Adapter):
        if not is_plain:
            raise TceemError("The expert adapter takes no objective and no members. Use head.")
        return _trained(architecture, samples, is_optional=False)
    is_open = getattr(architecture, "tries_adapters", False) and is_plain
    if not (architecture and is_open and is_adaptable(architecture.features)):
        return None
    if len(samples) < LEAST_SAMPLES or len(samples.classes) < 2:
        return None
    trial = Adapter()
    trial.features, trial.shape = architecture.features, architecture.shape  # type: ignore[assignment]
    return _trained(trial, samples, is_optional=True)


def _trained(architecture: Adapter, samples: Samples, is_optional: bool) -> Adaptation | None:
    backbone, (rest, held_out) = architecture.features, first_fold(samples)
    held_out = held_out.subset(torch.where(torch.isin(held_out.labels, rest.classes))[0])
    with backbone.keeping_tokens():
        tail = probed(architecture, rest)
    if not len(held_out):
        if not is_optional:
            adapt(tail, architecture, rest)
        return None if is_optional else Adaptation(architecture, tail)
    judge = _Judge(rest, held_out)
    features, tested = rest.features_of(backbone), held_out.features_of(backbone)
    ridge = judge.ridge(features, tested)
    frozen = judge.calibrated(ridge + judge.calibrated(tail.classify(tested)))
    if is_optional and judge.errors(frozen) < _LEAST_ERRORS:
        alone = (
            judge.ridge(*map(last_class_token, (features, tested))) if backbone.middle else ridge
        )
        if judge.loss(alone) < _UNSUITED * judge.loss(ridge):
            return None
    adapt(tail, architecture, rest)
    logits = torch.cat([tail(backbone, tokens) for tokens in backbone.token_batches(held_out)])
    if not logits.isfinite().all():
        raise TceemError("Training the adapters diverged. Lower their rate, as in adapter:lr=1e-3.")
    temperature = judge.temperature(logits)
    for weights in tail.head.parameters():
        weights.div_(temperature)
    own = judge.calibrated(logits)
    mixes = {n / 4: judge.calibrated(torch.lerp(frozen, own, n / 4)) for n in range(5)}
    lead = min(mixes, key=lambda share: judge.loss(mixes[share]))
    pays = judge.loss(mixes[lead]) < _PAYS * judge.loss(frozen)
    pays &= judge.errors(mixes[lead]) <= judge.errors(frozen)
    if is_optional and not pays:
        return None
    tail.lead.fill_(lead * pays)
    return Adaptation(architecture, tail, judge.errors(own) / len(held_out), len(held_out))


class _Judge:
    """Scores logits for the samples `held_out`, by classifiers that were fitted on `rest`."""

    def __init__(self, rest: Samples, held_out: Samples) -> None:
        self.known, self.targets = (
            torch.searchsorted(rest.classes, part.labels) for part in (rest, held_out)
        )

    def temperature(self, logits: Tensor) -> float:
        return best_temperature([logits], [self.targets], around=float(logits.std()) / 2 + 1e-6)

    def calibrated(self, logits: Tensor) -> Tensor:
        return (logits / self.temperature(logits)).log_softmax(1)

    def loss(self, log_probs: Tensor) -> float:
        """In nats, and one more: a ratio of two tiny losses would be noise."""
        return float(F.nll_loss(log_probs, self.targets, reduction="sum")) + 1

    def errors(self, logits: Tensor) -> int:
        return int((logits.argmax(1) != self.targets).sum())

    def ridge(self, features: Tensor, tested: Tensor) -> Tensor:
        """The log-probabilities of ridge regression, at its best penalty."""
        some = torch.randperm(len(features))[:_RIDGE_ROWS]
        rows = features[some] - (centre := features.mean(0))
        targets = F.one_hot(self.known)[some].float()
        gram, sums = (rows.T @ rows).cpu().double(), (rows.T @ targets).cpu().double()
        found = []
        for penalty in _PENALTIES:
            factor = torch.linalg.cholesky(gram + penalty * torch.eye(len(gram)))
            weights = torch.cholesky_solve(sums, factor).to(rows.dtype).to(rows.device)
            found.append(self.calibrated((tested - centre) @ weights + targets.mean(0)))
        return min(found, key=self.loss)
