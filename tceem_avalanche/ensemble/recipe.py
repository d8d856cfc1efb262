"""The parts of an ensemble, written as in ``lof:features=pixels:neighbors=10``."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import nn

from tceem_avalanche import options as text_options
from tceem_avalanche import registry
from tceem_avalanche.ensemble.fusion import Fusion
from tceem_avalanche.ensemble.routing import routing_for
from tceem_avalanche.ensemble.task_set import TaskSet
from tceem_avalanche.errors import PluginError, unknown_name
from tceem_avalanche.experts.objectives import Objective
from tceem_avalanche.features.base import Features, as_features
from tceem_avalanche.registry import PRESETS, ROLES
from tceem_avalanche.selectors.base import Scorer

#: A part by its registered name, as a class or as an object. None stands for the default.
type Spec[T] = str | type[T] | T | None


def with_defaults(given: dict[str, Any]) -> dict[str, Any]:
    """The parts that are `given`, and the default for each that is missing or None."""
    named = {role: part for role, part in given.items() if part is not None}
    # A selector that is named is measured by itself, with no readout to flatter it.
    fusion = "shared" if named.get("selector", "auto") == "auto" else "calibrated"
    return {"selector": "auto", "features": "auto", "fusion": fusion} | named


def empty_set(
    selector: Spec[Scorer],
    features: Spec[Features] | nn.Module,
    fusion: Spec[Fusion],
    objective: Spec[Objective],
) -> TaskSet:
    """A model with no task yet. Each part is a registered name, a class, an object or None."""
    parts = with_defaults({"selector": selector, "features": features, "fusion": fusion})
    routing, extractor = routing_for(parts["selector"]), as_features(parts["features"])
    if not isinstance(rule := registry.create("fusions", parts["fusion"]), Fusion):
        raise PluginError(f"The fusion rule {fusion!r} must be a name or a Fusion.")
    return TaskSet(routing, extractor, rule, registry.create("objectives", objective))


@dataclass(frozen=True)
class Part:
    group: str
    name: str
    options: dict[str, Any]

    @property
    def factory(self) -> Callable[..., Any]:
        return registry.resolve(self.group, self.name)[0]

    def create(self) -> Any:
        return registry.create(self.group, self.name, self.options)

    def describe(self) -> dict[str, Any]:
        """The name, every option's value, and the package that provides it."""
        factory, given = registry.resolve(self.group, self.name, self.options)
        name = text_options.parse(self.name)[0][0].partition("/")[0].lower()
        package = registry.package(registry.find(self.group, name))
        return {
            "name": name,
            "options": text_options.with_defaults(factory, given),
            "package": package,
        }


def ensemble_parts(
    selector: str | None, options: dict[str, Any], also: tuple[str, ...] = ()
) -> dict[str, Part]:
    """The parts for a selector or preset and its `options`."""
    named = PRESETS.get(selector.lower(), {"selector": selector}) if selector else {}
    named = named | {key: str(value) for key, value in options.items() if key in ROLES}
    return parts_from(with_defaults(named), options, also)


def parts_from(
    names: dict[str, str], options: dict[str, Any], also: tuple[str, ...] = ()
) -> dict[str, Part]:
    """Hand out `options`: one that names a part replaces it, and ``part.option`` goes to that part.

    Any other goes to the first part that takes it. `also` are further names for the error.
    """
    names = names | {key: str(value) for key, value in options.items() if key in ROLES}
    parts = {role: Part(group, names[role], {}) for role, group in ROLES.items() if role in names}
    accepted = {role: text_options.parameters(part.factory) for role, part in parts.items()}
    for key, value in options.items():
        if key in ROLES:
            continue
        prefix, _, name = key.rpartition(".")
        takers = [role for role in parts if name in accepted[role] and prefix in ("", role)]
        if not takers:
            known = [
                f"{role}.{name}" if prefix else name for role in parts for name in accepted[role]
            ]
            raise unknown_name("option", key, {*known, *parts, *also})
        parts[takers[0]].options[name] = value
    for part in parts.values():
        part.create()  # so that a bad value fails before any training
    return parts
