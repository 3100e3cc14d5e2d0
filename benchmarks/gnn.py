"""Dense GNNs against torch-geometric's sparse layers: the GAT layer, then each whole training step.

python benchmarks/gnn.py
"""

from collections.abc import Callable

import torch
from timing import milliseconds
from torch import Tensor, nn
from torch.nn.functional import elu
from torch_geometric import nn as pyg

from fscil_lgp_cag2g.gnns.gat import GatLayer
from fscil_lgp_cag2g.graph import edge_weights
from fscil_lgp_cag2g.method import LgpCag2g
from fscil_lgp_cag2g.options import GraphOptions

BATCH, WIDTH, FEATURES, CLASSES = 128, 128, 768, 72


def edge_list(edges: Tensor) -> Tensor:
    graph, target, source = torch.ones_like(edges).nonzero().T
    return torch.stack([source, target]) + graph * edges.shape[1]


class Sparse(nn.Module):
    """Layers of torch-geometric with the shapes of one of ours. `call` passes a layer its arguments."""

    def __init__(
        self, layers: list[nn.Module], call: Callable = lambda layer, x, x0, index, a: layer(x, index)
    ):
        super().__init__()
        self.layers, self.call, self.indices = nn.ModuleList(layers), call, {}

    def forward(self, nodes: Tensor, edges: Tensor) -> Tensor:
        if edges.shape not in self.indices:
            self.indices[edges.shape] = edge_list(edges)
        hidden = first = nodes.flatten(0, 1)
        for layer in self.layers:
            hidden = elu(self.call(layer, hidden, first, self.indices[edges.shape], edges.flatten()))
        return hidden.view_as(nodes)


def attention(kind: type) -> list[nn.Module]:
    return [kind(WIDTH, WIDTH // heads, heads, add_self_loops=False, bias=False) for heads in (4, 1)]


def gcn() -> list[nn.Module]:
    return [pyg.GCNConv(a * WIDTH, b * WIDTH, normalize=False, bias=False) for a, b in ((1, 2), (2, 1))]


def pair_normed(layer: nn.Module, x: Tensor, _: Tensor, index: Tensor, a: Tensor) -> Tensor:
    return pyg.PairNorm()(layer(x, index, a), torch.arange(len(x)) // (len(a) // len(x)))


def signed(layer: nn.Module, x: Tensor, _: Tensor, index: Tensor, a: Tensor) -> Tensor:
    """torch-geometric has no GGCN, so this is Eq. 10's messages on its plain aggregation."""
    unit = nn.functional.normalize(x)
    return x + 0.01 * layer(x, index, a * (unit[index[0]] * unit[index[1]]).sum(1))


TWINS = {
    "gat": lambda: Sparse(attention(pyg.GATConv)),
    "gatv2": lambda: Sparse(attention(pyg.GATv2Conv)),
    "graphsage": lambda: Sparse([pyg.SAGEConv(WIDTH, WIDTH, project=True) for _ in range(2)]),
    "gcn": lambda: Sparse(gcn(), lambda layer, x, _, index, a: layer(x, index, a)),
    "pairnorm": lambda: Sparse(gcn(), pair_normed),
    "gcnii": lambda: Sparse(
        [pyg.GCN2Conv(WIDTH, 0.1, 0.5, depth, normalize=False) for depth in range(1, 17)],
        lambda layer, *args: layer(*args),
    ),
    "ggcn": lambda: Sparse([pyg.SimpleConv() for _ in range(6)], signed),
}


def training_step(gnn: str, twin: nn.Module | None = None) -> Callable[[], None]:
    method = LgpCag2g(GraphOptions(gnn=gnn))
    method.state["width"] = FEATURES
    if twin is not None:
        method.interactor.gnn = twin
    optimizer = torch.optim.Adam(method.interactor.parameters(), 1e-4, fused=True)
    plain, prototypes = torch.randn(BATCH, FEATURES), 0.1 * torch.randn(CLASSES, 8, WIDTH)
    augmented, targets = plain + 0.5 * torch.randn_like(plain), torch.arange(BATCH) % CLASSES

    def step() -> None:
        optimizer.zero_grad()
        method.losses(plain, augmented, prototypes, targets)[0].backward()
        optimizer.step()

    return step


def layer_times(count: int) -> dict[str, float]:
    nodes = (0.05 * torch.randn(BATCH, count, WIDTH)).requires_grad_()
    edges = edge_weights(nodes).detach()
    dense, sparse = GatLayer(WIDTH, 4, 1), Sparse(attention(pyg.GATConv)[:1])
    steps = {"dense": dense, "sparse": sparse}
    return milliseconds(
        {n: lambda m=m: m(nodes, edges).sum().backward() for n, m in steps.items()}, rounds=40
    )


def show(name: str, times: dict[str, float]) -> None:
    dense, sparse = times["dense"], times["sparse"]
    print(
        f"{name:22} dense {dense:6.1f} ms   sparse {sparse:7.1f} ms   ratio {sparse / dense:5.1f}", flush=True
    )


if __name__ == "__main__":
    for count in (8, 16):
        show(f"GAT layer, {count} nodes", layer_times(count))
    for name, twin in TWINS.items():
        show(
            f"{name} step",
            milliseconds({"dense": training_step(name), "sparse": training_step(name, twin())}, 7),
        )
