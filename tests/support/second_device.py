"""A device called "second", whose tensors wrap real ones on the CPU.

It notes what a real accelerator would refuse: an operation that mixes the two devices, double
precision (which MPS lacks), and a tensor that goes to NumPy directly. Importing it changes torch
for the whole process.
"""

import traceback

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree, backend_registration
from torch.utils._python_dispatch import TorchDispatchMode

backend_registration._setup_privateuseone_for_python_backend("second")
torch.autograd.set_multithreading_enabled(False)
DEVICE = torch.device("second", 0)
FAULTS = set()
_MAY_MIX = (
    "aten::copy_",
    "aten::index",
    "aten::index_put",
    "aten::index_put_",
    "aten::_index_put_impl_",
)


def _note(fault):
    ours = [f for f in traceback.extract_stack() if "tceem_avalanche" in f.filename]
    FAULTS.add(f"{fault} at {ours[-1].filename}:{ours[-1].lineno}" if ours else fault)


def _is_ours(device):
    return isinstance(device, str | torch.device) and str(device).startswith(DEVICE.type)


class Remote(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, real):
        if real.dtype == torch.float64:
            _note("float64")
        layout = {"strides": real.stride(), "storage_offset": real.storage_offset()}
        self = cls._make_wrapper_subclass(
            cls, real.shape, dtype=real.dtype, device=DEVICE, **layout
        )
        self.real_tensor = real
        return self

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return _run(operation, args, kwargs or {})

    def __deepcopy__(self, memo):
        twin = memo[id(self)] = Remote(self.real_tensor.clone()).requires_grad_(self.requires_grad)
        vars(twin).update({k: v for k, v in vars(self).items() if k != "real_tensor"})
        return twin

    def __repr__(self):
        return f"Remote({self.real_tensor})"

    def tolist(self):
        return self.real_tensor.tolist()

    def data_ptr(self):
        return self.real_tensor.data_ptr()

    def numpy(self, force=False):
        if not force:
            _note("numpy")
        return self.real_tensor.numpy()

    def __array__(self, *args, **kwargs):
        return self.numpy()


def _run(operation, args, kwargs):
    tensors = [
        leaf for leaf in _pytree.tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)
    ]
    remote, target = [t for t in tensors if isinstance(t, Remote)], kwargs.get("device")
    if not remote and not _is_ours(target):
        return operation(*args, **kwargs)
    is_mixed = remote and any(t.ndim and not isinstance(t, Remote) for t in tensors)
    name = operation._schema.name
    if is_mixed and not (
        name in _MAY_MIX and (name == "aten::copy_" or isinstance(args[0], Remote))
    ):
        _note(f"mixed devices in {name}")
    if kwargs.get("generator") is not None:
        _note("a generator of the CPU")
    args, kwargs = _pytree.tree_map_only(Remote, lambda t: t.real_tensor, (args, kwargs))
    result = operation(*args, **(kwargs | {"device": torch.device("cpu")} if target else kwargs))
    if target is not None and not _is_ours(target):
        return result
    changed = {id(getattr(t, "real_tensor", t)): t for t in tensors if operation._schema.is_mutable}

    def wrapped(real):
        given = changed.get(id(real))
        if isinstance(given, Remote) and (given.shape, given.stride()) != (
            real.shape,
            real.stride(),
        ):
            with torch._C._DisableTorchDispatch():
                given.data = Remote(real)
        return Remote(real) if given is None else given

    return _pytree.tree_map_only(torch.Tensor, wrapped, result)


class _Creating(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        return _run(operation, args, kwargs or {})


class InUse(TorchFunctionMode):
    """Within it, tensors can be made on `DEVICE` and moved there."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, first = kwargs or {}, args[0] if args else None
        if function is torch.Tensor.new_tensor and isinstance(first, Remote):
            return Remote(torch.tensor(args[1], dtype=first.dtype))
        if function in (torch.tensor, torch.as_tensor) and _is_ours(kwargs.get("device")):
            made = (
                first
                if isinstance(first, Remote)
                else function(*args, **kwargs | {"device": "cpu"})
            )
            return made if made is first and isinstance(made, Remote) else Remote(made)
        if function in (torch.Tensor.__getitem__, torch.Tensor.__setitem__) and isinstance(
            first, Remote
        ):
            # torch would build these lists and numbers as tensors on the device, past both modes.
            index = args[1] if isinstance(args[1], tuple) else (args[1],)
            index = tuple(torch.tensor(i).long() if isinstance(i, list) else i for i in index)
            values = (
                v if torch.is_tensor(v) else torch.tensor(v, dtype=first.dtype) for v in args[2:]
            )
            args = first, index, *values
        if function is torch.conv2d and isinstance(first, Remote):
            return _run(torch.ops.aten.conv2d.default, args, kwargs)
        if any(map(_is_ours, (*args[1:], kwargs.get("device")))):
            with _Creating():
                return function(*args, **kwargs)
        return function(*args, **kwargs)


def _allocate(operation):
    def allocate(*args, **kwargs):
        return Remote(operation(*args, **kwargs | {"device": "cpu", "pin_memory": None}))

    return allocate


_LIBRARY = torch.library.Library("aten", "IMPL")
_LIBRARY.impl("empty.memory_format", _allocate(torch.ops.aten.empty.memory_format), "PrivateUse1")
_LIBRARY.impl("empty_strided", _allocate(torch.ops.aten.empty_strided.default), "PrivateUse1")
