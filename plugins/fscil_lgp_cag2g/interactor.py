"""The interactor, Eq. 19: a linear map, an MLP for each segment, the token mean, a GNN."""

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu

from fscil_bench import whitening

from .graph import edge_weights
from .layers import Linear


def segment_width(size: int, segments: int) -> int:
    """A multiple of 4, for GAT's heads."""
    return 4 * max(1, round(size / segments / 4))


class SegmentLinear(nn.Module):
    """A linear layer for each segment, at PyTorch's default scale, on [segments, rows, width]."""

    def __init__(self, segments: int, inputs: int, outputs: int) -> None:
        super().__init__()
        bound = inputs**-0.5
        self.weight = nn.Parameter(torch.empty(segments, inputs, outputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(segments, 1, outputs).uniform_(-bound, bound))

    def forward(self, segments: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, segments, self.weight)


class Interactor(nn.Module):
    def __init__(self, width: int, segments: int, node_width: int, gnn: nn.Module) -> None:
        super().__init__()
        part = width // segments if width % segments == 0 else segment_width(width, segments)
        self.segments = segments
        self.adjust = Linear(width, segments * part, bias=False)
        self.hidden = SegmentLinear(segments, part, node_width)
        self.output = SegmentLinear(segments, node_width, node_width)
        self.gnn = gnn

    @torch.no_grad()
    def start_orthogonal(self) -> None:
        """At the same scale as PyTorch's default, whose random matrices all but erase some directions."""
        nn.init.orthogonal_(self.adjust.weight, 3**-0.5)
        for layer in (self.hidden, self.output):
            layer.bias.zero_()
            for weight in layer.weight:
                size = weight.norm()
                weight.mul_(size / nn.init.orthogonal_(weight).norm())

    @torch.no_grad()
    def start_whitened(self, features: Tensor, labels: Tensor) -> None:
        """Fold the base classes' whitening into the linear map, keeping the features' total spread."""
        matrix, centred = whitening(features, labels, shrinkage=0.5), features - features.mean(0)
        matrix *= (centred.norm() / (centred @ matrix).norm()).nan_to_num(1)
        self.adjust.weight.copy_(self.adjust.weight @ matrix)

    def local_features(self, features: Tensor) -> Tensor:
        """The GNN's input nodes, from [images, width] or [images, tokens, width]."""
        segments = self.adjust(features.flatten(0, -2)).unflatten(1, (self.segments, -1)).transpose(0, 1)
        hidden = gelu(self.hidden(segments))
        if features.ndim == 3:  # The mean commutes with the last linear layer, so take it first.
            hidden = hidden.unflatten(1, features.shape[:2]).mean(2)
        return self.output(hidden).transpose(0, 1).contiguous()

    def interact(self, nodes: Tensor) -> Tensor:
        return self.gnn(nodes, edge_weights(nodes))

    def forward(self, features: Tensor) -> Tensor:
        return self.interact(self.local_features(features))
