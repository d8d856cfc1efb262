"""The one path from an experience to a record. The strategy and `learn` both take it."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

from torch import nn

from tceem_avalanche.data.samples import Samples
from tceem_avalanche.editing.merging import capped
from tceem_avalanche.ensemble.missing import for_learning
from tceem_avalanche.ensemble.model import ExpertEnsemble
from tceem_avalanche.ensemble.preconditions import Precondition, is_served
from tceem_avalanche.ensemble.task_set import TaskSet
from tceem_avalanche.errors import TceemError
from tceem_avalanche.experts.architectures import Architecture, Trees
from tceem_avalanche.experts.modules import freeze, ready_to_train
from tceem_avalanche.inference.derived import derived
from tceem_avalanche.learning.adapting import adapters_for
from tceem_avalanche.learning.ahead import Ahead, is_worth_it
from tceem_avalanche.learning.experts import Expert, prepared
from tceem_avalanche.learning.fitting import require_learnable, with_task
from tceem_avalanche.learning.summary import summary_of
from tceem_avalanche.learning.tree_loop import boosted


class Draft:
    """A task until its record is made: `prepare`, then `train` or adopt, then `joined`.

    Parameters
    ----------
    base : the records that the task will join.
    factory : makes an expert from its number of outputs.
    classes : how many the stream has in all, if that is known.
    about : further fields of the record, such as its `origins`.
    """

    _ahead: Ahead | None = None

    def __init__(
        self,
        base: TaskSet,
        name: str,
        samples: Samples,
        factory: Callable[[int], nn.Module],
        seed: int,
        *,
        classes: int = 0,
        **about: Any,
    ) -> None:
        require_learnable(base, name, samples, classes)
        self.base, self.name, self.factory, self.seed = base, name, factory, seed
        self.samples, fillers = for_learning(samples)
        self.about = about | {"fillers": fillers}
        self.classes = samples.classes
        self.outputs = len(self.classes) + (base.objective.extra_outputs if base.objective else 0)

    @property
    def architecture(self) -> Architecture | None:
        return self.factory if isinstance(self.factory, Architecture) else None

    def is_served(self, preconditions: Sequence[Precondition]) -> bool:
        """Whether there are `preconditions`, and the earlier records meet them all."""
        if self.samples.table and self.samples.table["columns"] != self.base.preprocessing.get(
            "columns"
        ):
            return False
        ensemble = ExpertEnsemble.of(self.base)
        met = (is_served(ensemble, self.samples, test) for test in preconditions)
        return bool(preconditions) and all(met)

    def prepare(self, network_option: str = "") -> None:
        """Fit the architecture to the inputs. `network_option` names one that trees cannot take."""
        if self.architecture:
            self.factory = prepared(self.base, self.architecture, self.samples, self.seed)
        option = "an objective" if self.base.objective else network_option
        if isinstance(trees := self.factory, Trees) and option:
            if not trees.is_optional:
                raise TceemError(
                    f"Trees cannot take {option}. Leave that out, or name the expert mlp."
                )
            self.factory = prepared(self.base, trees.perceptron(), self.samples, self.seed)

    def new_network(self) -> nn.Module:
        return ready_to_train(self.factory(self.outputs), self.samples)

    def train(self, loop: Callable[[], Expert]) -> Expert:
        """The frozen expert. `loop` trains it, and is all that callers differ in."""
        if isinstance(self.factory, Trees):
            return boosted(self.factory, self.samples)
        expert = loop()
        adapters = adapters_for(self.architecture, self.samples)
        return replace(expert, network=freeze(expert.network), adapters=adapters)

    def summarising(
        self, network: nn.Module, epochs: int, is_tested: bool = True, wants_readout: bool = False
    ) -> AbstractContextManager[None]:
        """Train `network` in this block. Where it pays, the summary is taken meanwhile.

        So is the readout that measures an expert which `is_tested`, and that of the whole set if
        the caller will soon predict and so `wants_readout`.
        """
        has_backbone = self.architecture and self.architecture.features
        if has_backbone or not is_worth_it(self.base, self.samples, network, epochs):
            return nullcontext()
        name, samples = self.base.holder(self.name) or self.name, self.samples.alone()
        untrained, self._ahead = Expert(network, self.classes, self.architecture), Ahead()
        summarise = partial(summary_of, self.base, name, samples, untrained, self.seed, self.about)
        return self._ahead.running(summarise, is_tested, wants_readout)

    def joined(self, expert: Expert) -> TaskSet:
        ahead, given = self._ahead, (self.base, self.name, self.samples, expert, self.seed)
        return with_task(*given, self.about, ahead.summary.result if ahead else None)

    def bring_readout(self, records: TaskSet) -> None:
        """Give the `joined` records their readout, if it has been derived already."""
        if self._ahead and self._ahead.readout and (parts := derived(records)).has_readout:
            parts.readout = self._ahead.readout.result()

    def capped(self, records: TaskSet, max_experts: int | None) -> TaskSet:
        own = None if self.architecture else self.factory
        return capped(records, max_experts or len(records.tasks), own, self.seed)
