"""Every step from a released format to today's. They work on the file's JSON, before any object."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from tceem_avalanche.formats.model_file.schema import Document
from tceem_avalanche.state import tensor_digest


def migrated(document: Document, tensors: dict[str, Tensor], version: int) -> Document:
    for step in (_from_1, _from_2, _from_3)[version - 1 :]:
        step(document, tensors)
    return document


def _states(document: Document, group: str, name: str) -> Iterator[dict[str, Any]]:
    return (r["state"] for r in document["components"] if r["plugin"] == [group, name])


def _added(document: Document, part: str, **state: Any) -> dict[str, int]:
    document["components"].append({"class": part, "plugin": ["parts", part], "state": state})
    return {"component": len(document["components"]) - 1}


def _from_1(document: Document, tensors: dict[str, Tensor]) -> None:
    """Format 2 gave `subspace` its clusters and outlines."""
    for record in document["components"]:
        # By its fields, so that a plugin which subclasses it is found too.
        if {"rank", "prior", "balance"} <= (state := record["state"]).keys():
            state |= {"clusters": 1, "shortlist": False, "outline": None}
            state["mixtures"] = [None] * len(state.get("means", ()))


def _from_2(document: Document, tensors: dict[str, Tensor]) -> None:
    """Format 3 moved each task's expert, extractor and in-domain model into its record."""
    state, components = document["state"], document["components"]
    state["readout"] = None
    selector, count = state.pop("selector"), len(state["tasks"])
    state["is_numbered"] = not state["recipe"]["dict"]  # only the command line wrote a recipe
    routing = components[selector["component"]]
    if routing["plugin"] == ["parts", "per-task"]:
        models, extractors = routing["state"]["models"], routing["state"]["extractors"]
        routing["state"], state["routing"] = {"selector": routing["state"]["template"]}, selector
    else:
        models, extractors = [None] * count, [state["features"]] * count
        state["routing"] = _added(document, "pooled", selector=selector)
    parts = zip(state["tasks"], state.pop("experts"), extractors, models, strict=True)
    for reference, members, extractor, model in parts:
        task = components[reference["component"]]["state"]
        del task["width"]
        task["expert"] = {"dict": [["members", members], ["as_floats", False]]}
        task |= {"extractor": extractor, "in_domain": model, "standby": None}
        task |= {"fillers": {"tuple": []}, "tallies": {"tuple": []}, "is_concealed": False}
        task["statistics"] = {"tuple": []}
        task |= {"merged": {"tuple": task["merged"]}, "origins": {"tuple": []}}
        calibration = components[task["calibration"]["component"]]["state"]
        calibration.setdefault("class_weight", 1.0)
        calibration["error"] = None
        quantiles = tensors[calibration.pop("quantiles")["tensor"]]
        tests = [_familiarity(document, tensors, quantiles, task["size"])] if len(quantiles) else []
        calibration["familiarities"] = {"tuple": tests}
    for calibrated in _states(document, "fusions", "calibrated"):
        calibrated["crowd"] = 0
    for moments in _states(document, "parts", "moments"):
        moments |= {name: {"array": moments[name]["tensor"]} for name in ("mean", "covariance")}
    for name in "tuned", "paper":
        for tuned in _states(document, "features", name):
            tuned.pop("seed", None)
    for record in components:
        # By its fields, so that a plugin which subclasses one of them is found too.
        if {"model", "size", "pretrained", "normalise"} <= (timm := record["state"]).keys():
            timm["interpolation"] = "bilinear"
            if "shape" not in timm:  # the features, and not the expert
                named = ["model", "size", "pretrained"]
                timm |= {"middle": False, "precision": "fp32", "named": named}


