"""Graphs of local features. Nodes are [graphs, nodes, width] throughout."""

import torch
from torch import Tensor


def edge_weights(nodes: Tensor) -> Tensor:
    """A[i, j] = exp(-|node i - node j|)."""
    return torch.exp(-(nodes[:, :, None] - nodes[:, None]).norm(dim=-1))


def dissimilarity(graphs: Tensor, prototypes: Tensor) -> Tensor:
    """Eq. 20 for every pair: [graphs, prototypes]."""
    nodes = torch.cdist(graphs.flatten(1), prototypes.flatten(1))
    return nodes + torch.cdist(edge_weights(graphs).flatten(1), edge_weights(prototypes).flatten(1))


def off_diagonal(nodes: Tensor) -> Tensor:
    """[nodes, nodes]: 1 between different nodes, 0 on the diagonal."""
    return 1 - torch.eye(nodes.shape[1], dtype=nodes.dtype, device=nodes.device)
