"""The selector, backbone and expert that the options of ``tceem learn`` name."""

from dataclasses import replace
from typing import Any

from tceem_avalanche import options as text_options
from tceem_avalanche.ensemble.backbones import backbone_options, filled, pretrained_parts
from tceem_avalanche.ensemble.model import ExpertEnsemble
from tceem_avalanche.ensemble.recipe import Part, ensemble_parts
from tceem_avalanche.errors import TceemError
from tceem_avalanche.features.auto import Auto
from tceem_avalanche.formats.images.image_format import SMALL_IMAGE
from tceem_avalanche.verbs.lesson import Lesson

_KEPT = "A model keeps its selector and image size. Leave out --selector and --size."


def with_parts(ensemble: ExpertEnsemble, lesson: Lesson) -> tuple[ExpertEnsemble, Lesson]:
    """A new model with the parts that `lesson` names, or a trained one if it has those.

    The lesson's expert then stands on the backbone that was named.
    """
    is_named = lesson.backbone or lesson.size
    common = backbone_options(lesson.backbone, lesson.size) if is_named else {}
    if ensemble.tasks:
        _require_same(ensemble, lesson, common)
    elif lesson.selector:
        parts = _selector_parts(lesson.selector)
        fresh = ExpertEnsemble(**{role: _created(part, common) for role, part in parts.items()})
        records = replace(fresh.records, recipe=_recipe(parts))
        ensemble = ExpertEnsemble.of(records).to(ensemble.device)
    elif common and isinstance(ensemble.records.features, Auto):
        features = _created(Part("features", "auto", {}), common)
        ensemble = ExpertEnsemble.of(replace(ensemble.records, features=features))
    if common and isinstance(lesson.expert, str):
        part = Part("experts", lesson.expert, {})
        # A trained model's frozen backbone is found by the expert itself.
        expert = filled(part, common).create() if ensemble.tasks else _created(part, common)
        lesson = replace(lesson, expert=expert)
    return ensemble, lesson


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


def _require_same(ensemble: ExpertEnsemble, lesson: Lesson, common: dict[str, Any]) -> None:
    if lesson.size and lesson.size != ensemble.input_shape[-1]:
        raise TceemError(_KEPT)
    models = [model for model, _ in pretrained_parts(ensemble.records)]
    if lesson.backbone and common["model"] not in models:
        has = f"timm/{models[0]}" if models else "none"
        raise TceemError(f"A model keeps its backbone, and this has {has}. Leave out --backbone.")
    if not lesson.selector:
        return
    names, options = text_options.parse(lesson.selector)
    # The parts that were not named follow the defaults of the day on which the model was made.
    unnamed = {"selector", "fusion"} - options.keys() - ({"selector"} if names else set())
    recipes = _recipe(_selector_parts(lesson.selector)), ensemble.records.recipe
    ours, theirs = ({k: v for k, v in r.items() if k not in unnamed} for r in recipes)
    is_default = not ensemble.records.recipe and lesson.selector.lower() == "auto"
    if ours != theirs and not is_default:
        raise TceemError(_KEPT)
