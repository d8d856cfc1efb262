"""Devices: checking a name before any work starts, and the fastest arithmetic that each has."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from tceem_avalanche.errors import TceemError

_MAY_ROUND = ContextVar("may_round", default=True)
_CAST = WeakIdKeyDictionary()
_COUNTING = threading.RLock()
#: Below these sizes, setting oneDNN up costs more than it saves.
_LEAST_SIDE, _LEAST_PRODUCTS = 32, 2**22


def checked_device(name: str) -> torch.device:
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).splitlines()[0]
        raise TceemError(f"Cannot use the device {name!r} ({reason}). Try cpu.") from None


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware multiplies in bfloat16. Emulating that is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    is_x86 = _has_onednn(device) and torch.cpu._is_avx512_bf16_supported()
    return is_x86 and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def product_type(device: torch.device, may_round: bool = True) -> torch.dtype:
    """The type in which `fast_products` multiplies."""
    may_round = may_round and _MAY_ROUND.get() and not torch.compiler.is_exporting()
    return torch.bfloat16 if may_round and has_bfloat16(device) else torch.float32


def fast_products(device: torch.device, may_round: bool = True) -> AbstractContextManager[Any]:
    """Within this block, and in this thread, linear layers take the device's fastest product.

    That is bfloat16 if it `may_round` and the hardware has it. Else it is oneDNN's float32, which
    on some AMD processors runs at twice the speed of torch's default. A GPU that rounds also
    rounds attention. All other arithmetic, and every layer's output, stays float32.
    """
    if product_type(device, may_round) == torch.bfloat16:
        return _Linear(_rounded)
    is_usable = _has_onednn(device) and not torch.compiler.is_exporting()
    return _Linear(_exact) if is_usable else nullcontext()


def can_pack(inputs: Tensor) -> bool:
    """Whether frozen layers are to run as `PackedLinear` on these inputs.

    Full precision is asked for now and then only, which is not worth another copy of the weights.
    """
    is_traced = inputs.requires_grad or torch.compiler.is_compiling()
    return _has_onednn(inputs.device) and _MAY_ROUND.get() and not is_traced


class PackedLinear(nn.Module):
    """A frozen linear layer whose weights are converted and laid out for oneDNN once.

    It multiplies in `dtype`, and gives float32 unless it `keeps_type`.
    """

    def __init__(
        self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype, keeps_type: bool
    ) -> None:
        super().__init__()
        self.packed = torch.ops.mkldnn._reorder_linear_weight(weight.to(dtype), None)
        self.bias = None if bias is None else bias.to(dtype)
        self.result_type = dtype if keeps_type else torch.float32

    def forward(self, inputs: Tensor) -> Tensor:
        return _onednn(inputs.to(self.packed.dtype), self.packed, self.bias).to(self.result_type)


def product(rows: Tensor, matrix: Tensor, bias: Tensor | None = None) -> Tensor:
    """``rows @ matrix + bias`` in float32, through oneDNN where it is large enough to gain.

    A matrix in training takes oneDNN at any size. torch's default rounds differently on each number
    of threads, and training would blow that up.
    """
    is_trained = matrix.requires_grad and torch.is_grad_enabled()
    if not ((is_trained or _is_large(rows, matrix)) and _suits_onednn(rows, matrix)):
        return rows @ matrix if bias is None else F.linear(rows, matrix.T, bias)
    if rows.ndim == 2:
        return _differentiable(rows, matrix, bias)
    return _differentiable(rows.flatten(0, -2), matrix, bias).unflatten(0, rows.shape[:-1])


def _differentiable(rows: Tensor, matrix: Tensor, bias: Tensor | None = None) -> Tensor:
    if torch.is_grad_enabled():
        return _Product.apply(rows, matrix, bias)
    return _onednn(rows, matrix.T, bias)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, matrix: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(rows, matrix)
        return _onednn(rows, matrix.T, bias)

    @staticmethod
    def backward(context: Any, change: Tensor) -> tuple[Tensor | None, ...]:
        (rows, matrix), wanted = context.saved_tensors, context.needs_input_grad
        multiply: Any = _differentiable if _is_plain(change) else torch.matmul
        return (
            multiply(change, matrix.T) if wanted[0] else None,
            multiply(change.T, rows).T if wanted[1] else None,
            change.sum(0) if wanted[2] else None,
        )


def _is_large(rows: Tensor, matrix: Tensor) -> bool:
    if torch.compiler.is_compiling():
        return False
    sides = rows.numel() // max(1, len(matrix)), *matrix.shape
    return min(sides) >= _LEAST_SIDE and rows.numel() * matrix.shape[1] >= _LEAST_PRODUCTS


def _suits_onednn(rows: Tensor, matrix: Tensor) -> bool:
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or torch.is_autocast_enabled("cpu"):
        return False
    fits = rows.ndim >= 2 and rows.numel() > 0 and rows.shape[-1] == len(matrix)
    return fits and _is_plain(rows) and _is_plain(matrix) and _has_onednn(rows.device)


def _is_plain(tensor: Tensor) -> bool:
    """Dense float32 with memory of its own, which a tensor under vmap or torch.func lacks."""
    is_transformed = torch._C._are_functorch_transforms_active()
    return tensor.dtype == torch.float32 and torch._C._has_storage(tensor) and not is_transformed


@contextmanager
def one_thread() -> Iterator[None]:
    """For small work whose rounding must be the same on any number of cores."""
    with _COUNTING:  # a new thread would otherwise take another's 1 for the number to go back to
        before = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            yield
        finally:
            torch.set_num_threads(before)


@contextmanager
def full_precision() -> Iterator[None]:
    """Within this block, `fast_products` does not round."""
    token = _MAY_ROUND.set(False)
    try:
        yield
    finally:
        _MAY_ROUND.reset(token)


def _has_onednn(device: torch.device) -> bool:
    is_x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    return device.type == "cpu" and is_x86 and torch.backends.mkldnn.is_available()


class _Linear(TorchFunctionMode):
    """Puts `product` in the place of `F.linear`."""

    def __init__(self, product: Callable[..., Tensor]) -> None:
        super().__init__()
        self.product = product

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        is_rounding = self.product is _rounded
        if function is F.scaled_dot_product_attention and is_rounding and args[0].is_cuda:
            return _rounded_attention(*args, **(kwargs or {}))
        is_ours = function is F.linear and not kwargs and args[0].dtype == torch.float32
        return (self.product if is_ours else function)(*args, **(kwargs or {}))


def _rounded(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    bias = None if bias is None else _in_bfloat16(bias)
    return F.linear(inputs.bfloat16(), _in_bfloat16(weight), bias).float()


def _in_bfloat16(weight: Tensor) -> Tensor:
    """A frozen weight is cast once, and again only after it has changed."""
    if weight.requires_grad or not isinstance(weight, nn.Parameter) or weight.is_inference():
        return weight.bfloat16()
    stamp = weight._version, weight.data_ptr()
    if (known := _CAST.get(weight)) is None or known[0] != stamp:
        with torch.inference_mode(False):  # a later pass may need gradients
            known = _CAST[weight] = stamp, weight.detach().bfloat16()
    return known[1]


def _rounded_attention(*args: Any, **kwargs: Any) -> Tensor:
    """A GPU's fast attention kernels take no float32."""
    with torch.autocast("cuda", torch.bfloat16):
        return F.scaled_dot_product_attention(*args, **kwargs).to(args[0].dtype)


def _exact(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return product(inputs, weight.T, bias)


def _onednn(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    bias = bias if bias is None else bias.contiguous()  # oneDNN would ignore its strides
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
