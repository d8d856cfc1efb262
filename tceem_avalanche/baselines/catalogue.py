"""Each baseline as a function of its options and of Avalanche's usual keyword arguments.

The strengths of the regularisers come from the validation runs of benchmarks/tuning.toml.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from avalanche import training
from avalanche.models import MlpVAE
from avalanche.training.plugins import GenerativeReplayPlugin
from torch import nn

from tceem_avalanche.baselines import pretrained, regularisers, repairs
from tceem_avalanche.baselines.slda import BatchedStreamingLDA
from tceem_avalanche.baselines.transformers import Adapted
from tceem_avalanche.baselines.trees import boosted_trees
from tceem_avalanche.errors import TceemError
from tceem_avalanche.evaluation.quiet import quiet_evaluator
from tceem_avalanche.features.moments import require_square_fits
from tceem_avalanche.options import Count, Fraction, NonNegative, Positive
from tceem_avalanche.state import nbytes
from tceem_avalanche.streams.loading import BatchedLoading
from tceem_avalanche.streams.stream import Stream

MEMORY = 4400
_SAMPLES = ("stored samples",)
_POOLED = ("pooled statistics",)


@dataclass(frozen=True)
class Baseline:
    #: Gets model, optimizer, criterion, train_mb_size, train_epochs, eval_mb_size, device and
    #: evaluator, its own options, and the `Stream` if it has a parameter called stream.
    build: Callable[..., Any]
    needs: tuple[str, ...] = ()
    #: Training settings of its own, in place of the common ones.
    training: dict[str, Any] = field(default_factory=dict)
    #: Training settings of its own, where the user gives none.
    defaults: dict[str, Any] = field(default_factory=dict)
    #: What it works on: the experiment's model, frozen features, the timm backbone itself, or the
    #: inputs as they are.
    reads: Literal["model", "features", "backbone", "inputs"] = "model"
    #: Gives a transformer as the first experience has adapted it, whose features are then read.
    adapt: Callable[..., Adapted] | None = None


def _example(stream: Stream) -> torch.Tensor:
    return next(iter(stream.train.values()))[0][0]


def _share(memory: int, stream: Stream) -> int:
    """Samples per experience, such that `memory` are in use while the last one is learned."""
    return max(1, memory // max(1, len(stream.train) - 1))


def naive(**common: Any) -> Any:
    """Fine-tunes one model on each experience in turn: the paper's Fine-Tuned."""
    return training.Naive(**common)


def joint(**common: Any) -> Any:
    """Trains one model on all experiences at once: the paper's Full-Retrain."""
    return training.JointTraining(**common)


def cumulative(**common: Any) -> Any:
    """Goes on training on all data so far."""
    return training.Cumulative(**common)


def ewc(strength: NonNegative = 1e12, **common: Any) -> Any:
    """Elastic weight consolidation."""
    return training.Naive(plugins=[regularisers.EWC(strength)], **common)


def online_ewc(strength: NonNegative = 1e14, decay: Fraction = 1.0, **common: Any) -> Any:
    """EWC with one running importance."""
    return training.Naive(plugins=[regularisers.EWC(strength, "online", decay)], **common)


def si(strength: NonNegative = 3e4, damping: Positive = 0.1, **common: Any) -> Any:
    """Synaptic intelligence."""
    return training.Naive(plugins=[regularisers.SynapticIntelligence(strength, damping)], **common)


def mas(strength: NonNegative = 1e4, **common: Any) -> Any:
    """Memory-aware synapses."""
    return training.Naive(plugins=[regularisers.MAS(strength)], **common)


def lwf(alpha: NonNegative = 4.0, temperature: Positive = 2.0, **common: Any) -> Any:
    """Learning without forgetting."""
    return training.Naive(plugins=[repairs.LwF(alpha, temperature)], **common)


def gem(stream: Stream, memory: Count = MEMORY, margin: NonNegative = 0.5, **common: Any) -> Any:
    """Gradient episodic memory."""
    return training.Naive(plugins=[repairs.GEMPlugin(_share(memory, stream), margin)], **common)


def agem(stream: Stream, memory: Count = MEMORY, sample: Count = 256, **common: Any) -> Any:
    """Averaged GEM."""
    return training.Naive(plugins=[repairs.AGEMPlugin(_share(memory, stream), sample)], **common)


def replay(
    stream: Stream, memory: Count = MEMORY, bytes: Count | None = None, **common: Any
) -> Any:
    """Experience replay. With `bytes`, the memory is what that leaves beside the model."""
    if bytes is not None:
        memory = (bytes - nbytes(common["model"])) // (_example(stream).nbytes + 20)
        if memory < 1:
            raise TceemError(f"{bytes} bytes leave replay no room beside its model. Allow more.")
    return training.Replay(mem_size=memory, **common)


