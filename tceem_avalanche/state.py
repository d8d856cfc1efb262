"""A component's state: moved between devices, measured and digested."""

import array
import gc
import hashlib
from collections.abc import Callable, Iterable, Iterator
from logging import Logger
from types import FrameType, GeneratorType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor, nn

from tceem_avalanche import options


class Component:
    """A part of an ensemble whose state is what it keeps on `self`.

    Tensors, torch modules, NumPy arrays, numbers, strings, other components, and lists, tuples and
    dicts of them need no further code. For the rest, override `get_state` and `set_state`.
    """

    #: What the part keeps or assumes beyond its own task's data. Reports show it.
    needs: Iterable[str] = ()

    def __init_subclass__(cls) -> None:
        if "__init__" in vars(cls):
            cls.__init__ = options.checking(cls.__init__)  # type: ignore[method-assign]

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
    """What a container or an instance holds directly, whatever its kind."""
    if isinstance(value, np.ndarray):
        return value.flat if value.dtype == object else ()
    is_code = callable(value) and hasattr(value, "__qualname__")
    if is_code or isinstance(value, Tensor | ModuleType | FrameType | GeneratorType | Logger):
        return ()
    return gc.get_referents(value)


def count_bytes(values: Iterable[Any]) -> int:
    """The size of the tensors, arrays, bytes and images among `values`, shared memory once."""
    return sum(size for _, size in {block for value in values for block in _blocks(value)})


def _blocks(value: Any) -> list[tuple[int, int]]:
    """The address and size of each piece of memory that `value` itself holds."""
    if isinstance(value, Tensor):
        if value.layout == torch.strided:
            return [(value.data_ptr(), value.nbytes)]
        sparse = value.to_sparse_coo()
        return [(id(value), sparse._indices().nbytes + sparse._values().nbytes)]
    if isinstance(value, np.ndarray):
        return [] if value.dtype == object else [(value.ctypes.data, value.nbytes)]
    if isinstance(value, bytes | bytearray | array.array):
        return [(id(value), memoryview(value).nbytes)]
    if isinstance(value, Image):
        return [(id(value), value.width * value.height * len(value.getbands()))]
    return []


def nbytes(root: Any) -> int:
    """The size of all tensors, arrays, bytes and images that `root` holds, at any depth."""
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


def tensor_digest(tensor: Tensor) -> str:
    digest = hashlib.sha256(f"{tensor.dtype} {list(tensor.shape)}".encode())
    if tensor.numel():
        digest.update(tensor.detach().cpu().reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()[:32]


_DIGESTS: WeakKeyDictionary[nn.Module, tuple[list[tuple[int, int]], str]] = WeakKeyDictionary()


def weights_stamp(module: nn.Module) -> list[tuple[int, int]]:
    """Changes whenever the weights of `module` do."""
    tensors = *module.parameters(), *module.buffers()
    return [(id(tensor), 0 if tensor.is_inference() else tensor._version) for tensor in tensors]


def weights_digest(module: nn.Module) -> str:
    """Equal for modules with equal weights. It is worked out again only after they change."""
    stamp = weights_stamp(module)
    if module not in _DIGESTS or _DIGESTS[module][0] != stamp:
        text = "".join(map(tensor_digest, [*module.parameters(), *module.buffers()]))
        _DIGESTS[module] = stamp, hashlib.sha256(text.encode()).hexdigest()[:32]
    return _DIGESTS[module][1]


def state_digest(root: Any) -> bytes:
    """Of the tensors and arrays that `root` holds."""
    held = (part for part in walk(root, contents) if isinstance(part, Tensor | np.ndarray))
    parts = (tensor_digest(p) if isinstance(p, Tensor) else p.tobytes().hex() for p in held)
    return hashlib.sha256("".join(sorted(parts)).encode()).digest()
