"""State as JSON values and tensors, and back."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tceem_avalanche import registry
from tceem_avalanche.errors import PluginError
from tceem_avalanche.formats.model_file.modules import module_class, module_state, rebuilt_module
from tceem_avalanche.state import Component, tensor_digest

#: torch's transformer layers keep one of these functions as an attribute.
_ACTIVATIONS = {"relu": F.relu, "gelu": F.gelu}


class Encoder:
    """Turns state into JSON values, gathering `tensors` and `components` once each."""

    def __init__(self) -> None:
        self.tensors: dict[str, Tensor] = {}
        self.components: list[dict[str, Any]] = []
        self.classes: list[type] = []
        self._seen: dict[int, tuple[Any, Any]] = {}

    def encode(self, value: Any, where: str = "state") -> Any:
        if isinstance(value, np.number | np.bool_):
            return value.item()
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, set):
            return {"set": self.encode(sorted(value, key=repr), where)}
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
        if isinstance(value, nn.Module):
            cls, state = type(value), self.encode(module_state(value), where)
            self.classes.append(cls)
            named = [cls.__module__, cls.__qualname__]
            return {"module": named, "state": state, "object": len(self._seen)}
        if isinstance(value, nn.Parameter):
            stored, trains = self._store(value), value.requires_grad
            return {"parameter": stored, "trains": trains, "object": len(self._seen)}
        if activation := next((name for name, f in _ACTIVATIONS.items() if f is value), None):
            return {"activation": activation}
        if isinstance(value, Tensor):
            return {"tensor": self._store(value), "object": len(self._seen)}
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
            stored = self._store(torch.from_numpy(value.copy(order="C")))
            return {"array": stored, "object": len(self._seen)}
        raise PluginError(
            f"{where} holds a {type(value).__name__}, which cannot be saved. Keep only tensors, "
            "torch modules, numbers, strings, and lists and dicts of them, or override get_state "
            "and set_state."
        )

    def _store(self, tensor: Tensor) -> str:
        """Under a digest of its content, so that a backbone which tasks share is written once."""
        if (key := tensor_digest(tensor)) not in self.tensors:
            dense = tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
            self.tensors[key] = dense.contiguous()
        return key


class Decoder:
    """The inverse of `Encoder`. It builds registered plugins and the given `classes` only."""

    def __init__(
        self,
        components: list[dict[str, Any]],
        tensors: dict[str, Tensor],
        classes: Iterable[type] = (),
    ) -> None:
        self._records, self._tensors = components, tensors
        self._classes = {cls.__qualname__: cls for cls in classes}
        self._components: dict[int, Component] = {}
        self._met: list[type] = []
        self._layers: dict[int, nn.Module | nn.Parameter] = {}
        self._objects: dict[str, dict[int | None, Tensor]] = {}

    def decode(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.decode(item) for item in value]
        if not isinstance(value, dict):
            return value
        kind, content = next(iter(value.items()))
        if kind == "component":
            return self._component(content)
        if kind in ("tensor", "array"):
            tensor = self._tensor(content, value.get("object"))
            return tensor if kind == "tensor" else tensor.numpy()
        if kind in ("module", "parameter"):
            if value["object"] not in self._layers:
                self._layers[value["object"]] = self._layer(kind, content, value)
            return self._layers[value["object"]]
        if kind == "activation":
            return _ACTIVATIONS[content]
        return {"tuple": tuple, "dict": dict, "set": set}[kind](self.decode(content))

    def _layer(self, kind: str, content: Any, value: dict[str, Any]) -> nn.Module | nn.Parameter:
        if kind == "parameter":
            return nn.Parameter(self._tensor(content, value["object"]), value["trains"])
        cls = module_class(content[0], content[1], [*self._classes.values(), *self._met])
        return rebuilt_module(cls, self.decode(value["state"]))

    def _component(self, number: int) -> Component:
        if number not in self._components:
            record = self._records[number]
            cls = self._class_of(record)
            self._met.append(cls)
            component = cls.__new__(cls)
            component.set_state({key: self.decode(item) for key, item in record["state"].items()})
            self._components[number] = component
        return self._components[number]

    def _tensor(self, key: str, number: int | None) -> Tensor:
        """Tensors that were equal, but not one object, come back as separate objects."""
        objects = self._objects.setdefault(key, {})
        if number not in objects:
            objects[number] = self._tensors[key].clone() if objects else self._tensors[key]
        return objects[number]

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
