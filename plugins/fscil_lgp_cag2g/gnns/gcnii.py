"""GCNII, Eqs. 8 and 9."""

import math

import torch
from torch import Tensor, nn

from fscil_bench import linear

from ..layers import elu

LAYERS = 16
INITIAL_RESIDUAL = 0.1


class GcnII(nn.Module):
    def __init__(self, width: int, raw_edges: bool) -> None:
        super().__init__()
        self.raw_edges = raw_edges
        self.weights = nn.ParameterList(torch.eye(width) for _ in range(LAYERS))

    def forward(self, nodes: Tensor, edges: Tensor) -> Tensor:
        if not self.raw_edges:  # As in GCNII's own paper. Rows that sum to 1.5 grow 600-fold in 16 layers.
            scale = edges.sum(2).rsqrt()
            edges = edges * scale[:, :, None] * scale[:, None]
        identity = torch.eye(nodes.shape[-1], dtype=nodes.dtype, device=nodes.device)
        hidden = nodes
        for layer, weight in enumerate(self.weights, 1):
            mixed = torch.baddbmm(nodes, edges, hidden, beta=INITIAL_RESIDUAL, alpha=1 - INITIAL_RESIDUAL)
            hidden = elu(linear(mixed, identity.lerp(weight, math.log(0.5 / layer + 1)).T))
        return hidden
