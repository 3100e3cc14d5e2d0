"""Stand-ins for torch's linear layer and ELU, which were two thirds of a training step on a CPU."""

from typing import Any

import torch
from torch import Tensor, nn

from fscil_bench import linear


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


class _Elu(torch.autograd.Function):
    """By exp, which is over ten times as fast as torch's expm1 here, and is also the slope."""

    @staticmethod
    def forward(ctx: Any, input: Tensor) -> Tensor:
        slope = input.clamp(max=0).exp_()
        ctx.save_for_backward(slope)
        return (slope - 1).clamp_(min=input)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return gradient * ctx.saved_tensors[0]


def elu(input: Tensor) -> Tensor:
    return _Elu.apply(input)
