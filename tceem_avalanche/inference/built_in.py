"""The models that answer with no code of the user's, so that nobody can tell when it runs."""

from torch import nn

from tceem_avalanche.experts.modules import Head, reads_floats
from tceem_avalanche.features.oriented import Oriented, SecondOrder
from tceem_avalanche.features.pixels import Pixels
from tceem_avalanche.inference.derived import DerivedParts
from tceem_avalanche.selectors.auto import AutoSelector
from tceem_avalanche.selectors.subspace import Subspace

#: These keep nothing between calls, and read no expert. They are quick beside a backbone.
FEATURES, SELECTORS = (Pixels, Oriented, SecondOrder), (AutoSelector, Subspace)


def is_built_in(parts: DerivedParts) -> bool:
    """Whether they give the default's answer, from experts that are made of torch's own layers."""
    return parts.has_readout and all(
        type(task.extractor) in FEATURES
        and type(task.in_domain) in SELECTORS
        and all(map(_is_stock, task.expert.modules()))
        for task in parts.tasks
    )


def _is_stock(layer: nn.Module) -> bool:
    if layer._forward_hooks or len(layer._forward_pre_hooks) > reads_floats(layer):
        return False
    is_known = type(layer).__module__.startswith(("torch.nn.modules.", "tceem_avalanche."))
    return is_known and not (layer.training or isinstance(layer, Head) or "forward" in vars(layer))
