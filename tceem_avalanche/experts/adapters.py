"""The expert `adapter`: a linear head, whose task also trains adapters for the shared backbone."""

from typing import Any

from tceem_avalanche.data.samples import Samples
from tceem_avalanche.errors import TceemError
from tceem_avalanche.experts.architectures import Architecture, LinearHead
from tceem_avalanche.features.base import Features
from tceem_avalanche.features.low_rank import is_adaptable
from tceem_avalanche.features.pretrained import Timm
from tceem_avalanche.options import Count, Positive


class Adapter(LinearHead):
    """A linear head, and low-rank adapters (Hu et al., 2022) in all blocks of a vision transformer.

    The head is fitted to the frozen features. The adapters go into the task's record, and the
    backbone answers with the mean of all records' adapters.

    Parameters
    ----------
    features : the `timm` features that all tasks share; by default the ensemble's.
    rank, epochs, lr : of the adapters, which Adam trains.
    """

    features: Timm
    tries_adapters = True

    def __init__(
        self,
        features: str | Features = "timm",
        rank: Count = 8,
        epochs: Count = 2,
        lr: Positive = 1e-3,
    ) -> None:
        super().__init__(features)
        self.rank, self.epochs, self.lr = rank, epochs, lr

    def prepare(self, samples: Samples) -> Architecture:
        if not is_adaptable(super().prepare(samples).features):
            name = getattr(self.features, "model", type(self.features).__name__)
            raise TceemError(
                f"The expert adapter needs a plain vision transformer of timm's, such as the "
                f"default DINOv2-small, and {name} is none. Use the expert head."
            )
        return self


def adaptable_backbone(architecture: Architecture | None) -> Timm | None:
    """The backbone for which a task with the prepared `architecture` may train adapters, if any."""
    if not (isinstance(architecture, LinearHead) and architecture.tries_adapters):
        return None
    backbone: Any = architecture.features
    return backbone if is_adaptable(backbone) else None
