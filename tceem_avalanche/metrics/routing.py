"""How well scores (n, T) pick out each input's task, given as `tasks` (n,)."""

import numpy as np
from numpy.typing import ArrayLike, NDArray


def winners(scores: ArrayLike) -> NDArray[np.float64]:
    """(n, T): 1 for the best task, shared equally among tasks that tie."""
    values = np.asarray(scores)
    best = values == values.max(1, keepdims=True)
    return best / best.sum(1, keepdims=True)


def routing_error(scores: ArrayLike, tasks: ArrayLike) -> float:
    """ε: the share of inputs that go to a wrong task. A tie counts as a fair draw."""
    own = np.asarray(tasks)
    return float(1 - winners(scores)[np.arange(len(own)), own].mean())


def routing_error_by_tasks(scores: ArrayLike, tasks: ArrayLike) -> dict[int, float]:
    """ε among the first T tasks and on their inputs, for T from 2 up."""
    values, own = np.asarray(scores), np.asarray(tasks)
    counts = range(max(2, own.min() + 1), values.shape[1] + 1)
    return {T: routing_error(values[own < T, :T], own[own < T]) for T in counts}


def task_auroc(scores: ArrayLike, tasks: ArrayLike) -> float:
    """How well each task's score tells its own inputs from the others, averaged over tasks."""
    from sklearn.metrics import roc_auc_score

    values, own = np.asarray(scores), np.asarray(tasks)
    if len(present := np.unique(own)) < 2:
        return np.nan
    return float(np.mean([roc_auc_score(own == task, values[:, task]) for task in present]))


def wrong_win_matrix(scores: ArrayLike, tasks: ArrayLike) -> NDArray[np.float64]:
    """p[i, j]: the share of task i's inputs on which task j beats task i. A tie counts half."""
    values, own = np.asarray(scores), np.asarray(tasks)
    matrix = np.full((values.shape[1],) * 2, np.nan)
    for task in np.unique(own):
        rows = values[own == task]
        matrix[task] = (np.sign(rows - rows[:, task, None]).mean(0) + 1) / 2
        matrix[task, task] = 0
    return matrix


def independence_models(matrix: ArrayLike) -> tuple[float, float]:
    """The ε that a wrong-win matrix predicts if wrong tasks win independently.

    The first model has one rate for all pairs, 1 - (1 - p)^(T - 1). The second has each pair's
    own, 1 - Π(1 - p[i, j]), averaged over i.
    """
    rates = np.asarray(matrix)
    rivals = len(rates) - 1
    mean_rate = np.nanmean(rates.sum(1)) / max(rivals, 1)
    return float(1 - (1 - mean_rate) ** rivals), float(np.nanmean(1 - (1 - rates).prod(1)))
