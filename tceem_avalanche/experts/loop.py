"""Training an expert in a plain loop, where there are no Avalanche plugins to call."""

import torch
from torch import nn
from torch.nn import functional as F

from tceem_avalanche.data.samples import Samples
from tceem_avalanche.experts.first_pass import FirstPass
from tceem_avalanche.experts.modules import Head, has_batch_norm
from tceem_avalanche.experts.objectives import Objective
from tceem_avalanche.experts.optimizers import OptimizerSpec, optimizer_for
from tceem_avalanche.progress import track


class Loop:
    """Trains `expert`, whose outputs stand for the classes of the samples in ascending order."""

    def __init__(
        self, expert: nn.Module, optimizer: OptimizerSpec, batch: int, objective: Objective | None
    ) -> None:
        self.expert, self.batch, self.objective = expert, batch, objective
        self.optimizer = optimizer_for(expert, optimizer)
        #: On the last batches of the first epoch, which were new to the expert.
        self.error: float | None = None

    @torch.enable_grad()
    def run(self, samples: Samples, epochs: int) -> None:
        if self.optimizer is None:
            return
        network, inputs, first_pass = self.expert.train(), samples, FirstPass(len(samples))
        for module in network.modules():
            module.training &= not hasattr(module, "is_frozen")  # one that earlier experts share
        targets = torch.searchsorted(samples.classes, samples.labels)
        if isinstance(network, Head) and self.objective is None:
            # The frozen features are computed once, and stand in for the inputs.
            inputs = Samples(samples.features_of(network.backbone))
            network = network.network
        is_odd = has_batch_norm(network) and len(samples) % self.batch == 1 < len(samples)
        for _ in track(range(epochs), "Training"):
            # BatchNorm cannot train on a last batch of one sample.
            for rows in torch.randperm(len(samples))[int(is_odd) :].split(self.batch):
                batch, own = inputs.take(rows), targets[rows]
                logits = network(batch)
                first_pass.see(logits, own)
                if self.objective is None:
                    loss = F.cross_entropy(logits, own)
                else:
                    loss = self.objective.loss(network, batch, logits, own)
                self.optimizer.zero_grad()
                loss.backward()
                self.optimizer.step()
        self.error = first_pass.error if self.error is None else self.error
        self.expert.eval()
