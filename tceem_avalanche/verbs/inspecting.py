"""A description of an ensemble, for people."""

from dataclasses import dataclass

from tceem_avalanche import registry
from tceem_avalanche.data.concealing import LEAST_ROWS
from tceem_avalanche.editing.undoing import record_name
from tceem_avalanche.ensemble.backbones import pretrained_parts
from tceem_avalanche.ensemble.class_names import names_of
from tceem_avalanche.ensemble.model import ExpertEnsemble
from tceem_avalanche.ensemble.task import Task
from tceem_avalanche.ensemble.task_set import TaskSet
from tceem_avalanche.report.formats import Table, to_markdown
from tceem_avalanche.selectors.auto import is_columns
from tceem_avalanche.state import declared_needs, nbytes
from tceem_avalanche.verbs.files import Model, opened

_PERSONAL = {
    "stored samples": "some training inputs themselves",
    "training features": "the features of every training sample",
    "whatever the detector keeps": "whatever the scikit-learn detector keeps",
}


@dataclass(frozen=True)
class RecordSummary:
    """One record of a model, which is what one batch of a domain's data has added."""

    #: Such as ``line/2``, as `forget` takes it.
    name: str
    samples: int
    #: On so many held-out samples, the record alone had this accuracy, if one was measured.
    held_out: int
    accuracy: float | None
    expert: str
    expert_bytes: int
    classes: list[str]


@dataclass(frozen=True)
class Inspection:
    """What `inspect` returns. It prints as a line for each fact, and a table of the records."""

    facts: dict[str, str]
    records: list[RecordSummary]

    @property
    def table(self) -> Table:
        """The `records`, as text."""
        header = ["Record", "Samples", "Held-out accuracy", "Expert", "Expert MB", "Classes"]
        rows = [
            [
                one.name,
                str(one.samples),
                "" if one.accuracy is None else f"{100 * one.accuracy:.1f}% of {one.held_out}",
                one.expert,
                f"{one.expert_bytes / 1e6:.2f}",
                ", ".join(one.classes),
            ]
            for one in self.records
        ]
        return Table("Records", header, rows, text_columns=(0, 3, 5))

    def __str__(self) -> str:
        lines = [f"{name}: {value}" for name, value in self.facts.items()]
        return "\n".join([*lines, "", to_markdown(self.table)])


def inspect(model: Model) -> Inspection:
    """Describe a model: its records and sizes, and what it retains of the training data.

    Parameters
    ----------
    model : an `ExpertEnsemble`, or the path of a saved one.
    """
    ensemble = opened(model)
    ensemble.records.require_trained()
    names = names_of(ensemble.records)
    return Inspection(facts(ensemble), [_summary(task, names) for task in ensemble.tasks])


def _name(part: object) -> str:
    return (registry.registered_name(type(part)) or ("", type(part).__name__))[1]


def facts(ensemble: ExpertEnsemble) -> dict[str, str]:
    needs, records = declared_needs(ensemble), ensemble.records
    selector = [
        records.routing,
        records.features,
        *((t.in_domain, t.extractor) for t in records.tasks),
    ]
    backbones = [f"timm/{model} at {size} px" for model, size in pretrained_parts(records)]
    return {
        "Input": " x ".join(map(str, ensemble.input_shape)),
        "Classes": ", ".join(ensemble.class_names) or str(ensemble.num_classes),
        "Selector": records.routing.name,
        "Features": _features(records),
        **({"Backbone": "; ".join(backbones)} if backbones else {}),
        "Fusion": _name(ensemble.fusion),
        "Size": f"{nbytes(ensemble) / 1e6:.2f} MB, of which the selector and its features "
        f"{nbytes(selector) / 1e6:.2f} MB",
        "Keeps or assumes": ", ".join(needs) or "nothing special",
        "Retained of the training data": ", ".join(_retained(records, needs)),
    } | _thresholds(records)


def _features(records: TaskSet) -> str:
    if not records.routing.selector.uses_features:
        return "none"
    is_plain = is_columns(records.features, records.input_shape)
    return "the columns" if is_plain else _name(records.features)


def _retained(records: TaskSet, needs: list[str]) -> list[str]:
    kept = ["expert weights", "means and directions of the features", "ranks of held-out scores"]
    kept += ["a low-rank Gaussian of each class's inputs"] * any(t.sketches for t in records.tasks)
    kept += ["the means of clusters of at least 5 samples"] * any(
        t.statistics for t in records.tasks
    )
    kept += ["histograms of a table's columns, with values that at least 5 rows share"] * any(
        t.histograms for t in records.tasks
    )
    if personal := [text for need, text in _PERSONAL.items() if need in needs]:
        return kept + personal
    selector = records.routing.selector
    if not type(selector).__module__.startswith("tceem_avalanche."):
        return [kept[0], *kept[2:], "whatever the selector's plugin keeps, which may be samples"]
    if all(t.is_concealed for t in records.tasks) and (
        selector.conceals or not selector.uses_features
    ):
        return [*kept, f"no samples (classes of under {LEAST_ROWS} are blurred)"]
    return [*kept, "in effect the samples of any class that has only one or two"]


def _thresholds(records: TaskSet) -> dict[str, str]:
    if (point := records.thresholds) is None:
        return {}
    odds = ", ".join(f"{name} {value:.2f}" for name, value in point.thresholds.items())
    text = f"log-odds against {names_of(records)[point.normal]}: {odds}"
    if records.stale_thresholds:
        text = f"stale, and not applied until tceem threshold sets them again ({text})"
    return {"Thresholds": text}


def _summary(task: Task, names: list[str]) -> RecordSummary:
    return RecordSummary(
        name=record_name(task),
        samples=task.size,
        held_out=task.held_out,
        accuracy=task.held_out_accuracy if len(task.seen.unique()) > 1 else None,
        expert=_name(task.architecture or task.expert),
        expert_bytes=nbytes(list(task.expert.state_dict().values())),
        classes=[names[number] for number in task.classes.unique().tolist()],
    )