def _familiarity(
    document: Document, tensors: dict[str, Tensor], quantiles: Tensor, size: int
) -> dict[str, int]:
    """The function that format 2 made of 101 quantiles, from a fifth of the task."""
    key = f"knots-{len(tensors)}"
    tensors[key], tensors["levels"] = quantiles[1:].clone(), torch.arange(1, 101) / 100
    tables = {"knots": {"tensor": key}, "levels": {"tensor": "levels"}}
    scale, count = float(quantiles[50] - quantiles[1]), min(1000, size // 5)
    ranks = _added(document, "ranks", **tables, scale=scale, power=4.0, count=count)
    return _added(document, "familiarity", ranks=ranks, look=None, look_ranks=None, is_tiny=False)


def _from_3(document: Document, tensors: dict[str, Tensor]) -> None:
    """Format 4 answers by the mean of the opinions, and keeps one mean of each class."""
    state, components = document["state"], document["components"]
    for record in components:
        if record["plugin"] in (["parts", n] for n in ("readout", "density", "network")):
            record["state"] = {}  # the readout is derived anew
        elif record["plugin"] == ["parts", "standby"]:
            record["plugin"] = ["parts", "fallback"]
        elif record["plugin"] == ["experts", "adapter"]:
            record["plugin"] = ["parts", "top-blocks"]
    last: dict[str, int] = {}
    has_changed = state["readout"] is not None
    for task in _states(document, "parts", "task"):
        last[task["name"]] = task["number"] = last.get(task["name"], 0) + 1
        kept = [entry["tuple"][1:] for entry in task["statistics"]["tuple"]]
        counts = torch.zeros(len(tensors[task["seen"]["tensor"]]))
        for columns, reference in kept:
            own = components[reference["component"]]["state"]
            classes = tensors[columns["tensor"]][tensors[own["classes"]["tensor"]]]
            counts.index_add_(0, classes, tensors[own["counts"]["tensor"]].float())
        task["class_counts"] = _stored(
            tensors, counts if kept else counts + task["size"] / len(counts)
        )
        adopted = [components[ref["component"]]["state"]["is_adopted"] for _, ref in kept]
        task |= {"is_adopted": bool(kept) and all(adopted), "fallback": task.pop("standby")}
        task |= {"is_balanced": False, "held_out": 0, "held_out_accuracy": None}
        task["adapters"] = {"tuple": []}
        is_table = "columns" in dict(state["preprocessing"]["dict"])
        task |= {"table": state["preprocessing"] if is_table else None, "histograms": {"tuple": []}}
        # What held-out samples had shown an expert's adapters to be worth is its share now.
        weights = dict(dict(task["expert"]["dict"])["members"][0]["dict"])
        lead = float(tensors[weights["tail.lead"]["tensor"]]) if "tail.lead" in weights else 0.0
        task["expert_share"] = 1.0 if task["is_adopted"] else lead or None
        has_changed |= bool(lead)
        _drop_second_means(document, tensors, task)
    for own in _states(document, "parts", "statistics"):
        del own["error"], own["is_adopted"]
    for own in _states(document, "parts", "operating-point"):
        own["normal"] = 1 - own.pop("alarm")
    point = state.get("operating_point")
    state |= {"readout": None, "last_numbers": {"dict": list(map(list, last.items()))}}
    state["operating_point"], state["stale_thresholds"] = (
        (None, point) if has_changed else (point, None)
    )


def _drop_second_means(
    document: Document, tensors: dict[str, Tensor], task: dict[str, Any]
) -> None:
    """A sketch's mean left odd rows out, which its gap to any other mean of the class gave away."""
    components = document["components"]

    def is_part(reference: Any, group: str, name: str) -> bool:
        return bool(reference) and components[reference["component"]]["plugin"] == [group, name]

    architecture = task["architecture"] and components[task["architecture"]["component"]]["state"]
    backbone = architecture and architecture.get("features")
    if backbone:
        is_same = backbone == task["extractor"]
    else:
        is_same = is_part(task["extractor"], "features", "pixels")
    if is_same and task["sketches"] and task["statistics"]["tuple"]:
        task["sketches"] = [entry["tuple"][2] for entry in task["statistics"]["tuple"]]
    elif is_same or backbone or task["fillers"]["tuple"]:
        # Merging still needs these, so they move by noise whose seed goes with the old mean.
        for sketch in (components[own["component"]]["state"] for own in task["sketches"]):
            mean, factor, noise = (
                tensors[sketch[n]["tensor"]] for n in ("mean", "factor", "noise")
            )
            generator = torch.Generator().manual_seed(int(tensor_digest(mean)[:15], 16))
            deviation = (factor.square().sum(1) + noise.square()).sqrt()
            shift = deviation / 4 * torch.randn(mean.shape, generator=generator)
            sketch["mean"] = _stored(tensors, mean + shift)


def _stored(tensors: dict[str, Tensor], tensor: Tensor) -> dict[str, str]:
    tensors[key := f"migrated-{len(tensors)}"] = tensor
    return {"tensor": key}
