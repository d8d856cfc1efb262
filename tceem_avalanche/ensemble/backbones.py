"""One backbone and one resolution for the selector and the experts."""

from dataclasses import replace
from typing import Any

from tceem_avalanche import options as text_options
from tceem_avalanche import registry
from tceem_avalanche.ensemble.recipe import Part
from tceem_avalanche.ensemble.task_set import TaskSet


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
    parts: list[Any] = [*records.backbones, *(task.architecture for task in records.tasks)]
    named = ((getattr(p, "model", None) or getattr(p, "backbone", None), p) for p in parts)
    found = ((name, p) for name, p in named if isinstance(name, str) and name not in ("cnn", "mlp"))
    return list(dict.fromkeys((name, p.size) for name, p in found if hasattr(p, "size")))
