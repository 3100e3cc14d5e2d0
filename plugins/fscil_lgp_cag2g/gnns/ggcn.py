"""GGCN, Eqs. 10 and 11."""

import torch
from torch import Tensor, nn

from ..graph import cosines, off_diagonal
from ..layers import elu

LAYERS = 6


class Ggcn(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.kappa = nn.Parameter(torch.ones(LAYERS))
        self.mu = nn.Parameter(torch.tensor([1.0, 0.0, 0.0]).repeat(LAYERS, 1))  # Near the identity.

    def forward(self, nodes: Tensor, edges: Tensor) -> Tensor:
        others = off_diagonal(nodes)
        for kappa, (own, positive, negative) in zip(self.kappa, self.mu, strict=True):
            signed = cosines(nodes) * edges * others
            mixing = own * (1 - others) + positive * signed.clamp(min=0) + negative * signed.clamp(max=0)
            nodes = elu(kappa * mixing @ nodes)
        return nodes
