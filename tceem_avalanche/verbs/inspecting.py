"""A description of an ensemble, for people."""

from tceem_avalanche import registry
from tceem_avalanche.data.concealing import LEAST_ROWS
from tceem_avalanche.editing.undoing import record_name
from tceem_avalanche.ensemble.backbones import pretrained_parts
from tceem_avalanche.ensemble.class_names import names_of
from tceem_avalanche.ensemble.model import ExpertEnsemble
from tceem_avalanche.ensemble.task import Task
from tceem_avalanche.ensemble.task_set import TaskSet
from tceem_avalanche.selectors.auto import is_columns
from tceem_avalanche.state import declared_needs, nbytes

DOMAIN_COLUMNS = ("Record", "Samples", "Held-out accuracy", "Expert", "Expert MB", "Classes")
_PERSONAL = {
    "stored samples": "some training inputs themselves",
    "training features": "the features of every training sample",
    "whatever the detector keeps": "whatever the scikit-learn detector keeps",
}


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
    if (point := records.operating_point) is None:
        return {}
    odds = ", ".join(f"{name} {value:.2f}" for name, value in point.thresholds.items())
    return {"Thresholds": f"log-odds against {names_of(records)[point.normal]}: {odds}"}


def domain_rows(ensemble: ExpertEnsemble) -> list[list[str]]:
    names = names_of(ensemble.records)
    return [
        [
            record_name(task),
            str(task.size),
            _accuracy(task),
            _name(task.architecture or task.expert),
            f"{nbytes(list(task.expert.state_dict().values())) / 1e6:.2f}",
            ", ".join(names[number] for number in task.classes.unique().tolist()),
        ]
        for task in ensemble.tasks
    ]


def _accuracy(task: Task) -> str:
    if task.held_out_accuracy is None or len(task.seen) < 2:
        return ""
    return f"{100 * task.held_out_accuracy:.1f}% of {task.held_out}"
