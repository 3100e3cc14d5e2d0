"""GAT (Eqs. 3 to 5) and GATv2 (Eqs. 16 to 18)."""

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu

from ..layers import Linear, elu

HEADS = 4
SLOPE = 0.2


class GatLayer(nn.Module):
    """Eq. 4 shrinks a node by about 1 / S, so weights start orthogonal with that `gain`, S."""

    def __init__(self, width: int, heads: int, gain: float) -> None:
        super().__init__()
        self.heads = heads
        self.weight = Linear(width, width, bias=False)
        nn.init.orthogonal_(self.weight.weight, gain)
        self.attention = nn.Parameter(
            torch.zeros(heads, width // heads, 2)
        )  # The node's half, the neighbour's.

    def split(self, nodes: Tensor) -> Tensor:
        """To [graphs, heads, nodes, head width]."""
        return nodes.unflatten(-1, (self.heads, -1)).transpose(1, 2)

    def scores(self, nodes: Tensor, values: Tensor) -> Tensor:
        own, neighbour = (self.attention.mT @ values.mT).unbind(2)
        return leaky_relu(own[..., :, None] + neighbour[..., None, :], SLOPE)  # Eq. 3

    def forward(self, nodes: Tensor, edges: Tensor) -> Tensor:
        values = self.split(self.weight(nodes)).contiguous()
        alpha = edges[:, None] * self.scores(nodes, values).softmax(-1)  # Eqs. 4 and 17
        return elu((alpha @ values).transpose(1, 2).flatten(2))  # Eqs. 5 and 18


class GatV2Layer(GatLayer):
    """`weight` is the neighbour's half of Eq. 16's matrix, and gives the values too."""

    def __init__(self, width: int, heads: int, gain: float) -> None:
        super().__init__(width, heads, gain)
        self.own_weight = Linear(width, width, bias=False)
        nn.init.orthogonal_(self.own_weight.weight, gain)
        self.attention = nn.Parameter(torch.zeros(heads, width // heads))

    def scores(self, nodes: Tensor, values: Tensor) -> Tensor:
        pairs = self.own_weight(nodes)[:, :, None] + values.transpose(1, 2).flatten(2)[:, None]
        by_head = torch.block_diag(*self.attention)  # [heads, width]
        return (leaky_relu(pairs, SLOPE, inplace=True) @ by_head.T).permute(0, 3, 1, 2)  # Eq. 16


class Gat(nn.Module):
    layer = GatLayer

    def __init__(self, width: int, segments: int) -> None:
        super().__init__()
        self.heads = self.layer(width, HEADS, segments)
        self.output = self.layer(width, 1, segments)

    def forward(self, nodes: Tensor, edges: Tensor) -> Tensor:
        return self.output(self.heads(nodes, edges), edges)


class GatV2(Gat):
    layer = GatV2Layer
