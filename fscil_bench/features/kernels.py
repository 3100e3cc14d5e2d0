"""Faster CPU kernels, mostly for a network whose weights stay as they are."""

import platform
import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from . import onednn

PACKS = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")


def has_bfloat16(device: torch.device) -> bool:
    """In hardware. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    if platform.machine().lower() in ("x86_64", "amd64"):
        return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    return torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()


class FrozenKernels(TorchFunctionMode):
    """Within this, each linear layer's weights are packed for oneDNN once, and kept. A copy shares them."""

    def __init__(self, network: nn.Module, untouched: bool) -> None:
        super().__init__()
        self._packed: dict[tuple[int, torch.dtype], tuple[object, Tensor]] = {}
        self._packing = threading.Lock()
        self._weights = {id(weight): weight for weight in network.parameters()}
        self._before_gelu = _weights_before_gelu(network) if untouched else set()
        self._activated: Tensor | None = None

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if func is functional.linear:
            func = self._linear
        elif func is functional.gelu and args and args[0] is self._activated:
            self._activated = None
            return args[0]
        elif func is functional.scaled_dot_product_attention:
            func = _attention
        return func(*args, **(kwargs or {}))

    def _linear(self, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        casts = torch.is_autocast_enabled("cpu")
        dtype = torch.bfloat16 if casts else torch.float32
        usual = id(weight) in self._weights and input.dtype in (dtype, torch.float32)
        if not (PACKS and usual and onednn.suits(input, weight, bias) and onednn.works()):
            return onednn.linear(input, weight, bias)
        key, state = (id(weight), dtype), (weight._version, weight.data_ptr())
        with self._packing:
            if key not in self._packed or self._packed[key][0] != state:
                self._packed[key] = state, onednn.packed(weight.to(dtype), input.numel() // input.shape[-1])
        gelu = id(weight) in self._before_gelu
        bias = None if bias is None else bias.to(dtype)
        output = onednn.product(input.to(dtype), self._packed[key][1], bias, gelu)
        self._activated = output if gelu else None
        return output


def plain_attention() -> onednn.Swapped:
    """For training in bfloat16 on a CPU, where the fused kernel's backward pass is slower still."""
    return onednn.Swapped(functional.scaled_dot_product_attention, _attention)


def _weights_before_gelu(network: nn.Module) -> set[int]:
    """Those of an untouched timm model's plain MLPs, where only the GELU sees the first layer's output."""

    def runs(module: nn.Module, *code: str) -> bool:
        function = type(module).forward
        return (
            f"{getattr(function, '__globals__', {}).get('__name__')}:{getattr(function, '__qualname__', '')}"
            in code
        )

    if nn.modules.module._global_forward_hooks or nn.modules.module._global_forward_pre_hooks:
        return set()
    modules: list[Any] = list(network.modules())
    return {
        id(mlp.fc1.weight)
        for mlp in modules
        if runs(mlp, "timm.layers.mlp:Mlp.forward")
        and runs(mlp.fc1, "torch.nn.modules.linear:Linear.forward")
        and runs(mlp.act, "torch.nn.modules.activation:GELU.forward", "timm.layers.activations:GELU.forward")
        and getattr(mlp.act, "approximate", "none") == "none"
    }


def _attention(*args: Any, **kwargs: Any) -> Tensor:
    """Without AMX, torch's fused kernel is no faster in bfloat16 than in float32. Plain products are."""
    pays = torch.is_autocast_enabled("cpu") and not torch.cpu._is_amx_tile_supported()
    if not pays or len(args) != 3 or any(map(_is_set, kwargs.values())):
        return functional.scaled_dot_product_attention(*args, **kwargs)
    queries, keys, values = args
    return ((queries * queries.shape[-1] ** -0.5) @ keys.mT).softmax(-1) @ values


def _is_set(option: object) -> bool:
    return isinstance(option, Tensor) or bool(option)
