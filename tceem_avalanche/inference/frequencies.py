"""How often each class occurs in each domain."""

from collections.abc import Sequence

import torch
from torch import Tensor

from tceem_avalanche import defaults
from tceem_avalanche.ensemble.task import Task


def class_frequencies(tasks: Sequence[Task], classes: Tensor) -> Tensor:
    """(tasks, classes): the smoothed frequencies in each record's domain, over their mean.

    So a domain counts no more for being large. A class that it has not shown gets 1: a count of
    none says that the class was not collected, not that it is rare.
    """
    counts = {task.name: torch.zeros(len(classes), device=classes.device) for task in tasks}
    for task in tasks:
        own = task.class_counts.float()
        own = own.mean() / (task.seen[:, None] == task.seen).sum(1) if task.is_balanced else own
        counts[task.name].index_add_(0, torch.searchsorted(classes, task.seen), own)
    table = torch.stack([counts[task.name] for task in tasks])
    shown, smoothed = table > 0, table + defaults.PRIOR_SAMPLES
    means = (smoothed * shown).sum(1, keepdim=True) / shown.sum(1, keepdim=True)
    return (smoothed / means).where(shown, 1)


def expert_biases(task: Task) -> Tensor:
    """What unequal classes have added to each logit of the expert (Menon et al., 2021)."""
    counts = task.class_counts.float().clamp_min(1e-6)
    # Two outputs have one class after a renaming, and so share its count.
    own = (task.classes[:, None] == task.seen).float() @ (counts / counts.mean())
    return own.where(own > 0, 1).log()
