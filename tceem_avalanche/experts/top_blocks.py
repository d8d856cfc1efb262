"""The adapted experts that files of model format 3 hold. They answer, and are never trained."""

import torch
from torch import Tensor, nn

from tceem_avalanche.data.samples import Samples
from tceem_avalanche.experts.architectures import LinearHead
from tceem_avalanche.experts.modules import Head, Linear
from tceem_avalanche.features.low_rank import LAYERS, Adapters, adapted_layers, blocks_of
from tceem_avalanche.features.pretrained import Timm

_BLOCKS = 4


class TopBlocks(LinearHead):
    """The architecture of a `TopBlocksExpert`. Only a model file makes one."""

    features: Timm
    rank: int

    def head(self) -> LinearHead:
        """This architecture without its adapters."""
        plain = LinearHead()
        plain.features, plain.shape = self.features, self.shape
        return plain

    def __call__(self, outputs: int, pretrained: bool = True) -> nn.Module:
        return TopBlocksExpert(self, outputs)


class TopBlocksExpert(Head):
    """A head of its own, after adapters of its own in the backbone's last blocks.

    Its head on the frozen features stays, for merging to distil.

    Parameters
    ----------
    architecture : gives the backbone and the rank.
    outputs : the number of classes.
    """

    backbone: Timm

    def __init__(self, architecture: TopBlocks, outputs: int) -> None:
        super().__init__(architecture.features, architecture.network(outputs, pretrained=False))
        self.tail = _Tail(architecture, outputs)

    def read_samples(self, samples: Samples) -> Tensor:
        backbone, tail = self.backbone, self.tail
        downs, ups = ([pair.get_parameter(n) for pair in tail.adapters] for n in ("down", "up"))
        blocks = Adapters(list(downs), list(ups)).beside(blocks_of(backbone))
        features = samples.map(
            lambda inputs: backbone.encode(backbone.embed(inputs), blocks), backbone.batch_size
        )
        return tail.head((features - tail.centre) * len(tail.centre) ** 0.5)


class _Tail(nn.Module):
    """Room for the stored weights, under their stored names."""

    centre: Tensor

    def __init__(self, architecture: TopBlocks, outputs: int) -> None:
        super().__init__()
        layers = adapted_layers(architecture.features)[len(LAYERS) :][-_BLOCKS * len(LAYERS) :]
        (width,), rank = architecture.shape, architecture.rank
        self.adapters, self.head = nn.ModuleList(), Linear(width, outputs)
        for layer in layers:
            down, up = torch.zeros(rank, layer.in_features), torch.zeros(layer.out_features, rank)
            self.adapters.append(nn.ParameterDict({"down": down, "up": up}))
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("lead", torch.zeros(()))
