"""A component's state: moved between devices, measured, and written as tensors and JSON."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tceem_avalanche import registry
from tceem_avalanche.errors import PluginError


class Component:
    """A part of an ensemble whose state is what it keeps on `self`.

    Tensors, NumPy arrays, numbers, strings, other components, and lists, tuples and dicts of
    them need no further code. For anything else, override `get_state` and `set_state`.
    """

    #: What the part keeps or assumes beyond its own task's data. Reports show it.
    needs: Iterable[str] = ()

    def get_state(self) -> dict[str, Any]:
        return dict(vars(self))

    def set_state(self, state: dict[str, Any]) -> None:
        """Fill an instance on which `__init__` has not run."""
        vars(self).update(state)


def walk(root: Any, children: Callable[[Any], Iterable[Any]]) -> Iterator[Any]:
    """Every object reachable from `root`, once each."""
    seen: dict[int, Any] = {}
    stack = [root]
    while stack:
        value = stack.pop()
        if id(value) not in seen:
            seen[id(value)] = value
            yield value
            stack.extend(children(value))


def contents(value: Any) -> Iterable[Any]:
    """What a container or an instance holds directly."""
    if isinstance(value, dict):
        return value.values()
    if isinstance(value, list | tuple | set):
        return value
    is_code = callable(value) and hasattr(value, "__qualname__")
    if is_code or isinstance(value, Tensor | type(torch)):
        return ()
    return getattr(value, "__dict__", {}).values()


def count_bytes(values: Iterable[Any]) -> int:
    """The size of the tensors and arrays among `values`, shared memory counted once."""
    blocks = set()
    for value in values:
        if isinstance(value, Tensor):
            blocks.add((value.data_ptr(), value.nbytes))
        elif isinstance(value, np.ndarray):
            blocks.add((value.ctypes.data, value.nbytes))
    return sum(size for _, size in blocks)


def nbytes(root: Any) -> int:
    """The size of all tensors and arrays that `root` holds, at any depth."""
    return count_bytes(walk(root, contents))


def declared_needs(root: Any) -> list[str]:
    """What the components inside `root` declare that they keep or assume."""
    parts = (part for part in walk(root, contents) if isinstance(part, Component))
    return sorted({need for part in parts for need in as_needs(part.needs)})


def as_needs(needs: Iterable[str]) -> tuple[str, ...]:
    return (needs,) if isinstance(needs, str) else tuple(needs)


def convert_tensors(root: Any, convert: Callable[[Tensor], Tensor]) -> None:
    """Apply `convert`, such as a move to a device, to the tensors inside `root`, in place."""
    done: dict[int, tuple[Any, Any]] = {}

    def visit(value: Any) -> Any:
        if id(value) in done:
            return done[id(value)][1]
        result = value
        done[id(value)] = value, value
        if isinstance(value, Tensor):
            result = convert(value)
        elif isinstance(value, nn.Module):
            value._apply(convert)
        elif isinstance(value, Component):
            visit(vars(value))
        elif isinstance(value, dict):
            value.update({key: visit(item) for key, item in value.items()})
        elif isinstance(value, list):
            value[:] = map(visit, value)
        elif type(value) is tuple:
            result = tuple(map(visit, value))
        done[id(value)] = value, result
        return result

    visit(root)


class Encoder:
    """Turns state into JSON values, gathering `tensors` and `components` once each."""

    def __init__(self) -> None:
        self.tensors: dict[str, Tensor] = {}
        self.components: list[dict[str, Any]] = []
        self.classes: list[type[Component]] = []
        self._seen: dict[int, tuple[Any, Any]] = {}

    def encode(self, value: Any, where: str = "state") -> Any:
        if isinstance(value, np.number | np.bool_):
            return value.item()
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, list | tuple):
            items = [self.encode(item, where) for item in value]
            return items if isinstance(value, list) else {"tuple": items}
        if isinstance(value, dict):
            return {"dict": [self.encode([key, item], where) for key, item in value.items()]}
        if id(value) not in self._seen:
            self._seen[id(value)] = value, self._encode_object(value, where)
        return self._seen[id(value)][1]

    def _encode_object(self, value: Any, where: str) -> dict[str, Any]:
        if isinstance(value, Component):
            name = type(value).__qualname__
            state = {k: self.encode(v, f"{name}.{k}") for k, v in value.get_state().items()}
            plugin = registry.registered_name(type(value))
            self.components.append({"class": name, "plugin": plugin, "state": state})
            self.classes.append(type(value))
            return {"component": len(self.components) - 1}
        key = str(len(self.tensors))
        if isinstance(value, Tensor):
            dense = value.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
            self.tensors[key] = dense.contiguous()
            return {"tensor": key}
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
            self.tensors[key] = torch.from_numpy(value.copy(order="C"))
            return {"array": key}
        raise PluginError(
            f"{where} holds a {type(value).__name__}, which cannot be saved. Keep only tensors, "
            "numbers, strings, and lists and dicts of them, or override get_state and set_state."
        )


class Decoder:
    """The inverse of `Encoder`. It builds registered plugins and the given `classes` only."""

    def __init__(
        self,
        components: list[dict[str, Any]],
        tensors: dict[str, Tensor],
        classes: Iterable[type[Component]] = (),
    ) -> None:
        self._tensors = tensors
        self._classes = {cls.__qualname__: cls for cls in classes}
        self._components: list[Component] = []
        for record in components:
            cls = self._class_of(record)
            component = cls.__new__(cls)
            component.set_state({key: self.decode(item) for key, item in record["state"].items()})
            self._components.append(component)

    def decode(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.decode(item) for item in value]
        if not isinstance(value, dict):
            return value
        ((kind, content),) = value.items()
        if kind == "component":
            return self._components[content]
        if kind == "tensor":
            return self._tensors[content]
        if kind == "array":
            return self._tensors[content].numpy()
        return {"tuple": tuple, "dict": dict}[kind](self.decode(content))

    def _class_of(self, record: dict[str, Any]) -> type[Component]:
        name = record["class"]
        if record["plugin"] is None:
            if name in self._classes:
                return self._classes[name]
            raise PluginError(
                f"The model uses the class {name}, which is not a registered plugin. "
                f"Pass it when loading: ExpertEnsemble.load(path, plugins=[{name}])."
            )
        group, plugin = record["plugin"]
        if group not in registry.GROUPS or plugin not in registry.entries(group):
            raise PluginError(
                f"The model needs the plugin {plugin!r} ({name}, in tceem_avalanche.{group}), "
                "which is not installed. Install the package that provides it."
            )
        cls = registry.load(group, plugin)
        if not (isinstance(cls, type) and issubclass(cls, Component)):
            raise PluginError(f"The plugin {plugin!r} is not a component class.")
        return cls
