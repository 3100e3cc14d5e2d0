"""GCN (Eq. 2) and PairNorm (Eqs. 6 and 7)."""

import torch
from torch import Tensor, nn

from ..layers import Linear


class Gcn(nn.Module):
    """Starts as the identity on a graph with no edges: ReLU(x) - ReLU(-x) = x, at twice the width."""

    def __init__(self, width: int, softmax: bool) -> None:
        from torch_geometric.nn import DenseGINConv  # Seconds to import.

        super().__init__()
        # Without its self loop this layer is A X W. DenseGCNConv would normalise A.
        self.first = DenseGINConv(Linear(width, 2 * width, bias=False))
        self.second = DenseGINConv(Linear(2 * width, width, bias=False))
        rotation = nn.init.orthogonal_(torch.empty(width, width))
        self.first.nn.weight.data = torch.cat([rotation, -rotation])
        self.second.nn.weight.data = self.first.nn.weight.data.T.contiguous()
        self.final = nn.Softmax(-1) if softmax else nn.Identity()

    def forward(self, nodes: Tensor, edges: Tensor) -> Tensor:
        hidden = self.first(nodes, edges, add_loop=False).relu()
        return self.final(self.second(hidden, edges, add_loop=False))


class PairNorm(Gcn):
    def forward(self, nodes: Tensor, edges: Tensor) -> Tensor:
        hidden = pair_norm(self.first(nodes, edges, add_loop=False), nodes).relu()
        return self.final(pair_norm(self.second(hidden, edges, add_loop=False), nodes))


def pair_norm(nodes: Tensor, inputs: Tensor) -> Tensor:
    """Centre each graph by itself, and give it its input's total pairwise squared distance."""
    centred = nodes - nodes.mean(1, keepdim=True)
    return centred * (_spread(inputs - inputs.mean(1, keepdim=True)) / _spread(centred)).sqrt()


def _spread(centred: Tensor) -> Tensor:
    """Eq. 6, but for a factor of twice the number of nodes."""
    return centred.square().sum((1, 2), keepdim=True) + 1e-12
