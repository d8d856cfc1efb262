"""One backbone and one resolution for the selector and the experts."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tceem_avalanche import options as text_options
from tceem_avalanche import registry
from tceem_avalanche.ensemble.recipe import Part
from tceem_avalanche.ensemble.task_set import TaskSet
from tceem_avalanche.state import Component, contents, walk


def backbone_options(backbone: str | None, size: int | None) -> dict[str, Any]:
    """The options of the timm features for ``timm/NAME`` and a size, as far as they are given.

    ``timm`` alone is the default model.
    """
    spec = "timm" if backbone in (None, "timm") else f"timm/{str(backbone).removeprefix('timm/')}"
    part = Part("features", spec, {} if size is None else {"size": size})
    features = part.create()  # so that a bad name fails before any training
    return ({"model": features.model} if backbone else {}) | given_options(part)


def filled(part: Part, common: dict[str, Any]) -> Part:
    """A part that holds a pretrained model, with the `common` options that it leaves open."""
    accepted, given = text_options.parameters(part.factory), given_options(part)
    if not accepted.keys() & {"model", "backbone", "pretrained"}:
        return part
    wanted = common | ({"backbone": common["model"]} if "model" in common else {})
    more = {key: value for key, value in wanted.items() if key in accepted and key not in given}
    return replace(part, options=part.options | more)


def given_options(part: Part) -> dict[str, Any]:
    return registry.resolve(part.group, part.name, part.options)[1]


def pretrained_parts(records: TaskSet) -> list[tuple[str, int]]:
    """Each timm model that the selector or an expert runs, with its resolution."""
    return timm_parts([*records.backbones, *(task.architecture for task in records.tasks)])


def timm_parts(holders: Sequence[object]) -> list[tuple[str, int]]:
    """The name and resolution of each timm model in these extractors and architectures."""
    found: dict[tuple[str, int], None] = {}
    for holder in holders:
        for part in walk(
            holder, lambda part: contents(part) if isinstance(part, Component) else ()
        ):
            name = getattr(part, "model", None) or getattr(part, "backbone", None)
            is_timm = isinstance(name, str) and name not in ("auto", "cnn", "mlp")
            if is_timm and hasattr(part, "size"):
                found[str(name), part.size] = None
    return list(found)