def gdumb(memory: Count = MEMORY, **common: Any) -> Any:
    """Trains from scratch on a class-balanced buffer."""
    return training.GDumb(mem_size=memory, **common)


def der(
    memory: Count = MEMORY, alpha: NonNegative = 0.1, beta: NonNegative = 0.5, **common: Any
) -> Any:
    """Dark experience replay (DER++)."""
    return repairs.DER(mem_size=memory, alpha=alpha, beta=beta, **common)


def bic(stream: Stream, memory: Count = MEMORY, **common: Any) -> Any:
    """Bias correction; in domain-IL it amounts to Replay."""
    # A tenth of the memory is held out, but never more than a tenth of the first experience.
    first = len(next(iter(stream.train.values())))
    plugin = repairs.BiC(mem_size=memory, val_percentage=0.1 * min(1, first / memory))
    return training.Naive(plugins=[plugin], **common)


def generative_replay(stream: Stream, latent: Count = 16, **common: Any) -> Any:
    """Replay from a variational autoencoder."""
    generator = MlpVAE(tuple(_example(stream).shape), latent, device=common["device"])
    generator.decoder.invTrans = nn.Identity()  # Avalanche's assumes normalised MNIST
    batches = next(iter(stream.train.values())).samples("cpu").batches()
    if any(batch.min() < 0 or batch.max() > 1 for batch in batches):
        generator.decoder.decode[-1] = nn.Identity()  # a sigmoid cannot reach them
    vae = training.VAETraining(
        model=generator,
        optimizer=torch.optim.Adam(generator.to(common["device"]).parameters(), 1e-3, fused=True),
        plugins=[GenerativeReplayPlugin(increasing_replay_size=True), BatchedLoading()],
        evaluator=quiet_evaluator(),
        **{name: common[name] for name in ("train_mb_size", "train_epochs", "device")},
    )
    return training.GenerativeReplay(generator_strategy=vae, increasing_replay_size=True, **common)


def slda(stream: Stream, shrinkage: Fraction = 1e-4, **common: Any) -> Any:
    """Streaming linear discriminant analysis of the inputs or features; it has no network."""
    example = _example(stream).flatten()
    require_square_fits(example[None])
    return BatchedStreamingLDA(
        slda_model=nn.Flatten(),
        input_size=len(example),
        num_classes=len(stream.classes),
        shrinkage_param=shrinkage,
        **{name: value for name, value in common.items() if name not in ("model", "optimizer")},
    )


BASELINES = {
    "naive": Baseline(naive),
    "joint": Baseline(joint, (*_SAMPLES, "look-ahead")),
    "cumulative": Baseline(cumulative, _SAMPLES),
    "ewc": Baseline(ewc),
    "online-ewc": Baseline(online_ewc),
    "si": Baseline(si),
    "mas": Baseline(mas),
    "lwf": Baseline(lwf),
    "gem": Baseline(gem, _SAMPLES, {"optimizer": "sgd", "lr": 0.01}),
    "agem": Baseline(agem, _SAMPLES),
    "replay": Baseline(replay, _SAMPLES),
    "gdumb": Baseline(gdumb, _SAMPLES, {"epochs": 30}),
    "der": Baseline(der, _SAMPLES),
    "bic": Baseline(bic, _SAMPLES),
    "generative-replay": Baseline(generative_replay),
    # The batch size does not change SLDA's result, and Avalanche inverts a matrix for each batch.
    "slda": Baseline(slda, _POOLED, {"epochs": 1, "batch": 8192}, reads="features"),
    "ncm": Baseline(pretrained.ncm, _POOLED, {"epochs": 1}, reads="features"),
    "fecam": Baseline(pretrained.fecam, _POOLED, {"epochs": 1}, reads="features"),
    "ranpac": Baseline(
        pretrained.ranpac,
        _POOLED,
        defaults=pretrained.RANPAC_TRAINING,
        reads="features",
        adapt=pretrained.adapt_to_first,
    ),
    "s-prompts": Baseline(
        pretrained.s_prompts, defaults=pretrained.S_PROMPTS_TRAINING, reads="backbone"
    ),
    "l2p": Baseline(pretrained.l2p, defaults=pretrained.L2P_TRAINING, reads="backbone"),
    "ease": Baseline(pretrained.ease, _POOLED, defaults=pretrained.EASE_TRAINING, reads="backbone"),
    "duct": Baseline(pretrained.duct, _POOLED, defaults=pretrained.DUCT_TRAINING, reads="backbone"),
    "expert-gate": Baseline(pretrained.expert_gate),
    "boosted-trees": Baseline(boosted_trees, _SAMPLES, {"epochs": 1}, reads="inputs"),
}
