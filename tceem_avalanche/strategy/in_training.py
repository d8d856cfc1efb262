"""A task while its expert is in Avalanche's loop."""

from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from torch import Tensor, nn

from tceem_avalanche.data.cache import Cache
from tceem_avalanche.ensemble.task_set import TaskSet
from tceem_avalanche.experts.first_pass import FirstPass
from tceem_avalanche.learning.draft import Draft
from tceem_avalanche.learning.experts import Expert
from tceem_avalanche.learning.folds import late_epochs
from tceem_avalanche.strategy.late_join import LateJoin


class InTraining(Draft):
    """All that the strategy holds of the current experience. It is dropped when that ends."""

    #: Where the features of the samples are kept.
    cache: Cache
    #: The samples' dataset, the strategy's own loader of it, and what holds some of them back.
    dataset: Any
    own_loader: Any = None
    late_join: LateJoin | None = None
    #: Where none can be held back: what watches the expert's first epoch.
    first_pass: FirstPass | None = None
    #: Whether the loader delivers the backbone's features in place of the inputs.
    on_features = False
    #: The expert's own outputs for the current batch, and then the trained expert.
    logits: Tensor | None = None
    expert: Expert | None = None
    _preview: TaskSet | None = None
    _sharing: ExitStack
    _epochs_to_share = 0

    @property
    def width(self) -> int:
        """The columns that its classes and the earlier tasks' need."""
        return max(self.base.num_classes, int(self.classes[-1]) + 1)

    def sharing_early_epochs(
        self, learner: nn.Module, epochs: int, wants_readout: bool
    ) -> ExitStack:
        """As `summarising`, but it ends with the early epochs.

        The expert gets its threads back at a fixed step, since their number affects its rounding.
        """
        self._sharing, self._epochs_to_share = ExitStack(), epochs - late_epochs(epochs)
        # A single epoch has no early part, after which the expert could be tested.
        summarising = self.summarising(learner, self._epochs_to_share, epochs > 1, wants_readout)
        self._sharing.enter_context(summarising)
        return self._sharing

    def end_epoch(self) -> None:
        self._epochs_to_share -= 1
        if self._epochs_to_share == 0:
            self._sharing.close()

    def preview(self, learner: nn.Module) -> TaskSet:
        """The model as it would be if training ended now. The selector is fitted for it once."""
        if self._preview is None:
            self._preview = self.joined(Expert(learner, self.classes, self.architecture))
        *earlier, task = self._preview.tasks
        if task.expert is not learner:
            self._preview = replace(self._preview, tasks=(*earlier, replace(task, expert=learner)))
        return self._preview
