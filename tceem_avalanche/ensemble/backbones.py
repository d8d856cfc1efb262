"""One backbone and one resolution for the selector and the experts."""

from dataclasses import replace
from typing import Any

from tceem_avalanche import options as text_options
from tceem_avalanche import registry
from tceem_avalanche.ensemble.recipe import Part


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


def backbone_text(part: Any) -> str:
    """The timm model that an extractor or an architecture holds, and its resolution, if any."""
    model = getattr(part, "model", None) or getattr(part, "backbone", None)
    if not isinstance(model, str) or model in ("auto", "cnn", "mlp"):
        return ""
    return f"timm/{model} at {part.size} px"
