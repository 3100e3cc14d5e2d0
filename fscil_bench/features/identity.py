"""What a backbone computes: its weights, its structure, and its outputs on a probe."""

from collections.abc import Mapping
from contextlib import nullcontext
from functools import cache
from types import MethodType

import numpy as np
import torch
import xxhash
from torch import Tensor

from ..data.picture import Picture
from ..data.views import Framing, render
from ..support.essence import MODULE_INTERNALS, essence
from .backbone import Backbone
from .encoding import Features, undisturbed
from .onednn import fast_linear_layers

# Relative to a feature's length. Processors differ by some millionths in float32.
ROUNDING = {"float32": 1e-4, "bfloat16": 0.1}
WORDS_AT_ONCE = 2**22

_untouched: set[str] = set()
_digests: dict[bytes, str] = {}


def weights_digest(backbone: Backbone) -> str:
    """`backbone.digest()`, which is slow, and so is made once for each quick checksum."""
    checksum, sums = xxhash.xxh3_128(), []
    for name, tensor in backbone.state_dict().items():
        checksum.update(f"{name}{tensor.shape}{tensor.device}".encode())
        if tensor.numel():
            content = tensor.detach().contiguous().view(-1).view(torch.uint8)
            if content.is_cpu:
                checksum.update(content.numpy().data)
            else:
                sums += weighted_sums(content)
    if sums:
        checksum.update(torch.stack(sums).cpu().numpy().data)
    if checksum.digest() not in _digests:
        _digests[checksum.digest()] = backbone.digest()
    return _digests[checksum.digest()]


def weighted_sums(content: Tensor) -> list[Tensor]:
    """A checksum of bytes that stay on their GPU: each word times its own random number, modulo 2^64."""
    words = content if len(content) % 4 or content.storage_offset() % 4 else content.view(torch.int32)
    return [(part * _factors(part.device)[: len(part)]).sum() for part in words.split(WORDS_AT_ONCE)]


@cache
def _factors(device: torch.device) -> Tensor:
    return torch.from_numpy(np.random.PCG64(0).random_raw(WORDS_AT_ONCE).view(np.int64)).to(device)


def declare_untouched(backbone: Backbone) -> None:
    """This is a timm model as timm builds it, so its name says what its structure is."""
    homes = {type(module).__module__.partition(".")[0] for module in backbone.network.modules()}
    if homes <= {"timm", "torch", "torchvision"}:  # A plugin can register its own classes with timm.
        _untouched.add(_structure(backbone))


def changes(backbone: Backbone) -> str | None:
    """A digest of all but the saved weights, or None for an untouched timm model."""
    structure = _structure(backbone)
    return None if structure in _untouched else structure


def _structure(backbone: Backbone) -> str:
    """Classes, attributes, hooks and unsaved buffers, with the user's code that they reach."""
    paths = {id(module): path for path, module in backbone.named_modules()}

    def brief(value: object) -> object:
        """A reference to one of the backbone's own modules, whose weights need no second hashing."""
        if isinstance(value, MethodType):
            return value.__func__, brief(value.__self__)
        return ("module", paths[id(value)]) if id(value) in paths else value

    def parts(held: Mapping) -> object:
        return (
            [(name, brief(held[name])) for name in sorted(held.keys() - MODULE_INTERNALS)],
            [list(map(brief, held[hooks].values())) for hooks in ("_forward_pre_hooks", "_forward_hooks")],
            [(name, held["_buffers"].get(name)) for name in sorted(held["_non_persistent_buffers_set"])],
            [(name, brief(child)) for name, child in held["_modules"].items()],
        )

    return essence([(type(module), parts(vars(module))) for module in backbone.modules()])


def probe(backbone: Backbone, framing: Framing, view: int) -> Features:
    """Outputs for one fixed picture. They show what no digest can, such as a change in a library."""
    device = backbone.mean.device
    with undisturbed(device), fast_linear_layers() if device.type == "cpu" else nullcontext():
        pixels = torch.tensor(render(_picture(), backbone.size, framing, view).copy())
        pixels = pixels.permute(2, 0, 1)[None].contiguous().to(backbone.mean)
        pooled, tokens = backbone.outputs(pixels / 255)
        outputs = {"cls": pooled, "mean": tokens.mean(1), "order": tokens[..., :8]}
        return {
            name: value.to("cpu", torch.float32, copy=True).contiguous() for name, value in outputs.items()
        }


@cache
def _picture() -> Picture:
    """Coloured squares with some grain, from NumPy's legacy generator, whose draws never change."""
    chance = np.random.RandomState(0)
    squares = np.kron(chance.uniform(-30, 285, (6, 8, 3)), np.ones((30, 30, 1)))
    return Picture((squares + chance.uniform(-20, 20, squares.shape)).clip(0, 255).astype(np.uint8))


def agree(stored: Mapping[str, Tensor], fresh: Mapping[str, Tensor], precision: str = "float32") -> bool:
    """Whether each row is the same within rounding."""
    for name, right in fresh.items():
        if name not in stored or (stored[name].shape, stored[name].dtype) != (right.shape, right.dtype):
            return False
        found, right = (
            rows.flatten(1).double().nan_to_num(1e30, 1e30, -1e30) for rows in (stored[name], right)
        )
        if ((found - right).norm(dim=1) > ROUNDING[precision] * right.norm(dim=1)).any():
            return False
    return True
