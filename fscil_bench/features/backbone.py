"""A network together with the preprocessing that it expects."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import ClassVar

import torch
from torch import Tensor, nn

from ..support.errors import UserError


class Backbone(nn.Module):
    """Wraps `network`, which maps normalised images to a feature map [B, width, H, W].

    Input is float RGB from 0 to 1, `size` pixels square. Override `encode` for other outputs.
    """

    mean: Tensor
    std: Tensor
    from_file = False  # Whether its weights are those of `--weights`.
    # For `--weights`: what others' checkpoints call the network's modules, and what it calls them.
    checkpoint_names: ClassVar[Mapping[str, str]] = {}

    def __init__(
        self,
        name: str,
        network: nn.Module,
        size: int,
        mean: Sequence[float] = (0.5, 0.5, 0.5),
        std: Sequence[float] = (0.5, 0.5, 0.5),
        from_scratch: bool = False,
    ) -> None:
        super().__init__()
        self.name, self.network, self.size, self.from_scratch = name, network, size, from_scratch
        self.register_buffer("mean", torch.tensor(mean).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(std).view(-1, 1, 1))

    def encode(self, normalised: Tensor) -> tuple[Tensor, Tensor]:
        """Each image's own feature [B, width], and all its tokens [B, tokens, width]."""
        tokens = self.network(normalised).flatten(2).mT
        return tokens.mean(1), tokens

    def set_input_size(self, size: int) -> None:
        """For `--input-size`. Override it if the network must be told."""
        self.size = size

    def set_pool(self, pool: str) -> None:
        """For `--pool`. Override it if `encode` offers a choice."""
        if pool != "avg" or type(self).encode is not Backbone.encode:
            raise UserError(f"'{self.name}' does not offer --pool {pool}. Leave the flag out.")

    def outputs(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        return self.encode((pixels - self.mean) / self.std)

    def outputs_given(self, pixels: Tensor, query: Tensor) -> tuple[Tensor, Tensor]:
        """Override it if `encode` needs the frozen backbone's feature. The store then hands that over."""
        return self.outputs(pixels)

    @property
    def takes_query(self) -> bool:
        return type(self).outputs_given is not Backbone.outputs_given

    def forward(self, pixels: Tensor) -> Tensor:
        return self.outputs(pixels)[0]

    def blank_outputs(self) -> tuple[Tensor, Tensor]:
        """The outputs for one black image, to learn their shapes. Nothing is changed."""
        modes = [(module, module.training) for module in self.modules()]
        with torch.no_grad():
            outputs = self.eval().outputs(self.mean.new_zeros(1, 3, self.size, self.size))
        for module, training in modes:
            module.training = training
        return outputs

    @property
    def width(self) -> int:
        return self.blank_outputs()[0].shape[1]

    def digest(self) -> str:
        """Of the weights, and of the mean and deviation with them."""
        return digest_of_tensors(self.state_dict())


def digest_of_tensors(tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name}{tuple(tensor.shape)}".encode())
        if tensor.numel():
            digest.update(tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()[:32]
