"""The user's own code in an experiment: finding it, and telling when it has changed."""

import hashlib
import inspect
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from tceem_avalanche import options as text_options
from tceem_avalanche.ensemble.recipe import Part
from tceem_avalanche.experts.architectures import OwnExpert
from tceem_avalanche.state import walk
from tceem_avalanche.streams.importing import imported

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


def code_digests(factories: Iterable[Callable[..., Any]]) -> list[str]:
    """One for each that is not built in. It changes when the user edits the code."""
    own = (f for f in factories if not getattr(f, "__module__", "").startswith("tceem_avalanche."))
    return list(map(code_digest, own))


def code_digest(factory: Callable[..., Any]) -> str:
    digest = hashlib.sha256(_CLASS_TAG.sub(b"", cloudpickle.dumps(factory)))
    home = inspect.getmodule(getattr(factory, "func", factory))
    # What a script or a prompt defines is in the pickle already.
    modules = (m for m in walk(home, _own_imports) if m and m.__name__ != "__main__")
    for file in sorted(filter(None, map(_file_of, modules))):
        digest.update(file.read_bytes())
    return digest.hexdigest()[:16]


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
