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


# By name, from the node width and the number of segments.
GNNS: dict[str, Callable[[int, int], nn.Module]] = {
    "gat": Gat,
    "gatv2": GatV2,
    "graphsage": lambda width, _: GraphSage(width),
    "gcn": lambda width, _: Gcn(width),
    "gcnii": lambda width, _: GcnII(width),
    "pairnorm": lambda width, _: PairNorm(width),
    "ggcn": lambda *_: Ggcn(),
    "none": lambda *_: NoGnn(),
}


def build(name: str, width: int, segments: int) -> nn.Module:
    if name.startswith(PREFIX):
        return Convolutions(name.removeprefix(PREFIX), width)
    return GNNS[name](width, segments)
