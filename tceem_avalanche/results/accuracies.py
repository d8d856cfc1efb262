"""The accuracies that papers report, from a run's accuracy on each test set after each step."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


def headline(run: dict[str, Any], figure: str = "accuracy") -> str:
    """The name of `figure` as the run's experiment weighs it: by domains, or by samples."""
    is_weighted = run.get("weigh") == "samples" and figure in ("accuracy", "average_accuracy")
    return f"weighted_{figure}" if is_weighted else figure


@dataclass
class Accuracies:
    #: A row for each evaluation, and a column for each test set.
    matrix: NDArray[np.float64]
    #: The domains that were trained on, in order.
    tasks: list[str]
    #: For each test set: its domain, or None if it mixes domains; and its number of samples.
    domains: list[str | None]
    sizes: list[float]

    @classmethod
    def of(cls, run: dict[str, Any]) -> Accuracies:
        return cls(np.array(run["matrix"]), run["tasks"], run["test_domains"], run["test_sizes"])

    def by_domain(self) -> dict[str | None, NDArray[np.float64]]:
        """Each domain's accuracy at each evaluation. Its test sets count alike."""
        return {
            domain: self.matrix[:, [d == domain for d in self.domains]].mean(1)
            for domain in dict.fromkeys(self.domains)
        }

    def curve(self, weighted: bool = False) -> NDArray[np.float64]:
        """At each evaluation, the accuracy on the domains learned so far.

        Where no test set belongs to a learned domain, as in CORe50, all test sets count.
        """
        is_matched = any(domain in self.tasks for domain in self.domains)
        learned = range(len(self.tasks) - len(self.matrix) + 1, len(self.tasks) + 1)
        chosen = (self.tasks[:count] if is_matched else self.domains for count in learned)
        return np.array([self._mean(*pair, weighted) for pair in enumerate(chosen)])

    def forgetting(self) -> float:
        """The mean fall of the earlier domains, from the best that each had since it was learned.

        As in Chaudhry et al. (2018), the last evaluation is not among those, so a gain is negative.
        """
        by_domain, earlier = self.by_domain(), self.tasks[:-1]
        if len(self.matrix) != len(self.tasks) or not earlier or not {*earlier} <= {*by_domain}:
            return np.nan
        curves = (by_domain[task][step:] for step, task in enumerate(earlier))
        return float(np.mean([curve[:-1].max() - curve[-1] for curve in curves]))

    def headlines(self) -> dict[str, float]:
        unseen = [domain for domain in self.domains if domain not in (*self.tasks, None)]
        result = {"unseen_accuracy": self._mean(-1, unseen, weighted=False)}
        result["forgetting"] = self.forgetting()
        for prefix in "", "weighted_":
            curve = self.curve(weighted=bool(prefix))
            known = curve[~np.isnan(curve)]
            # Joint training has no steps to average over.
            has_steps = len(curve) == len(self.tasks) and len(known)
            result[f"{prefix}accuracy"] = float(curve[-1])
            result[f"{prefix}average_accuracy"] = float(known.mean()) if has_steps else np.nan
        return result

    def _mean(self, step: int, chosen: list[Any], weighted: bool) -> float:
        names = set(chosen)
        inside = np.array([domain in names for domain in self.domains])
        if not inside.any():
            return np.nan
        _, domain, sets = np.unique(np.array(self.domains, str), False, True, True)
        weights = np.array(self.sizes, float) if weighted else 1 / sets[domain]
        return float(np.average(self.matrix[step, inside], weights=weights[inside]))
