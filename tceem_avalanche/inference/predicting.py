"""From samples to a `Prediction`."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import repeat

import torch
from torch import Tensor

from tceem_avalanche.data.samples import BATCH_VALUES, Samples
from tceem_avalanche.ensemble.fusion import NEVER, spread, without_never
from tceem_avalanche.ensemble.prediction import Prediction
from tceem_avalanche.ensemble.task_set import TaskSet
from tceem_avalanche.errors import TceemError
from tceem_avalanche.inference.batch import Batch
from tceem_avalanche.inference.derived import derived
from tceem_avalanche.inference.mean import mean_answer, routed
from tceem_avalanche.inference.rules import Answer, fused

#: The rows in one batch. Among many tasks, long batches are faster.
_LEAST_ROWS, _MOST_ROWS = 256, 2048
#: The least probability, whose logarithm is finite in single precision.
_TINY = 1e-36


@torch.no_grad()
def predict(
    records: TaskSet,
    samples: Samples,
    tasks: Iterable[str] | None = None,
    groups: Tensor | Sequence[int] | None = None,
    true_task: str | None = None,
) -> Prediction:
    """The answers of the named `tasks`, or of all. `true_task` reaches the oracle alone."""
    parts = derived(records, tasks)
    # Fusion holds a number for each task and class, and a dozen or so for each class alone.
    values = max(samples.first.numel(), max(len(parts.tasks), 16) * len(parts.classes))
    rows = min(_MOST_ROWS, max(_LEAST_ROWS, BATCH_VALUES // values))

    def batches() -> Iterator[Batch]:
        for part in samples.unlabelled().apart(rows):
            yield Batch(records, parts, part, true_task, shortlisted=groups is None)

    summed: Iterable[Tensor | None] = repeat(None)
    if groups is not None:
        scores = [batch.task_scores for batch in batches()]
        summed = _group_sums(torch.cat(scores), groups).split(list(map(len, scores)))
    return Prediction.joined(list(map(answered, batches(), summed, strict=False)))


def answered(batch: Batch, group_scores: Tensor | None = None) -> Prediction:
    """One batch's prediction; an export traces this. `group_scores` replace its `task_scores`."""
    records, parts = batch.records, batch.parts
    both = batch.task_scores if group_scores is None else group_scores
    scores = both[:, :, 2 if batch.reading and parts.is_table else 0]
    if batch.reading:
        membership = routed(batch, both)
        log_probs = mean_answer(batch.routed_by(membership), membership).clamp_min(_TINY).log()
        answer = Answer(log_probs, membership, log_probs, membership.clamp_min(_TINY).log())
    else:
        answer = fused(batch.routed_by(scores), scores)

    def by_domain(values: Tensor, join: Callable[[Tensor, int], Tensor]) -> Tensor:
        if len(parts.places) == len(parts.tasks):
            return values
        return torch.stack([join(values[:, own], 1) for own in parts.places.values()], 1)

    best = answer.log_probs.argmax(1, keepdim=True)
    logits = by_domain(answer.task_logits, torch.logsumexp)
    ranked = torch.nn.functional.pad(logits, (0, 1), value=NEVER).topk(2).values
    familiarity = torch.full_like(scores[:, 0], math.nan)
    if records.routing.selector.task_local:
        familiarity = parts.familiarities(batch.scores, batch.view).amax(1)
    return Prediction(
        labels=parts.classes[best[:, 0]],
        confidence=answer.calibrated.gather(1, best)[:, 0].exp().clamp_max(1),
        membership=by_domain(answer.membership, torch.sum),
        abstained=torch.zeros_like(best[:, 0], dtype=torch.bool),
        log_probs=without_never(spread(answer.log_probs, parts.classes, records.num_classes)),
        scores=by_domain(batch.with_rough_scores(scores), torch.amax),
        margin=ranked[:, 0] - ranked[:, 1],
        familiarity=familiarity,
    )


def _group_sums(scores: Tensor, groups: Tensor | Sequence[int]) -> Tensor:
    groups = torch.as_tensor(groups, device=scores.device)
    if groups.shape != scores.shape[:1]:
        raise TceemError(f"groups needs one number for each of the {len(scores)} inputs.")
    names, group = groups.unique(return_inverse=True)
    return scores.new_zeros(len(names), *scores.shape[1:]).index_add_(0, group, scores)[group]
