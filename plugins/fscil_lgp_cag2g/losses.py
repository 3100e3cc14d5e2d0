"""The terms of Eq. 26."""

from torch import Tensor
from torch.nn.functional import cross_entropy

from .graph import cosines, edge_weights, off_diagonal


def prototype_loss(dissimilarities: Tensor, targets: Tensor) -> Tensor:
    """L_G, Eq. 22. The columns are the batch's own classes."""
    return cross_entropy(-dissimilarities, targets)


def decoupling_loss(prototypes: Tensor, targets: Tensor) -> Tensor:
    """L_D, Eq. 23: the summed cosines between different nodes of each image's prototype."""
    return (cosines(prototypes) * off_diagonal(prototypes)).sum((1, 2))[targets].mean()


def view_gap(plain: Tensor, augmented: Tensor) -> Tensor:
    """The two squared terms of L_C, Eq. 25."""
    nodes = (plain - augmented).square().sum((1, 2))
    edges = (edge_weights(plain) - edge_weights(augmented)).square().sum((1, 2))
    return (nodes + edges).mean()
