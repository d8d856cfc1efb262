"""A plugin's torch modules as plain state, so that loading them needs no pickle."""

import sys
from collections.abc import Iterable
from functools import reduce
from typing import Any

from torch import nn

from tceem_avalanche.errors import PluginError

#: Their layers may be rebuilt for any plugin.
_LIBRARIES = "torch.nn", "timm", "torchvision"


def module_state(module: nn.Module) -> dict[str, Any]:
    """The attributes of `module`, less the bookkeeping that any fresh module has."""
    fresh = vars(nn.Module())
    state = module.__getstate__().items()
    return {key: value for key, value in state if key not in fresh or fresh[key] != value}


def rebuilt_module(cls: type[nn.Module], state: dict[str, Any]) -> nn.Module:
    """The inverse of `module_state`. The constructor of `cls` does not run."""
    module = cls.__new__(cls)
    nn.Module.__init__(module)
    module.__setstate__(vars(module) | state)
    return module


def module_class(home: str, name: str, known: Iterable[type]) -> type[nn.Module]:
    """The class `name` of the Python module `home`. Nothing is imported for it.

    It must be among the `known` classes, from the package of one of them, or a library's layer.
    """
    classes = list(known)
    found: Any = next((cls for cls in classes if cls.__qualname__ == name), None)
    trusted = *_LIBRARIES, *(cls.__module__.partition(".")[0] for cls in classes)
    if found is None and f"{home}.".startswith(tuple(f"{package}." for package in trusted)):
        found = reduce(
            lambda at, part: getattr(at, part, None), name.split("."), sys.modules.get(home)
        )
    is_named = getattr(found, "__qualname__", None) == name
    if not (isinstance(found, type) and issubclass(found, nn.Module) and is_named):
        raise PluginError(
            f"The model uses the torch module {name} from {home}, which is not at hand. Pass it "
            f"when loading: ExpertEnsemble.load(path, plugins=[..., {name.rpartition('.')[2]}])."
        )
    return found
