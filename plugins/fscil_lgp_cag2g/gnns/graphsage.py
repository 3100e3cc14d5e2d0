"""GraphSage, Eqs. 12 to 15. Every other node is a neighbour, and edge weights play no part."""

import torch
from torch import Tensor, nn

from ..graph import off_diagonal
from ..layers import Linear, elu


class SageLayer(nn.Module):
    """Starts as a rotation of the node itself, with no share for its neighbours."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.pool = Linear(width, width)
        self.weight = Linear(2 * width, width, bias=False)
        rotation = nn.init.orthogonal_(torch.empty(width, width))
        self.weight.weight.data = torch.cat([rotation, torch.zeros_like(rotation)], 1)

    def forward(self, nodes: Tensor) -> Tensor:
        neighbours = off_diagonal(nodes) / max(1, nodes.shape[1] - 1) @ elu(self.pool(nodes))  # Eq. 14
        return elu(self.weight(torch.cat([nodes, neighbours], -1)))  # Eq. 13


class GraphSage(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(SageLayer(width), SageLayer(width))

    def forward(self, nodes: Tensor, edges: Tensor) -> Tensor:
        return self.layers(nodes)
