"""The ensemble: a torch module around a set of task records."""

import copy
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any, Self

import torch
from torch import Tensor, nn

from tceem_avalanche.data.samples import Samples, require_finite
from tceem_avalanche.editing import merging
from tceem_avalanche.ensemble import storage
from tceem_avalanche.ensemble.class_names import without_unused_classes
from tceem_avalanche.ensemble.fusion import Fusion, spread, without_never
from tceem_avalanche.ensemble.inputs import Inputs, as_samples
from tceem_avalanche.ensemble.prediction import Prediction
from tceem_avalanche.ensemble.recipe import Spec, empty_set
from tceem_avalanche.ensemble.task import Task
from tceem_avalanche.ensemble.task_set import TaskSet
from tceem_avalanche.errors import TceemError, TceemWarning
from tceem_avalanche.experts.objectives import Objective
from tceem_avalanche.features.base import Features
from tceem_avalanche.inference import predicting
from tceem_avalanche.inference.close_calls import with_exact_close_calls
from tceem_avalanche.inference.derived import derived
from tceem_avalanche.learning import fitting
from tceem_avalanche.learning.experts import adopted
from tceem_avalanche.selectors.base import Scorer
from tceem_avalanche.state import Component, contents, convert_tensors, state_digest, walk

LOST_THRESHOLDS = (
    "The model has changed, so its thresholds would no longer give their false-alarm rate, and "
    "were removed. Set them again with threshold."
)
STALE_THRESHOLDS = (
    "The model's thresholds were set for the probabilities of version 0.3, and are not applied: it "
    "picks the likelier class. Set them again with tceem threshold MODEL DATA --false-alarm-rate "
    "RATE, or drop them with tceem threshold MODEL --remove."
)


def _field(name: str) -> Any:
    """A field of the records, as an attribute of the ensemble."""

    def change(ensemble: ExpertEnsemble, value: Any) -> None:
        ensemble.records = ensemble.records.annotated(**{name: value})

    return property(lambda ensemble: getattr(ensemble.records, name), change)


