"""Float32 linear layers by oneDNN. torch's default, MKL, leaves AVX-512 unused on AMD processors."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

PREFERRED = torch.backends.cpu.get_cpu_capability() == "AVX512"


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`torch.nn.functional.linear`, up to twice as fast on such a CPU, forward and backward."""
    if (
        PREFERRED
        and suits(input, weight, bias)
        and input.dtype == torch.float32
        and not torch.is_autocast_enabled("cpu")
        and not torch._C._are_functorch_transforms_active()
        and works()
    ):
        return _OneDnn.apply(input, weight, bias)
    return functional.linear(input, weight, bias)


def suits(input: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    """The everyday case. All others, errors among them, are left to torch."""
    return (
        input.is_cpu
        and weight.is_cpu
        and input.layout == weight.layout == torch.strided
        and weight.dtype == torch.float32
        and input.ndim >= weight.ndim == 2
        and input.shape[-1] == weight.shape[1]
        and input.numel() * weight.numel() > 0
        and (bias is None or (bias.shape == weight.shape[:1] and bias.dtype == weight.dtype))
    )


def product(left: Tensor, right: Tensor, bias: Tensor | None = None, gelu: bool = False) -> Tensor:
    """left @ right.T + bias"""
    if not (right.is_mkldnn or right.is_contiguous() or right.T.is_contiguous()):
        right = right.contiguous()  # With gaps it takes a kernel that is a thousand times slower.
    bias = None if bias is None else bias.contiguous()
    after: tuple[str, list[float], str] = ("gelu", [], "none") if gelu else ("none", [], "")
    return torch.ops.mkldnn._linear_pointwise(left, right, bias, *after)


def packed(weight: Tensor, rows: int) -> Tensor:
    """In the layout that `product` would otherwise make on each call with so many rows."""
    return torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), rows)


@cache
def works() -> bool:
    """The ops are private to torch, so they must first give a known answer."""
    numbers = torch.arange(60, dtype=torch.float32, device="cpu") % 7 - 3
    left, right, bias = numbers[:24].view(2, 3, 4), numbers[24:44].view(5, 4), numbers[44:49]
    known = (left[..., None, :] * right).sum(-1) + bias
    try:
        found = [product(left, form, bias) for form in (right, right.T.contiguous().T, packed(right, 6))]
        return all(torch.equal(answer, known) for answer in found) and torch.allclose(
            product(left, right, bias, gelu=True), functional.gelu(known), atol=1e-5
        )
    except (AttributeError, RuntimeError, TypeError):
        return False


class _OneDnn(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(input, weight)
        ctx.save_for_forward(input, weight)
        return product(input, weight, bias).detach()  # As a view, it could not be changed in place.

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (input, weight), needed = ctx.saved_tensors, ctx.needs_input_grad
        times = linear if torch.is_grad_enabled() else product  # A second derivative needs the graph.
        rows = gradient.flatten(0, -2)
        return (
            times(gradient, weight.T) if needed[0] else None,
            times(rows.T, input.flatten(0, -2).T) if needed[1] else None,
            rows.sum(0) if needed[2] else None,
        )

    @staticmethod
    def jvp(ctx: Any, *changes: Any) -> Tensor:
        input, weight = ctx.saved_tensors
        return functional.linear(changes[0], weight, changes[2]) + functional.linear(input, changes[1])


class Swapped(TorchFunctionMode):
    """Within this, any network's calls of `usual` go to `faster`."""

    def __init__(self, usual: Callable[..., Tensor], faster: Callable[..., Tensor]) -> None:
        super().__init__()
        self._usual, self._faster = usual, faster

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        return (self._faster if func is self._usual else func)(*args, **(kwargs or {}))


def fast_linear_layers() -> Swapped:
    return Swapped(functional.linear, linear)
