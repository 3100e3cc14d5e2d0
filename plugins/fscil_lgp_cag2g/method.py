from dataclasses import replace

import torch
from pydantic import Field
from torch import Tensor

from fscil_bench import unknown

from . import gnns
from .graph import dissimilarity, edge_weights, off_diagonal
from .interactor import Interactor, segment_width
from .losses import decoupling_loss, prototype_loss, view_gap
from .memory import ExplicitMemory, MemoryOptions


class GraphOptions(MemoryOptions):
    gnn: str = Field("gat", description=f"{', '.join(gnns.GNNS)}, or {gnns.PREFIX}NAME.")
    segments: int = Field(8, ge=2, le=64, description="S: nodes in an image's graph.")
    lambda_: float = Field(0.1, ge=0, description="Weight of the decoupling loss.")
    eta: float = Field(0.1, ge=0, description="Weight of the contrastive loss.")
    views: int = Field(1, ge=1, description="Stored augmented views of each image.")


class LgpCag2g(ExplicitMemory):
    """Graph-to-graph retrieval from a memory of prototypes, with a GNN of your choice."""

    name = "lgp-cag2g"
    Options = GraphOptions
    options: GraphOptions
    interactor: Interactor

    def configure(self) -> None:
        super().configure()
        self.uses = replace(self.uses, views=self.options.views if self.options.eta else 0)
        if self.options.gnn.startswith(gnns.PREFIX):
            self.new_interactor(4)  # Refuse an unusable convolution now.
        elif self.options.gnn not in gnns.GNNS:
            raise unknown("GNN", self.options.gnn, gnns.GNNS)

    def new_interactor(self, width: int) -> Interactor:
        segments = self.options.segments
        node_width = segment_width(self.options.feature_size, segments)
        return Interactor(width, segments, node_width, gnns.build(self.options.gnn, node_width, segments))

    def dissimilarity(self, outputs: Tensor, prototypes: Tensor) -> Tensor:
        return dissimilarity(outputs, prototypes)

    def losses(
        self, plain: Tensor, augmented: Tensor | None, prototypes: Tensor, targets: Tensor
    ) -> tuple[Tensor, dict[str, Tensor]]:
        interactor = self.interactor
        nodes = interactor.local_features(plain)
        others = off_diagonal(nodes).bool()
        terms = {
            "loss_g": prototype_loss(dissimilarity(interactor.interact(nodes), prototypes), targets),
            "loss_d": decoupling_loss(prototypes, targets),
            "edge_weight": edge_weights(nodes.detach())[:, others].mean(),
        }
        total = terms["loss_g"] + self.options.lambda_ * terms["loss_d"]
        if augmented is not None:
            twins = interactor.local_features(augmented)
            joint = interactor.interact(torch.cat([nodes, twins], 1))
            alone = prototype_loss(dissimilarity(interactor.interact(twins), prototypes), targets)
            terms["loss_c"] = alone + view_gap(*joint.chunk(2, 1))
            total = total + self.options.eta * terms["loss_c"]
        return total, terms
