"""How the readout meets the tasks' own opinion under the `shared` rule.

The weights were chosen on validation data, one setting for all of it.
"""

from dataclasses import replace

import torch
from torch import Tensor

from tceem_avalanche.ensemble.fusion import NEVER, Evidence, Fusion
from tceem_avalanche.readout import Reading

#: No single opinion may put a class or a task further down than this.
_FLOOR = -30
#: Kept for the classes that a domain never showed, since they may look like one that it did.
RESERVE = 0.015


def routed(routes: Tensor, logits: Tensor, trust: Tensor) -> Tensor:
    """The tasks' logits (n, T), from the readout's `routes` and the selector's `logits`."""
    return routes + 0.4 * trust**2 * logits.clamp_min(_FLOOR)


class Blend(Fusion):
    """The rule for one batch. On a table the selector has no say, since units would sway it."""

    def __init__(self, reading: Reading, is_table: bool) -> None:
        self.reading, self.is_table = reading, is_table

    def informed(self, evidence: Evidence, routes: Tensor) -> Evidence:
        """`evidence`, led by the readout's log-density of each task, (n, T)."""
        if self.is_table:
            evidence = replace(evidence, scores=routes, class_log_probs=None)
        else:
            routes = routed(routes, evidence.logits, self.reading.trust)
            routes = routes.masked_fill(evidence.scores.isneginf(), NEVER)
        return replace(evidence, logits=routes - routes.amax(1, keepdim=True))

    def task_logits(self, evidence: Evidence) -> Tensor:
        return evidence.logits

    def votes(self, experts: Tensor, evidence: Evidence) -> Tensor:
        trust, fitness = self.reading.trust[:, :, None], self.reading.fitness
        votes = (0.6 + 0.4 * trust) * experts.clamp_min(_FLOOR)
        votes = votes + 0.25 * fitness * self.reading.cells.log_softmax(2)
        if evidence.class_log_probs is not None:
            weights = 1.2 * (2 - fitness) * trust * evidence.class_weights[:, None]
            votes = votes + weights * evidence.class_log_probs.clamp_min(_FLOOR)
        return votes.masked_fill(experts < NEVER / 2, NEVER).log_softmax(2)

    def answer(self, own: Tensor) -> Tensor:
        """Log-probabilities (n, C), given those of the tasks' mixed votes."""
        pooled, _, trust, least, temperature, lacking, _ = self.reading
        own = torch.maximum(own, -5 - 3 * trust)  # so that the pooled classifiers can overrule it
        logits = ((1 - trust) * pooled + (least + (1 - least) * trust) * own) / temperature
        reserve = RESERVE * lacking / lacking.sum(1, keepdim=True).clamp_min(1)
        return (logits.softmax(1) + reserve + 1e-30).log().log_softmax(1)
