"""Each GNN maps nodes [graphs, nodes, width] and edge weights [graphs, nodes, nodes] to new nodes."""

from collections.abc import Callable

from torch import Tensor, nn

from .gat import Gat, GatV2
from .gcn import Gcn, PairNorm
from .gcnii import GcnII
from .ggcn import Ggcn
from .graphsage import GraphSage
from .pyg import PREFIX, Convolutions


class NoGnn(nn.Module):
    def forward(self, nodes: Tensor, edges: Tensor) -> Tensor:
        return nodes


# By name, from the node width, the number of segments, and whether to follow the paper to the letter.
GNNS: dict[str, Callable[[int, int, bool], nn.Module]] = {
    "gat": lambda width, segments, _: Gat(width, segments),
    "gatv2": lambda width, segments, _: GatV2(width, segments),
    "graphsage": lambda width, *_: GraphSage(width),
    "gcn": lambda width, _, literal: Gcn(width, softmax=literal),
    "gcnii": lambda width, _, literal: GcnII(width, raw_edges=literal),
    "pairnorm": lambda width, _, literal: PairNorm(width, softmax=literal),
    "ggcn": lambda *_: Ggcn(),
    "none": lambda *_: NoGnn(),
}


def build(name: str, width: int, segments: int, literal: bool = False) -> nn.Module:
    if name.startswith(PREFIX):
        return Convolutions(name.removeprefix(PREFIX), width)
    return GNNS[name](width, segments, literal)
