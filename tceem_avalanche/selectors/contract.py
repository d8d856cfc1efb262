"""Holding a selector to its contract."""

import torch
from torch import Tensor

from tceem_avalanche.data.samples import Samples
from tceem_avalanche.errors import PluginError
from tceem_avalanche.selectors.base import Selector
from tceem_avalanche.selectors.per_task import selector_name


def read_selector(
    selector: Selector, samples: Samples, widths: list[int]
) -> tuple[Tensor, list[Tensor] | None]:
    """The selector's scores and class scores, checked against its contract."""
    # First, as `score` may derive from them and would get the blame for their faults.
    class_scores = _class_scores(selector, samples, widths)
    return _checked(selector.score(samples), selector, "score", samples, len(widths)), class_scores


def _class_scores(selector: Selector, samples: Samples, widths: list[int]) -> list[Tensor] | None:
    if (parts := selector.class_scores(samples)) is None:
        return None
    if len(parts) != len(widths):
        raise PluginError(f"{selector_name(selector)}: class_scores must give a tensor per task.")
    pairs = zip(parts, widths, strict=True)
    return [_checked(part, selector, "class_scores", samples, k) for part, k in pairs]


def _checked(values: Tensor, selector: Selector, method: str, samples: Samples, k: int) -> Tensor:
    if torch.compiler.is_exporting():
        return values.float()
    values = torch.as_tensor(values, device=samples.device).float()
    if values.shape != (len(samples), k):
        problem = f"the shape {tuple(values.shape)} where {(len(samples), k)} was expected"
    elif not values.isfinite().all():
        problem = "NaN or infinite values; look for a division by zero or a log of zero"
    else:
        return values
    raise PluginError(f"The {method} of the selector {selector_name(selector)} gave {problem}.")