class ExpertEnsemble(nn.Module):
    """Weighs one frozen expert per task by how much an input looks like that task.

    Calling it gives finite log-probabilities, (n, classes). `predict` gives the full record.

    Parameters
    ----------
    selector, features, fusion, objective : each a registered name, with options after colons as
        in ``lof:neighbors=10``, or an object. None stands for the default.
    """

    class_names, preprocessing = _field("class_names"), _field("preprocessing")

    def __init__(
        self,
        selector: Spec[Scorer] = None,
        features: Spec[Features] | nn.Module = None,
        fusion: Spec[Fusion] = None,
        objective: Spec[Objective] = None,
    ) -> None:
        super().__init__()
        self.records = empty_set(selector, features, fusion, objective)
        #: The expert in training and its classes. While there is one, a call goes to it alone.
        self.learner: nn.Module | None = None
        self.learner_classes = torch.zeros(0, dtype=torch.long)

    @property
    def records(self) -> TaskSet:
        """The whole model. Every change puts a new set here, as its last step."""
        return self._records

    @records.setter
    def records(self, records: TaskSet) -> None:
        if "_records" in vars(self) and self.records.thresholds and not records.thresholds:
            warnings.warn(LOST_THRESHOLDS, TceemWarning, stacklevel=3)
        self._records: TaskSet = records
        self.experts = nn.ModuleList(task.expert for task in records.tasks).eval()

    @property
    def tasks(self) -> tuple[Task, ...]:
        return self.records.tasks

    @property
    def fusion(self) -> Fusion:
        return self.records.fusion

    @fusion.setter
    def fusion(self, fusion: Fusion) -> None:
        self.records = replace(self.records, fusion=fusion, operating_point=None)

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.records.input_shape

    @property
    def task_names(self) -> list[str]:
        return list(self.records.names)

    @property
    def num_classes(self) -> int:
        return self.records.num_classes

    @property
    def device(self) -> torch.device:
        return self.learner_classes.device

    def forward(self, inputs: Tensor) -> Tensor:
        """Log-probabilities (n, classes) for a batch of `inputs`."""
        if self.learner is None:
            return self.predict(inputs).log_probs
        classes = self.learner_classes
        width = max(self.num_classes, int(classes.max()) + 1)
        logits = self.learner(inputs)[:, : len(classes)]
        return without_never(spread(logits, classes, width)).log_softmax(1)

    def predict(
        self,
        inputs: Inputs,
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
        min_familiarity : rejects inputs of no task seen. At most this share of a task's own inputs
            is rejected with them.
        groups : a number per input. Inputs with equal numbers are known to share a task, and
            their scores are summed.
        tasks : use only the tasks with these names.
        """
        samples = as_samples(self.records, inputs, self.device)
        _check_levels(min_confidence, min_margin, min_familiarity, self.records)
        names, point = self.records.names_among(tasks), self.records.operating_point
        if self.records.stale_thresholds:
            warnings.warn(STALE_THRESHOLDS, TceemWarning, stacklevel=2)
        if point and len(names) < len(self.records.names):
            raise TceemError(
                "The thresholds hold for all domains together. Name no subset, or remove them "
                "with threshold --remove."
            )
        result = predicting.predict(self.records, samples, names, groups)
        if groups is None:
            result = with_exact_close_calls(self.records, samples, result, names)
        if point:
            result = point.applied(result, self.records.names)
        result.abstained = (
            (result.confidence < min_confidence)
            | (result.margin < min_margin)
            | (result.familiarity < min_familiarity)
        )
        return result

    def membership(self, inputs: Tensor) -> Tensor:
        """Each task's weight for each of the `inputs`, (n, tasks)."""
        return self.predict(inputs).membership

    def adopt(
        self,
        name: str,
        expert: nn.Module,
        inputs: Tensor,
        labels: Tensor | None = None,
        *,
        classes: Sequence[int] | None = None,
        seed: int = 0,
    ) -> None:
        """Add a frozen copy of a trained expert, and fit only its in-domain model.

        Parameters
        ----------
        name : the task's. A name that is in use tops that task up.
        expert : takes the ensemble's inputs, does its own preprocessing and returns logits.
        inputs, labels : samples of the task, (n, ...), and their class numbers, (n,).
        classes : the class number of each of the expert's outputs; by default 0, 1, 2 and so on.
        seed : with the name, fixes all random numbers.
        """
        if labels is None or len(labels) != len(inputs):
            raise TceemError("adopt needs one label for each input.")
        samples = Samples(require_finite(inputs), torch.as_tensor(labels), device=self.device)
        fitting.require_learnable(self.records, name, samples)
        frozen = adopted(copy.deepcopy(expert), samples, classes)
        records = replace(self.records, is_numbered=True)
        self.records = fitting.with_task(records, name, samples, frozen, seed)

    def forget(self, name: str) -> None:
        """Remove the task `name`, as if it had never been learned."""
        self.records = without_unused_classes(self.records.without(name))

    def merge(
        self,
        names: Sequence[str],
        *,
        name: str | None = None,
        recipe: str = merging.RECIPES[0],
        expert: Callable[[int], nn.Module] | None = None,
        seed: int = 0,
    ) -> None:
        """Distil the experts of several tasks into one, without their data.

        Parameters
        ----------
        names : two or more tasks, or one that has been topped up.
        name : the merged task's; by default the names joined by +.
        recipe : ``statistics``, or ``paper`` for plain noise and averaged in-domain models.
        expert : makes the student if the experts are of the caller's own class.
        seed : with the name, fixes all random numbers.
        """
        self.records = merging.merged(self.records, names, name, recipe, expert, seed)

    def save(self, path: str | PathLike[str]) -> None:
        """Write one safetensors file at `path`, atomically."""
        storage.save(self.records, derived(self.records).readout, path)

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
        path : the model's file, or a folder that holds it.
        device : where the model is to run.
        expert : for experts of the caller's own class, their factory, or a dict of factories by
            task name.
        plugins : classes in the model that are not registered as entry points.
        """
        records, readout = storage.load(path, expert, plugins)
        if readout is not None:
            derived(records).readout = readout
        return cls.of(records).to(device)

    @classmethod
    def of(cls, records: TaskSet) -> Self:
        """An ensemble that points at `records`, which it shares and never changes."""
        ensemble = cls()
        ensemble.records = records
        if records.tasks:
            ensemble.learner_classes = records.tasks[0].classes.new_zeros(0)
        return ensemble.eval()

    def get_extra_state(self) -> Tensor:
        """Tells a state dict of these very records from one that lacks their selector."""
        tasks = [(task.in_domain, task.calibration, task.classes) for task in self.tasks]
        return torch.tensor(list(state_digest([self.records.routing, tasks])), dtype=torch.uint8)

    def set_extra_state(self, state: Any) -> None:
        """`_load_from_state_dict` has compared it, and there is nothing in it to restore."""

    def _load_from_state_dict(self, state: Mapping[str, Any], prefix: str, *rest: Any) -> None:
        found = state.get(f"{prefix}_extra_state")
        if found is None or found.tolist() != self.get_extra_state().tolist():
            raise TceemError(
                "A state dict holds the experts' weights alone, and this one is of other tasks "
                "than the ensemble has. To keep or resume a model, use ensemble.save(path) and "
                "ExpertEnsemble.load(path)."
            )
        super()._load_from_state_dict(state, prefix, *rest)

    def train(self, mode: bool = True) -> Self:
        """Only the expert in training changes mode: BatchNorm and dropout stay frozen."""
        super().train(mode)
        self.experts.eval()
        return self

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        tensors = (part for part in walk(self.records, contents) if isinstance(part, Tensor))
        with torch.no_grad():
            changes = any(fn(tensor) is not tensor for tensor in tensors)
        if changes:  # on a copy, since other ensembles may share the records
            convert_tensors(records := copy.deepcopy(self.records), fn)
            self.records = records
        self.learner_classes = fn(self.learner_classes)
        return super()._apply(fn, recurse)


def _check_levels(confidence: float, margin: float, familiarity: float, records: TaskSet) -> None:
    if not (0 <= confidence <= 1 and 0 <= familiarity <= 1 and margin >= 0):
        raise TceemError(
            "The least confidence and familiarity must lie between 0 and 1 and the least margin "
            f"must not be negative, but they are {confidence}, {familiarity} and {margin}."
        )
    if familiarity and not records.routing.selector.task_local:
        raise TceemError(
            "Familiarity needs a task-local selector: a pooled one's scores drift as tasks are "
            "added. Abstain by confidence or margin instead."
        )
