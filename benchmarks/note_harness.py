"""The harness of Schulz's note: class-IL Split MNIST on small draws, with small bagged experts."""

from dataclasses import dataclass

import torch

from tceem_avalanche import ExpertEnsemble, Prediction, metrics
from tceem_avalanche.bench.sharing import SharingEnsemble
from tceem_avalanche.data.cache import Cache
from tceem_avalanche.data.source import Source
from tceem_avalanche.evaluation.quiet import quiet_evaluator
from tceem_avalanche.experts.architectures import MLP
from tceem_avalanche.streams.stream import Stream

TRAIN, CALIBRATION, TEST = 500, 100, 300
# The note gives neither its batch size nor whether its PCA is whitened. These two settings come
# closest to its figures for MSP, NCM and FeCAM.
BATCH = 64
FEATURES = {"raw": "pixels", "pca": "pca-look-ahead:whiten=true", "default": "auto"}


def drawn(data: Source, seed: int) -> Stream:
    """Disjoint training, calibration and test images of each class, in tasks of two classes."""
    order = torch.randperm(len(data), generator=torch.Generator().manual_seed(seed))
    classes = int(data.labels.max()) + 1
    sizes = [TRAIN, CALIBRATION, TEST]
    draws = [order[data.labels[order] == c][: sum(sizes)].split(sizes) for c in range(classes)]
    train, held_out, test = (
        {
            f"{c}-{c + 1}": data.subset(torch.cat([draws[c][i], draws[c + 1][i]]))
            for c in range(0, classes, 2)
        }
        for i in range(3)
    )
    return Stream(train, test, list(map(str, range(classes))), held_out=held_out)


def synthetic(seed: int) -> Source:
    """Twenty Gaussian classes in 50 dimensions: means drawn with deviation 0.3, noise with 1."""
    generator = torch.Generator().manual_seed(seed)
    labels = torch.arange(20).repeat_interleave(TRAIN + CALIBRATION + TEST)
    means = 0.3 * torch.randn(20, 50, generator=generator)
    return Source(means[labels] + torch.randn(len(labels), 50, generator=generator), labels)


@dataclass
class Arm:
    ensemble: ExpertEnsemble
    prediction: Prediction
    correct: torch.Tensor
    accuracy: float
    error: float


class Harness:
    """One draw of the data. Arms with the same experts share them."""

    def __init__(self, data: Source, seed: int) -> None:
        self.stream, self.seed = drawn(data, seed), seed
        self.benchmark, self.cache = self.stream.benchmark(), Cache()
        self.inputs = torch.cat([source.inputs for source in self.stream.test.values()])
        self.labels = torch.cat([source.labels for source in self.stream.test.values()])
        self.tasks = self.labels // 2
        self._arms: dict[tuple[str | None, ...], Arm] = {}

    def arm(
        self, space: str, selector: str, fusion: str = "hard", objective: str | None = None
    ) -> Arm:
        """`space` is what experts and selector read: raw, pca, or our default's features."""
        key = space, selector, fusion, objective
        if key not in self._arms:
            parts = {
                "features": FEATURES[space],
                "selector": selector,
                "fusion": fusion,
                "objective": objective,
            }
            strategy = SharingEnsemble(
                settings={**parts, "on_pca": space == "pca"},
                expert=MLP(32, 1, FEATURES["pca"]) if space == "pca" else MLP(40, 1),
                optimizer=lambda parameters: torch.optim.SGD(parameters, lr=0.1),
                members=5,
                train_epochs=10,
                train_mb_size=BATCH,
                seed=self.seed,
                cache=self.cache,
                evaluator=quiet_evaluator(),
                **parts,
            )
            strategy.train(self.benchmark.train_stream)
            prediction = strategy.model.predict(self.inputs)
            correct = prediction.labels == self.labels
            error = metrics.routing_error(prediction.scores, self.tasks)
            self._arms[key] = Arm(
                strategy.model, prediction, correct, float(correct.double().mean()), error
            )
        return self._arms[key]

    def expert_probabilities(self, arm: Arm) -> torch.Tensor:
        """(n, tasks, outputs)."""
        return torch.stack([expert(self.inputs).softmax(1) for expert in arm.ensemble.experts], 1)
