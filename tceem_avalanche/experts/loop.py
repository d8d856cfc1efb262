"""Training an expert in a plain loop, where there are no Avalanche plugins to call."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tceem_avalanche.data.samples import Samples
from tceem_avalanche.experts.modules import Head, has_batch_norm
from tceem_avalanche.experts.objectives import Objective
from tceem_avalanche.experts.optimizers import OptimizerSpec, optimizer_for
from tceem_avalanche.progress import track


class Loop:
    """Trains `expert`, whose outputs stand for the ascending `classes`."""

    def __init__(
        self,
        expert: nn.Module,
        classes: Tensor,
        optimizer: OptimizerSpec,
        batch: int,
        objective: Objective | None,
    ) -> None:
        self.expert, self.classes, self.batch, self.objective = expert, classes, batch, objective
        self.optimizer = optimizer_for(expert, optimizer)

    @torch.enable_grad()
    def run(self, samples: Samples, epochs: int) -> None:
        if self.optimizer is None or not len(samples):
            return
        network, inputs = self.expert.train(), samples
        for module in network.modules():  # but for one that earlier experts share
            module.training &= any(w.requires_grad for w in module.parameters()) or not hasattr(
                module, "is_frozen"
            )
        targets = torch.searchsorted(self.classes, samples.labels)
        if isinstance(network, Head) and self.objective is None:
            # The frozen features are computed once, and stand in for the inputs.
            inputs = Samples(samples.features_of(network.backbone))
            network = network.network
        mean_weight = 1.0 if samples.weights is None else float(samples.weights.mean())
        is_odd = has_batch_norm(network) and len(samples) % self.batch == 1
        for _ in track(range(epochs if len(samples) > is_odd else 0), "Training"):
            # BatchNorm cannot train on a last batch of one sample.
            for rows in torch.randperm(len(samples))[int(is_odd) :].split(self.batch):
                batch, own = inputs.take(rows), targets[rows]
                logits = network(batch)
                if self.objective is None and samples.weights is not None:
                    losses = F.cross_entropy(logits, own, reduction="none")
                    loss = (losses * samples.weights[rows]).mean() / mean_weight
                elif self.objective is None:
                    loss = F.cross_entropy(logits, own)
                else:
                    loss = self.objective.loss(network, batch, logits, own)
                self.optimizer.zero_grad()
                loss.backward()
                self.optimizer.step()
        self.expert.eval()
