"""The ensemble: frozen experts, a selector and a fusion rule."""

import copy
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import repeat
from os import PathLike
from typing import Any, Self

import torch
from torch import Tensor, nn

from tceem_avalanche import registry
from tceem_avalanche.data.samples import BATCH_VALUES, Samples, require_finite
from tceem_avalanche.ensemble import growing, merging, shortlist, storage
from tceem_avalanche.ensemble.fusion import Fusion, spread, without_never
from tceem_avalanche.ensemble.image_inputs import GivenImages, given_images, image_format
from tceem_avalanche.ensemble.inference import Inference
from tceem_avalanche.ensemble.prediction import Prediction
from tceem_avalanche.ensemble.task import Task
from tceem_avalanche.errors import NotTrainedError, PluginError, TceemError, unknown_name
from tceem_avalanche.experts.objectives import Objective
from tceem_avalanche.features.base import Features, as_features
from tceem_avalanche.selectors.per_task import DEFAULT_SELECTOR, PerTask, as_selector
from tceem_avalanche.state import Component, convert_tensors

#: The rows in one pass of prediction. Among many tasks, long passes are faster.
_LEAST_ROWS, _MOST_ROWS = 256, 2048


class ExpertEnsemble(nn.Module):
    """Weighs one frozen expert per task by how much an input looks like that task.

    Calling it gives finite log-probabilities, (n, classes). `predict` gives the full record.

    Parameters
    ----------
    selector, features, fusion, objective : each a registered name, with options after colons as
        in ``lof:neighbors=10``, or an object.
    """

    def __init__(
        self,
        selector: Any = DEFAULT_SELECTOR,
        features: Any = "auto",
        fusion: Any = "calibrated",
        objective: Any = None,
    ) -> None:
        super().__init__()
        self.selector = as_selector(selector)
        self.features = as_features(features)
        self.fusion: Fusion = registry.create("fusions", fusion)
        if not isinstance(self.fusion, Fusion):
            raise PluginError(f"The fusion rule {fusion!r} must be a name or a Fusion.")
        self.objective: Objective | None = registry.create("objectives", objective)
        self.experts = nn.ModuleList()
        self.tasks: list[Task] = []
        #: The shape and type of one input, fixed by the first task.
        self.input_shape: tuple[int, ...] = ()
        self.input_dtype = ""
        #: The name of each class number, and how image files become inputs, where known.
        self.class_names: list[str] = []
        self.preprocessing: dict[str, Any] = {}
        #: The parts and options with which the command line made it, if it did.
        self.recipe: dict[str, str] = {}
        #: The expert in training and its classes. While there is one, it alone answers.
        self.learner: nn.Module | None = None
        self.learner_classes = torch.zeros(0, dtype=torch.long)

    @property
    def task_names(self) -> list[str]:
        return [task.name for task in self.tasks]

    @property
    def num_classes(self) -> int:
        return max((task.width for task in self.tasks), default=0)

    @property
    def device(self) -> torch.device:
        return self.learner_classes.device

    @property
    def selector_features(self) -> Features | None:
        """The one extractor of a pooled selector. In-domain models each have their own."""
        is_used = self.selector.uses_features and not isinstance(self.selector, PerTask)
        return self.features if is_used else None

    def forward(self, inputs: Tensor) -> Tensor:
        if self.learner is None:
            return self.predict(inputs).log_probs
        classes = self.learner_classes
        width = max(self.num_classes, int(classes.max()) + 1)
        logits = self.learner(inputs)[:, : len(classes)]
        return without_never(spread(logits, classes, width)).log_softmax(1)

    @torch.no_grad()
    def predict(
        self,
        inputs: Any,
        *,
        min_confidence: float = 0.0,
        min_margin: float = 0.0,
        min_familiarity: float = 0.0,
        groups: Tensor | Sequence[int] | None = None,
        tasks: Iterable[str] | None = None,
    ) -> Prediction:
        """Classify each input, and abstain where one of the three levels is not reached.

        Parameters
        ----------
        inputs : a tensor (n, ...), or images as paths, bytes, open files or PIL images. These are
            prepared as `tceem predict` prepares them.
        min_confidence : the level t, from 0 to 1, for the probability of being right.
        min_margin : for the log-odds of the best task against the second.
        min_familiarity : rejects inputs of no task seen. About this share of a task's own inputs
            is rejected with them.
        groups : a number per input. Inputs with equal numbers are known to share a task, and
            their scores are summed.
        tasks : use only the tasks with these names.
        """
        samples = self.as_samples(inputs)
        _check_levels(min_confidence, min_margin, min_familiarity, self.selector.task_local)
        chosen = list(range(len(self.tasks))) if tasks is None else self.positions(tasks)
        is_long = groups is None and shortlist.applies(self, chosen)
        values = max(math.prod(self.input_shape), len(chosen) * self.num_classes)
        rows = min(_MOST_ROWS, max(_LEAST_ROWS, BATCH_VALUES // values))

        def passes() -> Iterator[Inference]:
            if isinstance(inputs, Samples):  # their features may be known already
                parts = iter([samples]) if samples.is_batch else samples.chunks(rows)
            else:
                parts = map(Samples, samples.batches(rows))
            kind = shortlist.ShortlistedInference if is_long else Inference
            return (kind(self, part, chosen) for part in parts)

        summed: Iterable[Tensor | None] = repeat(None)
        if groups is not None:
            scores = [inference.scores for inference in passes()]
            summed = _group_sums(torch.cat(scores), groups).split(list(map(len, scores)))
        result = Prediction.joined([p.predict(s) for p, s in zip(passes(), summed, strict=False)])
        result.abstained = (
            (result.confidence < min_confidence)
            | (result.margin < min_margin)
            | (result.familiarity < min_familiarity)
        )
        return result

    def membership(self, inputs: Tensor) -> Tensor:
        """Each task's weight for each input, (n, tasks)."""
        return self.predict(inputs).membership

    def adopt(
        self,
        name: str,
        expert: nn.Module,
        inputs: Tensor | Samples,
        labels: Tensor | None = None,
        *,
        classes: Sequence[int] | None = None,
        seed: int = 0,
    ) -> None:
        """Add a frozen copy of a trained expert, and fit only its in-domain model.

        `expert` takes the ensemble's inputs and does its own preprocessing. `classes` gives the
        class number of each of its outputs; by default they are 0, 1, 2 and so on.
        """
        if not isinstance(inputs, Samples):
            if labels is None or len(labels) != len(inputs):
                raise TceemError("adopt needs one label for each input.")
            inputs = Samples(require_finite(inputs), torch.as_tensor(labels), device=self.device)
        growing.adopt(self, name, copy.deepcopy(expert), inputs, classes, seed)

    def forget(self, name: str) -> None:
        """Remove a task, as if it had never been learned."""
        growing.forget(self, name)

    def merge(
        self,
        names: Sequence[str],
        *,
        name: str | None = None,
        recipe: str = "statistics",
        expert: Callable[[int], nn.Module] | None = None,
        seed: int = 0,
    ) -> None:
        """Distil the experts of several tasks into one, without their data.

        `recipe` is ``statistics``, or ``paper`` for plain noise and averaged in-domain models.
        `expert` makes the student if the experts are of the caller's own class.
        """
        merging.merge(self, names, name, recipe, expert, seed)

    def save(self, path: str | PathLike[str]) -> None:
        """Write one safetensors file, atomically."""
        self.require_trained()
        storage.save(self, path)

    @classmethod
    def load(
        cls,
        path: str | PathLike[str],
        *,
        expert: storage.ExpertFactories = None,
        plugins: Iterable[type[Component]] = (),
        device: torch.device | str = "cpu",
    ) -> Self:
        """Read a saved ensemble. No code from the file is run.

        Parameters
        ----------
        expert : for experts of the caller's own class, their factory, or a dict of factories by
            task name.
        plugins : classes in the model that are not registered as entry points.
        """
        ensemble = cls()
        storage.load_into(ensemble, path, expert, plugins)
        return ensemble.to(device).eval()

    def position(self, name: str | None) -> int | None:
        """Where the task that answers for `name` stands, if there is one."""
        answering = (i for i, task in enumerate(self.tasks) if name in (task.name, *task.merged))
        return next(answering, None)

    def positions(self, names: Iterable[str]) -> list[int]:
        found = set()
        for name in [names] if isinstance(names, str) else names:
            if (position := self.position(name)) is None:
                raise unknown_name("task", name, self.task_names)
            found.add(position)
        if not found:
            raise TceemError(f"Name at least one task of {', '.join(self.task_names)}.")
        return sorted(found)

    def as_samples(self, inputs: Any) -> Samples:
        """`inputs`, checked against what the ensemble was trained on."""
        self.require_trained()
        if images := given_images(inputs):
            inputs = Samples(GivenImages(images, image_format(self)), device=self.device)
        if len(inputs) == 0:
            raise TceemError("There are no inputs to classify.")
        if not isinstance(inputs, Samples):
            inputs, trained = torch.as_tensor(inputs), getattr(torch, self.input_dtype)
            if inputs.is_floating_point() and trained.is_floating_point:
                inputs = inputs.to(trained)
            inputs = Samples(require_finite(inputs), device=self.device)
        self.require_like_earlier(inputs.first)
        return inputs.unlabelled()

    def require_trained(self) -> None:
        if not self.tasks:
            raise NotTrainedError(
                "The ensemble has no task yet. Train the strategy on an experience first."
            )

    def require_like_earlier(self, example: Tensor) -> None:
        found = tuple(example.shape), str(example.dtype).removeprefix("torch.")
        if self.tasks and found != (self.input_shape, self.input_dtype):
            raise TceemError(
                f"Each input has the shape {found[0]} ({found[1]}), but the ensemble was trained "
                f"on the shape {self.input_shape} ({self.input_dtype}). Give a batch of inputs, "
                "transformed as in training."
            )

    def train(self, mode: bool = True) -> Self:
        """Only the expert in training changes mode: BatchNorm and dropout stay frozen."""
        super().train(mode)
        self.experts.eval()
        return self

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        convert_tensors([self.selector, self.features, self.objective, self.tasks], fn)
        self.learner_classes = fn(self.learner_classes)
        return super()._apply(fn, recurse)


def _check_levels(confidence: float, margin: float, familiarity: float, task_local: bool) -> None:
    if not (0 <= confidence <= 1 and 0 <= familiarity <= 1 and margin >= 0):
        raise TceemError(
            "The least confidence and familiarity must lie between 0 and 1 and the least margin "
            f"must not be negative, but they are {confidence}, {familiarity} and {margin}."
        )
    if familiarity and not task_local:
        raise TceemError(
            "Familiarity needs a task-local selector: a pooled one's scores drift as tasks are "
            "added. Abstain by confidence or margin instead."
        )


def _group_sums(scores: Tensor, groups: Tensor | Sequence[int]) -> Tensor:
    groups = torch.as_tensor(groups, device=scores.device)
    if groups.shape != scores.shape[:1]:
        raise TceemError(f"groups needs one number for each of the {len(scores)} inputs.")
    names, group = groups.unique(return_inverse=True)
    return scores.new_zeros(len(names), scores.shape[1]).index_add_(0, group, scores)[group]
