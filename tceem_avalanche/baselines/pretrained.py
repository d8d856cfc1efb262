"""The published methods for frozen backbones. docs/baselines.md lists where ours depart."""

from typing import Any

import torch
from avalanche.training import Naive
from torch import nn

from tceem_avalanche.baselines import prompts
from tceem_avalanche.baselines.closed_form import FeCAM, NearestMean, RandomRidge, closed_form
from tceem_avalanche.baselines.duct import DUCT, DuctTraining
from tceem_avalanche.baselines.ease import EASE
from tceem_avalanche.baselines.expert_gate import ExpertGate
from tceem_avalanche.baselines.schedule import schedule_of
from tceem_avalanche.baselines.stepwise import Stepwise
from tceem_avalanche.baselines.transformers import Adapted, Adapting
from tceem_avalanche.evaluation.quiet import EpochProgress, quiet_evaluator
from tceem_avalanche.experts.training import Training
from tceem_avalanche.features.moments import require_square_fits
from tceem_avalanche.options import Count, Fraction, Index, NonNegative, Positive
from tceem_avalanche.streams.loading import BatchedLoading
from tceem_avalanche.streams.stream import Stream
from tceem_avalanche.streams.varied import benchmark_of

_SGD = {"optimizer": "sgd", "lr": 0.01, "momentum": 0.9, "weight_decay": 5e-4, "schedule": "cosine"}
#: The authors' training settings. L2P's rate is 0.03 for a batch of 256.
RANPAC_TRAINING = _SGD | {"batch": 48, "epochs": 20}
EASE_TRAINING = RANPAC_TRAINING | {"lr": 0.025}
DUCT_TRAINING = _SGD | {"lr": 0.1, "schedule": "constant", "batch": 128, "least_epochs": 15}
S_PROMPTS_TRAINING = _SGD | {"weight_decay": 2e-4, "batch": 128, "least_epochs": 10}
L2P_TRAINING = {"optimizer": "adam", "lr": 0.03 * 16 / 256, "batch": 16, "least_epochs": 5}


def _sizes(stream: Stream) -> tuple[int, int]:
    return next(iter(stream.train.values()))[0][0].numel(), len(stream.classes)


def ncm(stream: Stream, normalise: bool = True, **common: Any) -> Any:
    """The nearest class mean of the frozen features: by angle if `normalise`, else by distance."""
    return closed_form(NearestMean(*_sizes(stream), normalise), common)


def fecam(stream: Stream, shrinkage: Positive = 1.0, normalise: bool = True, **common: Any) -> Any:
    """FeCAM: a Mahalanobis distance for each class, on the frozen features at unit length."""
    require_square_fits(torch.empty(1, _sizes(stream)[0]))
    return closed_form(FeCAM(*_sizes(stream), normalise, shrinkage), common)


def ranpac(stream: Stream, width: Count = 10_000, adapt: bool = True, **common: Any) -> Any:
    """RanPAC: adapters from the first experience, then ridge regression on random features."""
    require_square_fits(torch.empty(1, width))
    return closed_form(RandomRidge(*_sizes(stream), width), common)


def adapt_to_first(
    network: nn.Module, stream: Stream, training: Training, device: str, middle: bool = False
) -> Adapted:
    """RanPAC's first phase: `network` with adapters that the first experience has trained.

    They train on the pooled output. With `middle`, the result reads a middle block too.
    """
    first = next(iter(stream.train.values()))
    model = Adapting(Adapted(network), first.labels.unique()).to(device)
    Naive(
        model=model,
        optimizer=training.make_optimizer(model.parameters()),
        train_mb_size=training.batch,
        train_epochs=training.epochs_for(len(first)),
        device=device,
        plugins=[*schedule_of(training), EpochProgress(), BatchedLoading()],
        evaluator=quiet_evaluator(),
    ).train(benchmark_of(stream.first(1)).train_stream)
    model.adapted.middle = middle
    return model.adapted


def ease(stream: Stream, width: Count = 64, others: NonNegative = 0.1, **common: Any) -> Any:
    """EASE: adapters for each experience, and class means in the space of each; for class-IL."""
    return Stepwise(**common | {"model": EASE(common["model"], len(stream.classes), width, others)})


def duct(
    stream: Stream,
    merge: Positive = 0.25,
    transport: Fraction = 0.25,
    entropy: Positive = 0.1,
    backbone_rate: Positive = 0.01,
    head_epochs: Index | None = None,
    **common: Any,
) -> Any:
    """DUCT: fine-tuned backbones merged into one, and transported heads; for domain-IL."""
    common["model"] = DUCT(common["model"], len(stream.classes), merge, transport, entropy)
    return DuctTraining(backbone_rate=backbone_rate, head_epochs=head_epochs, **common)


def s_prompts(stream: Stream, length: Count = 10, clusters: Count = 5, **common: Any) -> Any:
    """S-Prompts: a prompt and a head for each experience, chosen by k-means centres."""
    model = prompts.SPrompts(common["model"], len(stream.classes), length, clusters)
    return Stepwise(**common | {"model": model})


def l2p(
    stream: Stream,
    pool: Count = 10,
    length: Count = 5,
    top: Count = 4,
    pull: NonNegative = 1.0,
    **common: Any,
) -> Any:
    """Learning to prompt: a pool of prompts, from which each image takes a few."""
    model = prompts.L2P(common["model"], len(stream.classes), pool, length, top, pull)
    return Stepwise(**common | {"model": model})


def expert_gate(code: Count = 100, threshold: float = 0.85, **common: Any) -> Any:
    """Expert Gate: an expert for each experience, chosen by autoencoders."""
    return Stepwise(**common | {"model": ExpertGate(common["model"], code, threshold)})
