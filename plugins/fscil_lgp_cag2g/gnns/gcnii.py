"""GCNII, Eqs. 8 and 9."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import elu

LAYERS = 16
INITIAL_RESIDUAL = 0.1


class GcnII(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.weights = nn.ParameterList(torch.eye(width) for _ in range(LAYERS))

    def forward(self, nodes: Tensor, edges: Tensor) -> Tensor:
        identity = torch.eye(nodes.shape[-1], dtype=nodes.dtype, device=nodes.device)
        hidden = nodes
        for layer, weight in enumerate(self.weights, 1):
            mixed = torch.baddbmm(nodes, edges, hidden, beta=INITIAL_RESIDUAL, alpha=1 - INITIAL_RESIDUAL)
            hidden = elu(mixed @ identity.lerp(weight, math.log(0.5 / layer + 1)))
        return hidden
