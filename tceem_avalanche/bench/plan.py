"""Which methods run on which streams. Whatever is wrong fails here, before any training."""

import itertools
import math
from dataclasses import dataclass, replace
from typing import Any

from tceem_avalanche import options as text_options
from tceem_avalanche.bench.config import Experiment
from tceem_avalanche.bench.methods import Method, parse_method
from tceem_avalanche.bench.workspace import WORKSPACE
from tceem_avalanche.ensemble.backbones import backbone_options
from tceem_avalanche.errors import TceemError, unknown_name
from tceem_avalanche.files import printable
from tceem_avalanche.progress import console
from tceem_avalanche.selectors.references import TASK_LABELS
from tceem_avalanche.streams.catalogue import StreamSpec, stream_specs
from tceem_avalanche.streams.stream import Stream

DEFAULT_METHODS = {name: name for name in ("tceem", "naive", "ewc", "lwf", "gem", "replay")}
#: On attack-detection streams: the rows of the paper's Tables 2 and 4, and ours.
PAD_METHODS = {
    "tceem:single:task=0": "Task 1 Expert Model",
    "tceem:single:task=1": "Task 2 Expert Model",
    "naive": "Fine-Tuned",
    "joint": "Full-Retrain",
    "tceem:equal": "Equal Membership",
    "tceem:fe-lof:features.epochs=0": "Pre-trained DM",
    "tceem:fe-lof": "FE-DM",
    "tceem": "tceem",
    "tceem:oracle": "tceem:oracle",
}
MAX_GRID_POINTS = 10_000


@dataclass(frozen=True)
class Cell:
    """One method on one stream, at one point of its tuning grid and of its ablation."""

    stream: StreamSpec
    fingerprint: str
    label: str
    method: Method
    grid_point: dict[str, Any]
    factors: dict[str, Any]


def plan(experiment: Experiment, token: str) -> list[list[Cell]]:
    """For each row of the tables, the cells among which validation data chooses."""
    specs = _streams(experiment)
    texts = experiment.methods or [*DEFAULT_METHODS, *PAD_METHODS, *experiment.own_methods]
    for text in (*experiment.grid, *experiment.ablation, *experiment.labels):
        if text not in texts:
            raise unknown_name("method in grid, ablation or labels", text, set(texts))
    backbone = backbone_options(experiment.backbone, experiment.size)
    rows = {text: _rows(experiment, text, backbone) for text in texts}
    if experiment.size and not any("size" in spec.options for spec in specs):
        without = backbone_options(experiment.backbone, None)
        if rows == {text: _rows(experiment, text, without) for text in texts}:
            raise TceemError("No stream or method here has a size to set. Leave out --size.")
    if experiment.data_dir and not any("data_dir" in spec.options for spec in specs):
        raise TceemError("No stream here reads from a data folder. Leave out --data-dir.")
    grids: list[list[Cell]] = []
    for spec in reversed(specs):  # the first is then still loaded when its runs begin
        fingerprint = WORKSPACE.load(spec, token)
        own = [
            [Cell(spec, fingerprint, label + _written(f), m, point, f) for point, m in points]
            for text, label in _labels(experiment, WORKSPACE.latest).items()
            for f, points in rows[text]
        ]
        _require_distinct("methods", [grid[0].label for grid in own])
        grids = [grid for grid in own if _can_run(grid[0], WORKSPACE.latest)] + grids
    return grids


def _streams(experiment: Experiment) -> list[StreamSpec]:
    own = {"domains": experiment.domains} if experiment.domains else {}
    given = experiment.streams
    distinct = [pair for number, pair in enumerate(given) if pair not in given[:number]]
    specs = [
        replace(spec, label=name or spec.label)
        for name, stream in distinct
        for spec in stream_specs(stream, experiment.data_dir, experiment.experiences, **own)
    ]
    _require_distinct("streams", [spec.label for spec in specs])
    for number, spec in enumerate(specs):
        accepted = text_options.parameters(spec.loader)
        if "split" in experiment.vary and "seed" not in accepted:
            raise TceemError(f"The split of {spec.label} is fixed. Vary the order alone.")
        if experiment.size and "size" in accepted:
            specs[number] = replace(spec, options={"size": experiment.size, **spec.options})
    return specs


def _labels(experiment: Experiment, stream: Stream) -> dict[str, str]:
    names = {text: text for text in experiment.methods or experiment.own_methods}
    if not experiment.methods:
        names = (PAD_METHODS if stream.is_pad else DEFAULT_METHODS) | names
    return {text: experiment.labels.get(text, name) for text, name in names.items()}


def _rows(
    experiment: Experiment, text: str, backbone: dict[str, Any]
) -> list[tuple[dict[str, Any], list[tuple[dict[str, Any], Method]]]]:
    """Each point of the method's ablation, with the method at each point of its grid."""
    grid, ablation = experiment.grid.get(text, {}), experiment.ablation.get(text, {})
    if both := grid.keys() & ablation.keys():
        raise TceemError(f"{both.pop()} of {text} is in the grid and the ablation. Choose one.")
    if math.prod(map(len, (grid | ablation).values())) > MAX_GRID_POINTS:
        raise TceemError(f"The grid of {text} is past the limit of {MAX_GRID_POINTS:,} points.")

    def method(options: dict[str, Any]) -> Method:
        training, own = experiment.training, experiment.strategies
        return parse_method(text, training, own, options, backbone, experiment.selectors)

    return [(f, [(point, method(f | point)) for point in _points(grid)]) for f in _points(ablation)]


def _points(axes: dict[str, list[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(axes, point, strict=True)) for point in itertools.product(*axes.values())]


def _written(options: dict[str, Any]) -> str:
    return "".join(f":{key}={value}" for key, value in options.items())


def _can_run(cell: Cell, stream: Stream) -> bool:
    selector = cell.method.parts.get("selector")
    if any(map(stream.task_of, stream.test)) or not selector:
        return True
    if reads_tasks := TASK_LABELS in selector.create().needs:
        console.print(printable(f"{cell.label} is left out where no test set has a task."))
    return not reads_tasks


def _require_distinct(kind: str, labels: list[str]) -> None:
    if twice := {label for label in labels if labels.count(label) > 1}:
        how = ", as in streams={name: stream}" * (kind == "streams")
        raise TceemError(f"Two {kind} are both called {twice.pop()!r}. Rename one{how}.")
