"""Summarising a task in a second thread, while its expert trains."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager

import torch
from torch import nn

from tceem_avalanche.data.samples import Samples
from tceem_avalanche.ensemble.task_set import TaskSet
from tceem_avalanche.features.auto import Auto, input_kind
from tceem_avalanche.inference.built_in import FEATURES, SELECTORS
from tceem_avalanche.inference.derived import derived
from tceem_avalanche.learning.fallback import is_unknown
from tceem_avalanche.learning.summary import Summary
from tceem_avalanche.readout import Readout
from tceem_avalanche.seeding import OWN_GENERATOR
from tceem_avalanche.side_by_side import can_split, second_thread

#: Weights times samples times epochs, or about ten seconds of one core. A longer training may lose
#: more on half the threads than the summary takes.
_BRIEF = 2**36


def is_worth_it(records: TaskSet, samples: Samples, network: nn.Module, epochs: int) -> bool:
    """Whether `network` is a perceptron that trains briefly, and all other parts are built in."""
    layers = [part for part in network.modules() if any(True for _ in part.parameters(False))]
    work = sum(weight.numel() for weight in network.parameters()) * len(samples) * epochs
    is_brief = 0 < work <= _BRIEF and all(isinstance(layer, nn.Linear) for layer in layers)
    if not (is_brief and can_split() and samples.is_in_memory) or is_unknown(samples):
        return False
    is_default = type(records.features) is Auto and input_kind(samples.shape) != "photo"
    is_built_in = is_default or type(records.features) in FEATURES
    return is_built_in and type(records.routing.selector) in SELECTORS and not records.objective


class Ahead:
    """A summary that is under way, and then the readout of the set that has its record."""

    summary: Future[Summary]
    readout: Future[Readout | None] | None

    @contextmanager
    def running(
        self, summarise: Callable[[], Summary], is_tested: bool, wants_readout: bool
    ) -> Iterator[None]:
        """All is done when the block ends. An error is raised where a result is asked for."""
        with second_thread() as executor:
            executor.submit(OWN_GENERATOR.set, torch.Generator())
            self.summary = executor.submit(summarise)
            self.readout = executor.submit(self._derive) if wants_readout else None
            trial = executor.submit(self._trial) if is_tested else None
            yield
            # This thread has nothing to do now, so it takes over what the other has not begun.
            if self.summary.exception() is None and trial and trial.cancel():
                self._trial()
            executor.shutdown()

    def _derive(self) -> Readout | None:
        summary = self.summary.result()
        return derived(summary.records.extended(summary.task)).readout

    def _trial(self) -> Readout | None:
        summary = self.summary.result()
        return summary.trial_readout if summary.task.statistics else None
