"""The selector, backbone and expert that the options of ``tceem learn`` name."""

from dataclasses import replace
from typing import Any

from tceem_avalanche import options as text_options
from tceem_avalanche.ensemble.backbones import (
    backbone_options,
    filled,
    pretrained_parts,
    timm_parts,
)
from tceem_avalanche.ensemble.model import ExpertEnsemble
from tceem_avalanche.ensemble.recipe import Part, ensemble_parts
from tceem_avalanche.errors import TceemError
from tceem_avalanche.features.auto import Auto
from tceem_avalanche.features.pretrained import Timm
from tceem_avalanche.formats.images.image_format import SMALL_IMAGE
from tceem_avalanche.formats.pad_labels import PAD_CLASSES
from tceem_avalanche.verbs.learn_options import LearnOptions

_KEPT = "A model keeps its selector and image size. Leave out --selector and --size."


def with_parts(
    ensemble: ExpertEnsemble, given: LearnOptions
) -> tuple[ExpertEnsemble, LearnOptions]:
    """A new model with the parts that `given` names, or a trained one if it has those.

    The options' expert then stands on the backbone that was named.
    """
    _require_training(given)
    is_named = given.backbone or given.size
    common = backbone_options(given.backbone, given.size) if is_named else {}
    if ensemble.tasks:
        _require_same(ensemble, given, common)
    elif given.selector:
        parts = _selector_parts(given.selector)
        fresh = ExpertEnsemble(**{role: _created(part, common) for role, part in parts.items()})
        records = replace(fresh.records, recipe=_recipe(parts))
        ensemble = ExpertEnsemble.of(records).to(ensemble.device)
    elif common and isinstance(ensemble.records.features, Auto):
        features = _created(Part("features", "auto", {}), common)
        ensemble = ExpertEnsemble.of(replace(ensemble.records, features=features))
    if common and isinstance(given.expert, str):
        part = Part("experts", given.expert, {})
        # A trained model's frozen backbone is found by the expert itself.
        expert = filled(part, common).create() if ensemble.tasks else _created(part, common)
        given = replace(given, expert=expert)
    if given.backbone and not ensemble.tasks:
        _require_used(common["model"], ensemble, given)
    return ensemble, given


def _require_training(given: LearnOptions) -> None:
    if given.epochs and (given.checkpoint or given.expert == "none"):
        cause = "--checkpoint" if given.checkpoint else "--expert none"
        raise TceemError(f"With {cause}, no expert is trained. Leave out --epochs.")


def _require_used(model: str, ensemble: ExpertEnsemble, given: LearnOptions) -> None:
    records = ensemble.records
    features = records.features if records.routing.selector.uses_features else None
    if model not in dict(timm_parts([features, given.expert])):
        raise TceemError(
            f"Neither this selector nor this expert would use timm/{model}. Leave out --backbone."
        )


def _require_same_size(ensemble: ExpertEnsemble, given: LearnOptions, size: int) -> None:
    """The size is both the images' side and the resolution of a backbone that names none."""
    if ensemble.input_shape[-2:] != (size, size):
        raise TceemError(_KEPT)
    specs = [spec for spec in (given.selector, given.expert) if isinstance(spec, str)]
    named = [options for _, options in map(text_options.parse, specs)]
    if any(key.rpartition(".")[2] == "size" for options in named for key in options):
        return
    for backbone in ensemble.records.backbones:
        if isinstance(backbone, Timm) and backbone.size not in (
            size,
            Timm(backbone.model, size).size,
        ):
            raise TceemError(
                f"A model keeps the resolution of its backbone, which is {backbone.size} px here. "
                f"Leave out --size, or learn a new model with --size {size}."
            )


def _created(part: Part, common: dict[str, Any]) -> Any:
    """`part`, with the `common` options wherever it, or the features inside it, leave them open."""
    described = part.describe()
    is_photo = "model" in common or common.get("size", 0) > SMALL_IMAGE
    if (part.group, described["name"]) == ("features", "auto") and is_photo:
        part = replace(part, name="timm")
    for key in described["options"].keys() & {"features", "base"}:
        if inner := described["options"][key] or ("model" in common and "timm"):
            own = {key: _created(Part("features", inner, {}), common)}
            part = replace(part, options=part.options | own)
    return filled(part, common).create()


def _selector_parts(selector: str) -> dict[str, Part]:
    names, options = text_options.parse(selector)
    parts = ensemble_parts(":".join(names), options)
    if "expert" in parts:
        raise TceemError("Name the expert with --expert, not among the selector's options.")
    return parts


def _recipe(parts: dict[str, Part]) -> dict[str, Any]:
    recipe = {role: part.describe()["name"] for role, part in parts.items()}
    return recipe | {f"{role}.{k}": v for role, p in parts.items() for k, v in p.options.items()}


def _require_same(ensemble: ExpertEnsemble, given: LearnOptions, common: dict[str, Any]) -> None:
    if given.size:
        _require_same_size(ensemble, given, given.size)
    if given.pad not in (None, is_pad := ensemble.class_names == PAD_CLASSES):
        does, flag = ("detects", "--no-pad") if is_pad else ("does not detect", "--pad")
        raise TceemError(f"This model {does} attacks, and stays so. Leave out {flag}.")
    models = [model for model, _ in pretrained_parts(ensemble.records)]
    if given.backbone and common["model"] not in models:
        has = f"timm/{models[0]}" if models else "none"
        raise TceemError(f"A model keeps its backbone, and this has {has}. Leave out --backbone.")
    if not given.selector:
        return
    names, options = text_options.parse(given.selector)
    # The parts that were not named follow the defaults of the day on which the model was made.
    unnamed = {"selector", "fusion"} - options.keys() - ({"selector"} if names else set())
    recipes = _recipe(_selector_parts(given.selector)), ensemble.records.recipe
    ours, theirs = ({k: v for k, v in r.items() if k not in unnamed} for r in recipes)
    is_default = not ensemble.records.recipe and given.selector.lower() == "auto"
    if ours != theirs and not is_default:
        raise TceemError(_KEPT)
