"""What L2P, DualPrompt and CODA-Prompt share: every session trains prompts and its own classes' head."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from fscil_bench import Images, Method, Schedule, Session, TrainingOptions, Uses, class_means, train

from .crops import SMALLEST, cropped
from .queried import QueriedViT


class PoolOptions(TrainingOptions):
    head: Literal["linear", "means"] = Field("linear", description="The published head, or class means.")
    later_epochs: int | None = Field(None, ge=1, description="Of each later session, if not the paper's.")
    later_lr: float | None = Field(None, gt=0, description="Of each later session, if not the paper's.")


class PoolViT(QueriedViT):
    def key_loss(self, query: Tensor) -> Tensor:
        return query.new_zeros(())

    def new_head(self, classes: int) -> nn.Linear:
        head = nn.Linear(self.dim, classes)
        for weight in head.parameters():
            nn.init.zeros_(weight)
        return head

    def loss(self, head: nn.Module, pixels: Tensor, targets: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        tokens = self.embedded(pixels)
        query = self.query(tokens)
        entropy, keys = cross_entropy(head(self.prompted(tokens, query)), targets), self.key_loss(query)
        return entropy + keys, {"cross_entropy": entropy, "keys": keys}


def small_start(*shape: int) -> Tensor:
    """As Flax's `uniform`, which starts the prompts and keys of L2P and DualPrompt."""
    return 0.01 * torch.rand(shape)


class PoolMethod(Method):
    uses = Uses(trains_backbone=True)
    Options: ClassVar[type[PoolOptions]] = PoolOptions
    options: PoolOptions
    variants: ClassVar[Mapping[str, Sequence[Any]]] = {"head": ["linear", "means"]}
    quick_options: ClassVar[dict[str, Any]] = {"image_budget": 48, "later_epochs": 1}
    published: ClassVar[Schedule]
    smallest_crop = SMALLEST

    @abstractmethod
    def opened(self, session: Session) -> PoolViT:
        """The ViT, with the weights that this session trains."""

    def configure(self) -> None:
        later = self.options.later_epochs or self.published.epochs
        self.short_schedule = self.options.is_short(self.published) or later < self.published.epochs

    def learn(self, session: Session) -> None:
        vit = self.state["vit"] = self.opened(session)
        # Under the papers' mask on other sessions' logits, only these rows would move.
        head, targets = vit.new_head(len(session.classes)), session.labels - session.classes[0]

        def loss(pixels: Tensor, rows: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
            return vit.loss(head, pixels, targets[rows])

        inputs = cropped(session.images, vit.size, self.smallest_crop)
        done = train(session, "prompts", nn.ModuleList([vit, head]), inputs, loss, self._schedule(session))
        session.report(
            **done, forward_passes=2 * session.trained_images, backward_passes=session.trained_images
        )
        self.append("weights", head.weight.detach())
        self.append("biases", head.bias.detach())
        # For either head, so that both share a base session.
        self.append("means", normalize(class_means(session.images.features(encoder=vit), session.labels)))

    def predict(self, images: Images) -> Tensor:
        features = images.features(encoder=self.state["vit"])
        if self.options.head == "means":
            return normalize(features) @ self.state["means"].T
        return features @ self.state["weights"].T + self.state["biases"]

    def _schedule(self, session: Session) -> Schedule:
        options, paper = self.options, self.published
        if session.index == 0:
            return options.schedule(paper)
        epochs, lr = options.later_epochs or paper.epochs, options.later_lr or paper.lr
        return replace(paper, epochs=epochs, lr=lr, precision=options.train_precision)
