"""Finding selectors, features, experts and the rest through entry points."""

import warnings
from collections.abc import Callable, Mapping
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from tceem_avalanche import options as text_options
from tceem_avalanche.errors import PluginError, TceemError, TceemWarning, unknown_name

DISTRIBUTION = "tceem-avalanche"
GROUPS = ("selectors", "features", "experts", "fusions", "objectives", "parts")
#: Each part of an ensemble, and the group that it comes from.
ROLES = {
    "selector": "selectors",
    "features": "features",
    "fusion": "fusions",
    "objective": "objectives",
    "expert": "experts",
}
# On validation data, faster tuning raised the routing error of the Mahalanobis distance.
PRESETS = {
    "fe-lof": {"selector": "lof", "features": "tuned"},
    "fe-mahalanobis": {"selector": "mahalanobis", "features": "tuned:lr=1e-5"},
}


@cache
def entries(group: str) -> dict[str, list[EntryPoint]]:
    """Every name in `tceem_avalanche.<group>`, with the entry points that claim it."""
    found: dict[str, list[EntryPoint]] = {}
    for entry in entry_points(group=f"tceem_avalanche.{group}"):
        found.setdefault(entry.name.lower(), []).append(entry)
    return dict(sorted(found.items()))


def package(entry: EntryPoint) -> str:
    """The distribution that provides `entry`, with its version."""
    return f"{entry.dist.name} {entry.dist.version}" if entry.dist else entry.module


def find(group: str, name: str) -> EntryPoint:
    """The entry point called `name`. A built-in wins a clash; two strangers are an error."""
    claims = entries(group).get(name.lower())
    if claims is None:
        raise TceemError(
            f"{unknown_name(_kind(group), name, entries(group))} A plugin needs an entry point in "
            f"tceem_avalanche.{group}, and installing again after that changes."
        )
    if len(claims) == 1:
        return claims[0]
    clash = f"The {_kind(group)} name {name!r} is claimed by {' and '.join(map(package, claims))}"
    for entry in claims:
        if entry.dist and entry.dist.name == DISTRIBUTION:
            warnings.warn(f"{clash}; the built-in is used. Rename the other.", TceemWarning, 1)
            return entry
    raise PluginError(f"{clash}. Uninstall or rename one of them.")


def load(group: str, name: str) -> Callable[..., Any]:
    """Import the plugin called `name`, and no other."""
    entry = find(group, name)
    try:
        factory = entry.load()
        if not callable(factory):
            raise TypeError(f"{entry.value} is not a class")
    except (Exception, SystemExit) as error:
        raise PluginError(
            f"The {_kind(group)} {name!r} from {package(entry)} failed to load "
            f"({type(error).__name__}: {error}). Repair or uninstall that package."
        ) from error
    return factory


def resolve(
    group: str, spec: str, options: Mapping[str, Any] | None = None
) -> tuple[Callable[..., Any], dict[str, Any]]:
    """The factory and checked arguments for ``name[/first argument][:option=value...]``."""
    names, given = text_options.parse(spec)
    if len(names) != 1:
        raise TceemError(f"Cannot read {spec!r}: write one name, then :option=value for each.")
    name, _, argument = names[0].partition("/")
    factory = load(group, name)
    if argument:
        given[next(iter(text_options.parameters(factory)), argument)] = argument
    return factory, text_options.checked(factory, {**given, **(options or {})}, name)


def create(group: str, spec: Any, options: Mapping[str, Any] | None = None) -> Any:
    """Build the plugin that `spec` names. A class is called; any other object is returned."""
    if not isinstance(spec, str):
        return spec() if isinstance(spec, type) else spec
    factory, arguments = resolve(group, spec, options)
    try:
        return factory(**arguments)
    except TypeError as error:
        raise PluginError(f"Cannot build the {_kind(group)} {spec!r}: {error}.") from error


def registered_name(cls: type) -> tuple[str, str] | None:
    """The group and name under which `cls` is registered, found without importing anything."""
    claims = [
        (entry.module, group, name)
        for group in GROUPS
        for name, found in entries(group).items()
        for entry in found
        if entry.attr == cls.__qualname__ and f"{cls.__module__}.".startswith(f"{entry.module}.")
    ]
    return max(claims)[1:] if claims else None


def _kind(group: str) -> str:
    return "feature" if group == "features" else group.removesuffix("s")
