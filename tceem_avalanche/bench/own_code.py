"""The user's own code in an experiment: finding it, and telling when it has changed."""

import copyreg
import hashlib
import importlib
import inspect
import re
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from tceem_avalanche import options as text_options
from tceem_avalanche.ensemble.recipe import Part
from tceem_avalanche.errors import PluginError, TceemError
from tceem_avalanche.experts.architectures import OwnExpert
from tceem_avalanche.importing import imported
from tceem_avalanche.registry import ROLES
from tceem_avalanche.state import walk

#: cloudpickle tags each class that a script defines with a random UUID.
_CLASS_TAG = re.compile(rb"[0-9a-f]{12}4[0-9a-f]{3}[89ab][0-9a-f]{15}")


@dataclass(frozen=True)
class OwnExpertPart(Part):
    make: Callable[..., Any]

    @property
    def factory(self) -> Callable[..., Any]:
        return self.make

    def create(self) -> OwnExpert:
        return OwnExpert(self.make)

    def describe(self) -> dict[str, Any]:
        return {"name": self.name}


def own_expert(given: str | Callable[..., Any]) -> Part | None:
    """The part for a factory or for ``module:function``; None for a registered name."""
    if isinstance(given, str) and len(text_options.parse(given)[0]) < 2:
        return None
    factory = imported(given, "the expert")
    part = OwnExpertPart("experts", getattr(factory, "__name__", "own"), {}, factory)
    part.create()  # so that a bad one fails before any training
    return part


@dataclass(frozen=True)
class OwnSelectorPart(Part):
    """A selector that no entry point names. `make` is its class, or a function that returns it."""

    make: Callable[..., Any]

    @property
    def factory(self) -> Callable[..., Any]:
        return self.make

    @property
    def accepted(self) -> list[str]:
        return list(text_options.parameters(self.make))

    def create(self) -> Any:
        try:
            return self.make(**self.options)
        except TypeError as error:
            raise PluginError(f"Cannot build the selector {self.name!r}: {error}.") from error

    def describe(self) -> dict[str, Any]:
        # The user's name for it is a label. The digest tells two classes of one name apart.
        options = text_options.with_defaults(self.make, self.options)
        return {"name": code_digest(self.make), "options": options}


def own_selector(
    name: str, given: str | Callable[..., Any], options: dict[str, Any]
) -> tuple[OwnSelectorPart, dict[str, Any]]:
    """The selector `given` with those of a method's `options` that it takes, and the others."""
    factory = imported(given, f"the selector {name!r}")
    accepted, own, rest = text_options.parameters(factory), {}, {}
    for key, value in options.items():
        if key.startswith("selector.") or (key in accepted and key not in ROLES):
            own[key.removeprefix("selector.")] = value
        elif key != "selector":
            rest[key] = value
    checked = text_options.checked(factory, own, name)
    return OwnSelectorPart("selectors", name, checked, factory), rest


def code_digests(factories: Iterable[Callable[..., Any]]) -> list[str]:
    """One for each that is not built in. It changes when the user edits the code."""
    own = (f for f in factories if not getattr(f, "__module__", "").startswith("tceem_avalanche."))
    return list(map(code_digest, own))


def code_digest(factory: Callable[..., Any]) -> str:
    digest = hashlib.sha256(_CLASS_TAG.sub(b"", _pickled(factory)))
    home = inspect.getmodule(getattr(factory, "func", factory))
    # What a script or a prompt defines is in the pickle already.
    modules = (m for m in walk(home, _own_imports) if m and m.__name__ != "__main__")
    for file in sorted(filter(None, map(_file_of, modules))):
        digest.update(file.read_bytes())
    return digest.hexdigest()[:16]


def _pickled(factory: Callable[..., Any]) -> bytes:
    """Code that refers to what has no pickle, such as an open file, goes by its script's text."""
    try:
        return cloudpickle.dumps(factory)
    except Exception:
        script = _file_of(sys.modules["__main__"])
        name = getattr(factory, "__qualname__", "").encode()
        return name + (script.read_bytes() if script else uuid.uuid4().bytes)


def require_portable(code: object) -> None:
    """Refuse `code` that cannot be sent to another process."""
    try:
        cloudpickle.dumps(code)
    except Exception as error:
        raise TceemError(
            f"Your code cannot be sent to other processes ({error}). Open files and the like "
            "inside its functions, move it to a module, or run without jobs and cluster."
        ) from error


def _by_name(module: ModuleType) -> tuple[Any, ...]:
    return importlib.import_module, (module.__name__,)


# cloudpickle knows plain modules only, and a script that says torch.backends.cudnn meets another.
for _module in list(sys.modules.values()):
    if ModuleType in type(_module).__mro__[1:] and type(_module).__module__.startswith("torch."):
        copyreg.pickle(type(_module), _by_name)


def _own_imports(module: ModuleType | None) -> Iterator[ModuleType]:
    """What `module` uses from its own package, or from files outside Python's installation."""
    if module is None:
        return
    for value in list(vars(module).values()):
        is_code = inspect.ismodule(value) or inspect.isclass(value) or inspect.isfunction(value)
        if is_code and (other := inspect.getmodule(value)) and (file := _file_of(other)):
            is_installed = any(map(file.is_relative_to, (sys.prefix, sys.base_prefix)))
            is_kin = _package(other) == _package(module)
            if _package(other) != "tceem_avalanche" and (is_kin or not is_installed):
                yield other


def _package(module: ModuleType) -> str:
    return module.__name__.partition(".")[0]


def _file_of(module: ModuleType) -> Path | None:
    file = Path(vars(module).get("__file__") or "")
    return file if file.suffix == ".py" and file.is_file() else None
