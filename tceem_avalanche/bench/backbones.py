"""One backbone and one resolution for all parts of all methods, unless a method names its own."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from tceem_avalanche import options as text_options
from tceem_avalanche import registry
from tceem_avalanche.bench.own_code import OwnExpertPart
from tceem_avalanche.ensemble.backbones import filled, given_options
from tceem_avalanche.ensemble.recipe import Part
from tceem_avalanche.errors import TceemError
from tceem_avalanche.experts.architectures import MLP, Architecture, TimmExpert
from tceem_avalanche.features.base import Features
from tceem_avalanche.features.pretrained import Timm
from tceem_avalanche.state import contents, walk

_FIXED_BACKBONES = {"dnetpad": "densenet121.tv_in1k"}


def on_backbone(part: Part, common: dict[str, Any]) -> Part:
    """An expert or an extractor, with the `common` options where it leaves them open."""
    if not common or isinstance(part, OwnExpertPart):
        return part
    accepted, given = text_options.parameters(part.factory), given_options(part)
    if part.group == "experts" and "features" in accepted:
        if "model" not in common and part.factory is MLP and not backbone_of(part):
            return part  # a size alone gives a perceptron no backbone
        features = on_backbone(Part("features", given.get("features") or "timm", {}), common)
        return replace(part, options=part.options | {"features": _as_text(features)})
    return filled(part, common)


def backbone_of(expert: Part) -> str | None:
    """The features that stand for the expert's backbone, frozen; None if it names none."""
    if isinstance(expert, OwnExpertPart):
        return None
    options = expert.describe()["options"]
    if model := options.get("model") or _FIXED_BACKBONES.get(_name(expert)):
        shared = {key: options[key] for key in ("size", "pretrained") if key in options}
        return _as_text(Part("features", f"timm/{model}", shared))
    return options.get("features")


def following(features: Part, expert: Part, common: dict[str, Any]) -> Part:
    """`features`, with the expert's backbone in place of ``auto``."""
    backbone = backbone_of(expert) or ("timm" if common and expert.factory is not MLP else None)
    if _name(features) == "auto" and backbone:
        features = replace(features, name=backbone)
    return on_backbone(features, common)


def require_one_backbone(expert: Part, common: dict[str, Any]) -> None:
    backbone = backbone_of(on_backbone(expert, common))
    own = given_options(Part("features", backbone, {})) if backbone else common
    if clash := [key for key in common if own.get(key) != common[key]]:
        raise TceemError(
            f"The expert {expert.name} does not have the {clash[0]} {common[clash[0]]}, which "
            "backbone and size ask for. Give it in one place only."
        )


def backbone_size(parts: Iterable[Any]) -> int | None:
    """The resolution of the first timm model among these experts and extractors, if any."""
    holders = (holder for part in parts for holder in (part, getattr(part, "features", None)))
    return next((one.size for one in holders if isinstance(one, Timm | TimmExpert)), None)


def named(part: Architecture | Features) -> str:
    """What `part` is, as a user would write it, with its backbone and size."""
    own = getattr(getattr(part, "factory", None), "__name__", type(part).__name__)
    name = (registry.registered_name(type(part)) or ("", own))[1]
    model = getattr(part, "model", None) or getattr(part, "backbone", None)
    size = getattr(part, "size", None)
    return name + f"/{model}" * isinstance(model, str) + f":size={size}" * isinstance(size, int)


def features_among(holders: Iterable[Any]) -> str:
    """The names of the registered extractors that `holders` use."""
    found = (part for part in walk(list(holders), contents) if isinstance(part, Features))
    known = (part for part in found if "features" in (registry.registered_name(type(part)) or ()))
    return ", ".join(sorted(set(map(named, known))))


def _name(part: Part) -> str:
    return text_options.parse(part.name)[0][0].partition("/")[0].lower()


def _as_text(part: Part) -> str:
    return ":".join(
        [_name(part), *(f"{key}={value}" for key, value in given_options(part).items())]
    )
