"""A task while its expert is in training."""

from dataclasses import dataclass, replace

from torch import Tensor, nn

from tceem_avalanche.data.cache import Cache
from tceem_avalanche.data.samples import Samples
from tceem_avalanche.ensemble.missing import Filler
from tceem_avalanche.ensemble.task_set import TaskSet
from tceem_avalanche.experts.architectures import Architecture
from tceem_avalanche.experts.first_pass import FirstPass
from tceem_avalanche.learning.fitting import Expert, with_task


@dataclass(eq=False)
class Draft:
    """All that the strategy holds of the current experience. It is dropped when that ends."""

    #: The records that the task will join.
    base: TaskSet
    name: str
    origin: str
    samples: Samples
    #: Where the features of `samples` are kept.
    cache: Cache
    seed: int
    #: For a table: what fills its empty cells.
    fillers: list[Filler]
    architecture: Architecture | None = None
    #: Whether the loader delivers the backbone's features in place of the inputs.
    on_features: bool = False
    #: The expert's own outputs for the current batch, and then the trained expert.
    logits: Tensor | None = None
    expert: Expert | None = None

    def __post_init__(self) -> None:
        self.classes, self.first_pass = self.samples.classes, FirstPass(len(self.samples))
        objective = self.base.objective
        self.outputs = len(self.classes) + (objective.extra_outputs if objective else 0)
        #: The columns that its classes and the earlier tasks' need.
        self.width = max(self.base.num_classes, int(self.classes[-1]) + 1)
        self._preview: TaskSet | None = None

    def joined(self, expert: Expert) -> TaskSet:
        about = {"origins": (self.origin,), "fillers": tuple(self.fillers)}
        return with_task(self.base, self.name, self.samples, expert, self.seed, **about)

    def preview(self, learner: nn.Module) -> TaskSet:
        """The model as it would be if training ended now. The selector is fitted for it once."""
        if self._preview is None:
            self._preview = self.joined(Expert(learner, self.classes, self.architecture))
        *earlier, task = self._preview.tasks
        if task.expert is not learner:
            self._preview = replace(self._preview, tasks=(*earlier, replace(task, expert=learner)))
        return self._preview
