"""GGCN, Eqs. 10 and 11."""

import torch
from torch import Tensor, nn
from torch.nn.functional import elu, normalize

from ..graph import off_diagonal

LAYERS = 6


class Ggcn(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.kappa = nn.Parameter(torch.ones(LAYERS))
        self.mu = nn.Parameter(torch.tensor([1.0, 0.0, 0.0]).repeat(LAYERS, 1))  # Near the identity.

    def forward(self, nodes: Tensor, edges: Tensor) -> Tensor:
        others = off_diagonal(nodes)
        for kappa, (own, positive, negative) in zip(self.kappa, self.mu, strict=True):
            unit = normalize(nodes, dim=-1)
            signed = unit @ unit.mT * edges * others
            mixing = own * (1 - others) + positive * signed.clamp(min=0) + negative * signed.clamp(max=0)
            nodes = elu(kappa * mixing @ nodes)
        return nodes
