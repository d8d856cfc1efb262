"""From samples to class probabilities: the selector's scores, the experts' votes, and fusion."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import repeat

import torch
from torch import Tensor

from tceem_avalanche.data.samples import BATCH_VALUES, Samples
from tceem_avalanche.ensemble.blend import Blend
from tceem_avalanche.ensemble.fusion import NEVER, Calibrated, Evidence, mix, spread, without_never
from tceem_avalanche.ensemble.panel import Panel
from tceem_avalanche.ensemble.prediction import Prediction
from tceem_avalanche.ensemble.routing import Scores
from tceem_avalanche.ensemble.task_set import TaskSet
from tceem_avalanche.errors import TceemError
from tceem_avalanche.selectors.auto import is_columns
from tceem_avalanche.selectors.references import TASK_LABELS
from tceem_avalanche.selectors.view import View

#: The rows in one pass. Among many tasks, long passes are faster.
_LEAST_ROWS, _MOST_ROWS = 256, 2048


@torch.no_grad()
def predict(
    records: TaskSet,
    samples: Samples,
    tasks: Iterable[str] | None = None,
    groups: Tensor | Sequence[int] | None = None,
    true_task: str | None = None,
) -> Prediction:
    """The answers of the named `tasks`, or of all. `true_task` reaches the oracle alone."""
    panel = records.panel_of(tasks)
    # Fusion holds a number for each task and class, and a dozen or so for each class alone.
    values = max(samples.first.numel(), max(len(panel.tasks), 16) * len(panel.classes))
    rows = min(_MOST_ROWS, max(_LEAST_ROWS, BATCH_VALUES // values))

    def passes() -> Iterator[Pass]:
        for part in samples.unlabelled().apart(rows):
            yield Pass(records, panel, part, true_task, shortlisted=groups is None)

    summed: Iterable[Tensor | None] = repeat(None)
    if groups is not None:
        scores = [one.task_scores for one in passes()]
        summed = _group_sums(torch.cat(scores), groups).split(list(map(len, scores)))
    return Prediction.joined([one.fuse(own) for one, own in zip(passes(), summed, strict=False)])


class Pass:
    """One batch on its way through the model. Prediction and export both run this."""

    def __init__(
        self,
        records: TaskSet,
        panel: Panel,
        samples: Samples,
        true_task: str | None = None,
        shortlisted: bool = True,
    ) -> None:
        self.records, self.panel = records, panel
        self.view = View(samples, None, [task.expert for task in records.tasks])
        if true_task is not None and TASK_LABELS in records.routing.selector.needs:
            self.view.true_task = records.positions([true_task])[-1]
        #: The panel's tasks that take part: all, or those on some input's shortlist.
        self.places = list(range(len(panel.tasks)))
        #: What the readout finds, if there is one.
        self.reading = None
        if panel.readout:
            self.reading = panel.readout(self.view.using(panel.tasks[0].extractor, ()).features)
        #: The rough scores and the list, (n, panel's tasks), if there is a shortlist.
        self.rough = None
        if panel.shortlist and shortlisted:
            # On a table the selector has no say in the weights.
            temperature = math.inf if self._is_table else panel.temperature
            self.rough = panel.shortlist(self.view, self.reading, temperature)
        #: A score is -inf where the task is off the input's shortlist.
        self.scores, self.class_scores = self._read()
        self.tasks = [panel.tasks[place] for place in self.places]
        if self.reading and len(self.places) < len(panel.tasks):
            self.reading = self.reading._replace(cells=self.reading.cells[:, self.places])

    @property
    def _is_table(self) -> bool:
        return is_columns(self.panel.tasks[0].extractor, self.records.input_shape)

    @property
    def task_scores(self) -> Tensor:
        """The selector's and the readout's, (n, T, 2)."""
        return torch.stack([self.scores, self.reading.routes if self.reading else self.scores], 2)

    def fuse(self, group_scores: Tensor | None = None) -> Prediction:
        """`group_scores` stand in for the `task_scores`."""
        scores, routes = (self.task_scores if group_scores is None else group_scores).unbind(2)
        fusion, evidence = self.records.fusion, self._evidence(scores)
        if self.reading:
            fusion = Blend(self.reading, self._is_table)
            evidence = fusion.informed(evidence, routes)
        log_membership = fusion.task_logits(evidence).log_softmax(1)
        leads = self.panel.leads
        experts = self.expert_votes(leads.wanted(self.places, log_membership) & fusion.uses_experts)
        votes = fusion.votes(experts, evidence)
        log_probs = calibrated = mix(log_membership, votes)
        if isinstance(fusion, Blend):
            log_probs = calibrated = fusion.answer(log_probs)
        if isinstance(fusion, Blend | Calibrated):
            log_probs = calibrated = leads.followed(self.places, log_probs, log_membership, experts)
        else:
            # Other rules' weights say nothing of how sure the routing is.
            calibrated = mix(evidence.logits.log_softmax(1), votes)
        best = log_probs.argmax(1, keepdim=True)
        logits = self._by_name(self._widened(evidence.logits, NEVER), torch.amax)
        ranked = torch.nn.functional.pad(logits, (0, 1), value=NEVER).topk(2).values
        classes = self.panel.classes
        return Prediction(
            labels=classes[best[:, 0]],
            confidence=calibrated.gather(1, best)[:, 0].exp(),
            membership=self._by_name(self._widened(log_membership.exp(), 0), torch.sum),
            abstained=torch.zeros_like(best[:, 0], dtype=torch.bool),
            log_probs=without_never(spread(log_probs, classes, self.records.num_classes)),
            scores=self._by_name(self._reported(evidence.scores), torch.amax),
            margin=-ranked[:, 1],
            familiarity=self._familiarity(),
        )

    def expert_votes(self, wanted: Tensor) -> Tensor:
        """Log-probabilities (n, T, C). Experts run on the rows where `wanted` (n, T) is true."""
        is_export, votes = torch.compiler.is_exporting(), []
        counts = [] if is_export else wanted.sum(0).tolist()
        for column, (place, task) in enumerate(zip(self.places, self.tasks, strict=True)):
            classes = len(task.classes)
            if is_export or counts[column] == len(wanted):
                logits = self.view.logits_of(task.expert)[:, :classes] * wanted[:, column, None]
            else:
                logits = self.scores.new_zeros(len(wanted), classes)
                if counts[column]:
                    (rows,) = torch.where(wanted[:, column])
                    logits[rows] = self.view.subset(rows).logits_of(task.expert)[:, :classes]
            columns = self.panel.expert_columns[place]
            votes.append(spread(logits.log_softmax(1), columns, len(self.panel.classes)))
        return torch.stack(votes, 1)

    def _read(self) -> Scores:
        records, positions = self.records, self.panel.positions
        if self.rough is None:
            return records.routing.read(self.panel.every, positions, self.view)
        rough, listed = self.rough
        if torch.compiler.is_exporting():  # a graph scores all tasks, and drops the same ones
            scores, by_class = records.routing.read(self.panel.every, positions, self.view)
            return Scores(scores.where(listed, -torch.inf), by_class)
        self.places = torch.where(listed.any(0))[0].tolist()
        scores, parts = rough.new_full((len(rough), len(self.places)), -torch.inf), []
        for column, place in enumerate(self.places):
            (rows,) = torch.where(listed[:, place])
            own = records.routing.read(self.panel.every, [positions[place]], self.view.subset(rows))
            scores[rows, column] = own.tasks[:, 0]
            for part in own.classes or ():
                parts.append(part.new_zeros(len(rough), part.shape[1]).index_copy_(0, rows, part))
        return Scores(scores, parts if len(parts) == len(self.places) else None)

    def _evidence(self, scores: Tensor) -> Evidence:
        panel, calibrations = self.panel, [task.calibration for task in self.tasks]
        class_logits = class_log_probs = None
        if self.class_scores is not None:
            own = [[c.class_temperature or panel.class_temperature] for c in calibrations]
            gaps = torch.stack(
                list(map(self._class_gaps, self.places, self.class_scores, strict=True)), 1
            )
            unknown = gaps.isneginf()
            class_logits = _scaled(gaps, panel.temperature).masked_fill(unknown, NEVER)
            class_log_probs = _scaled(gaps, gaps.new_tensor(own)).masked_fill(unknown, NEVER)
            class_log_probs = class_log_probs.log_softmax(2)
        logits = _scaled(scores - scores.amax(1, keepdim=True), panel.temperature)
        return Evidence(
            scores=scores,
            distances=self.records.routing.selector.distance(scores),
            logits=logits.masked_fill(scores.isneginf(), NEVER),
            class_logits=class_logits,
            class_log_probs=class_log_probs,
            class_weights=scores.new_tensor([c.class_weight for c in calibrations]),
        )

    def _class_gaps(self, place: int, scores: Tensor) -> Tensor:
        """Class scores less their maximum, (n, C); -inf for the classes that the expert lacks."""
        columns, known = self.panel.seen_columns[place], self.panel.expert_columns[place]
        gaps = scores - scores.amax(1, keepdim=True)
        if len(columns) < len(known):
            # An adopted expert knows classes that the selector has not met, so that stays out.
            columns, gaps = known, scores.new_zeros(scores.shape[0], len(known))
        return spread(gaps, columns, len(self.panel.classes), -math.inf)

    def _familiarity(self) -> Tensor:
        if not self.records.routing.selector.task_local:
            return torch.full_like(self.scores[:, 0], math.nan)
        return self.panel.familiarities(self._widened(self.scores, -math.inf), self.view).amax(1)

    def _reported(self, scores: Tensor) -> Tensor:
        """A task off the shortlist reports its rough score, capped below those on the list."""
        if self.rough is None or self.panel.shortlist is None:
            return scores
        (rough, listed), exact = self.rough, self._widened(scores, 0)
        lowest = exact.masked_fill(~listed, torch.inf).amin(1, keepdim=True)
        return exact.where(listed, rough.minimum(lowest - (self.panel.shortlist.margin or 1e-3)))

    def _widened(self, values: Tensor, rest: float) -> Tensor:
        """With a column for each of the panel's tasks."""
        if len(self.places) == len(self.panel.tasks):
            return values
        places = torch.tensor(self.places, device=values.device)
        return spread(values, places, len(self.panel.tasks), rest)

    def _by_name(self, values: Tensor, join: Callable[[Tensor, int], Tensor]) -> Tensor:
        """With one column for the records of a task that has been topped up."""
        if len(self.panel.places) == len(self.panel.tasks):
            return values
        return torch.stack([join(values[:, own], 1) for own in self.panel.places.values()], 1)


def _scaled(gaps: Tensor, temperature: Tensor | float) -> Tensor:
    return (gaps / temperature).clamp_min(NEVER / 1e5)


def _group_sums(scores: Tensor, groups: Tensor | Sequence[int]) -> Tensor:
    groups = torch.as_tensor(groups, device=scores.device)
    if groups.shape != scores.shape[:1]:
        raise TceemError(f"groups needs one number for each of the {len(scores)} inputs.")
    names, group = groups.unique(return_inverse=True)
    return scores.new_zeros(len(names), *scores.shape[1:]).index_add_(0, group, scores)[group]
