"""Our reading of TOPIC (Tao et al., CVPR 2020), whose authors withhold the neural gas and its losses."""

from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from fscil_bench import Images, Schedule, Session, Uses, class_means, drops, train

from .cosine_start import FromCosine, HeadOptions
from .family import SCALE, augmented, draws
from .stages import trainable_block, with_maps

GAS_ROUNDS, MOST_SHOTS = 10, 128


class TopicOptions(HeadOptions):
    nodes: int = Field(7, ge=1, description="Of the neural gas, for each base class. Each keeps an image.")
    later_steps: int | None = Field(None, ge=1, description="70, or 120 with a pretrained backbone.")
    later_lr: float | None = Field(None, gt=0, description="0.1, or 0.01 with a pretrained backbone.")
    anchor_weight: float = Field(350, ge=0, description="Of the loss that holds the old nodes in place.")


def neural_gas(features: Tensor, count: int) -> Tensor:
    """Centres [count, width]. Every feature pulls every node, the less the lower that node ranks for it."""
    centres = features[torch.randperm(len(features))[:count]]
    for reach in torch.logspace(0, -1, GAS_ROUNDS).tolist():
        pull = (-torch.cdist(features, centres).argsort().argsort().double() / reach).softmax(0)
        centres = pull.T.to(features) @ features
    return centres


def nodes_of(features: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """For one class: the row nearest each node, and weights [nodes, width] that average 1.

    A dimension weighs more the less it varies around the node. The mean variance steadies few images.
    """
    rows = torch.cdist(neural_gas(features, count), features).argmin(1).unique()
    winners = torch.cdist(features, features[rows]).argmin(1)
    won = (winners == torch.arange(len(rows), device=rows.device)[:, None]).float()
    variances = won @ (features - features[rows][winners]) ** 2 / won.sum(1, keepdim=True).clamp(min=1)
    weights = 1 / (variances + variances.mean(1, keepdim=True) + 1e-8)
    return rows, weights / weights.mean(1, keepdim=True)


def anchor_loss(seen: Tensor, anchors: Tensor, weights: Tensor) -> Tensor:
    return (weights * (seen - anchors) ** 2).mean()


def min_max_loss(features: Tensor, own: Tensor, old_nodes: Tensor, reach: Tensor) -> tuple[Tensor, Tensor]:
    """How far each shot is from its `own` node, and how far within `reach` of that its nearest old one is."""
    neighbours = old_nodes[(features @ old_nodes.T).argmax(1)]
    return ((features - own) ** 2).sum(1).mean() / 2, (reach - (neighbours - own).norm(dim=1)).relu().mean()


class Topic(FromCosine):
    """A neural gas anchors the old features while the last block learns the shots."""

    name = "topic"
    paper = "Tao et al., 2020"
    version = "2"
    caveat = "our reading; the authors withhold its losses' code"
    Options = TopicOptions
    options: TopicOptions
    quick_options: ClassVar = {"pretrain_epochs": 0, "head_steps": 2, "nodes": 2, "later_steps": 2}

    def configure(self) -> None:
        self.uses = Uses(trains_backbone=True, replay=self.options.nodes)

    def learn(self, session: Session) -> None:
        if session.index == 0:
            self.start(session)
            self.state["rows"] = SCALE * self.cosine_rows(session, self.embed(session.images))
        else:
            self.learn_later(session)
        features = normalize(self.embed(session.images))
        for label in session.classes:
            members = (session.labels == label).nonzero()[:, 0]
            rows, weights = nodes_of(features[members], 1 if session.index else self.options.nodes)
            session.keep(members[rows])
            self.append("weights", weights)  # In the order of `session.replay`.

    def predict(self, images: Images) -> Tensor:
        return normalize(self.embed(images)) @ self.state["rows"].T

    def learn_later(self, session: Session) -> None:
        encoder, options, old_rows = self.encoder, self.options, self.state["rows"]
        block = trainable_block(encoder)
        with torch.no_grad():
            passes = [with_maps(encoder, block, pixels) for pixels in session.replay.images.pixels()]
        features, maps = map(torch.cat, zip(*passes, strict=True))
        anchors = normalize(features)
        reach = torch.cdist(anchors, anchors).max()
        # New rows must grow from nothing. At full length, with no old image to resist, they win every image.
        new = nn.Linear(encoder.width, len(session.classes), bias=False)
        nn.init.normal_(new.weight, std=1e-3)
        nodes = nn.ParameterList([class_means(normalize(self.embed(session.images)), session.labels)])
        full, rate, pull, push = self.recipe((70, 0.1, 0.3, 1e-4), (120, 0.01, 5e-5, 1e-6))

        def loss(pixels: Tensor, rows: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
            shots, seen, labels = normalize(encoder(pixels)), normalize(block(maps)), session.labels[rows]
            plain = cross_entropy(torch.cat([shots.detach() @ old_rows.T, new(shots)], 1), labels)
            anchor = anchor_loss(seen, anchors, self.state["weights"])
            apart, close = min_max_loss(shots, nodes[0][labels - len(old_rows)], seen, reach)
            return plain + options.anchor_weight * anchor + pull * apart + push * close, {"anchor": anchor}

        steps, count = self.length(options.later_steps, full), len(session.images)
        rate, decay = options.later_lr or rate, drops(0.1, 1 - 10 / full)
        facts = train(
            session,
            "tuning",
            nn.ModuleList([block, new, nodes]),
            augmented(session.images, encoder),
            loss,
            Schedule(1, rate, nesterov=True, decay=decay, steps=steps, frozen_norm=True, precision="float32"),
            sampler=draws((torch.arange(count), min(count, MOST_SHOTS))),
        )
        session.report(tuning=facts)
        self.append("rows", new.weight.detach())
