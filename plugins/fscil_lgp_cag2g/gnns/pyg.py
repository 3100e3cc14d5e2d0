"""Two layers of any torch-geometric convolution, on the same graphs as edge lists."""

import inspect

import torch
from torch import Tensor, nn
from torch.nn.functional import elu

from fscil_bench import UserError, unknown

PREFIX = "pyg:"


class Convolutions(nn.Module):
    def __init__(self, name: str, width: int) -> None:
        from torch_geometric.nn import conv

        super().__init__()
        if name not in conv.__all__:
            raise unknown("GNN", PREFIX + name, [PREFIX + known for known in conv.__all__])
        kind = getattr(conv, name)
        takes = inspect.signature(kind.__init__).parameters
        offered = {"in_channels": width, "out_channels": width, "channels": width, "edge_dim": 1}
        self.weighted = "edge_weight" in inspect.signature(kind.forward).parameters
        self.attributed = "edge_dim" in takes
        try:
            self.layers = nn.ModuleList(
                kind(**{k: v for k, v in offered.items() if k in takes}) for _ in range(2)
            )
            self.forward(torch.ones(2, 3, width), torch.ones(2, 3, 3))
        except Exception as error:  # Each convolution fails in its own way.
            raise UserError(
                f"{PREFIX}{name} needs more than a width, nodes and edges ({error}). "
                f"Choose another, such as {PREFIX}TransformerConv."
            ) from error

    def forward(self, nodes: Tensor, edges: Tensor) -> Tensor:
        graph, target, source = torch.ones_like(edges).nonzero().T
        index = torch.stack([source, target]) + graph * nodes.shape[1]
        weights = {"edge_weight": edges.flatten()} if self.weighted else {}
        weights |= {"edge_attr": edges.reshape(-1, 1)} if self.attributed else {}
        hidden = nodes.flatten(0, 1)
        for layer in self.layers:
            hidden = elu(layer(hidden, index, **weights))
        return hidden.view_as(nodes)
