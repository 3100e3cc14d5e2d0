"""SMP: merged LoRA in the base session, then a head tuned with a margin on Gaussian draws and the shots."""

from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

from fscil_bench import (
    CosineHead,
    Images,
    Method,
    Schedule,
    Session,
    Uses,
    class_balanced,
    class_means,
    train,
)

from .crops import crop_batch
from .recipe import PUBLISHED
from .smp_lora import LoraOptions, SmpLora, train_and_merge

LATER_EPOCHS, DRAWS = 5, 256
RIDGE = 1e-3
CROPS_A_BATCH = 128


class SmpOptions(LoraOptions):
    later_epochs: int = Field(LATER_EPOCHS, ge=1, description="Of the head, in each later session.")
    later_lr: float = Field(0.001, gt=0, description="Of the head, in each later session.")
    draws: int = Field(DRAWS, ge=2, multiple_of=2, description="Features of each class in a later epoch.")


def covariance_factor(features: Tensor) -> Tensor:
    covariance = features.T.double().cov(correction=int(len(features) > 1))
    return torch.linalg.cholesky(covariance + RIDGE * torch.eye(len(covariance)).to(covariance)).float()


def likeliest(means: Tensor, factors: Tensor, count: int) -> Tensor:
    """[classes, count, width]: of twice as many draws from each Gaussian, the likelier half."""
    noise = torch.randn(len(means), 2 * count, means.shape[1], device=means.device)
    shortest = noise.norm(dim=2, keepdim=True).topk(count, dim=1, largest=False).indices
    return means[:, None] + noise.take_along_dim(shortest, 1) @ factors.mT


class Smp(Method):
    """Two merged LoRA sets, then a cosine head tuned with a margin on replayed Gaussian features."""

    name = "smp"
    paper = SmpLora.paper
    uses = Uses(trains_backbone=True)
    Options = SmpOptions
    options: SmpOptions
    quick_options: ClassVar[dict[str, Any]] = SmpLora.quick_options | {"later_epochs": 1, "draws": 8}

    def configure(self) -> None:
        options = self.options
        is_short_later = options.later_epochs < LATER_EPOCHS or options.draws < DRAWS
        self.short_schedule = options.is_short(PUBLISHED) or is_short_later

    def learn(self, session: Session) -> None:
        state = self.state
        if session.index == 0:
            state["backbone"] = session.backbone()
            state["margin_rows"] = train_and_merge(state["backbone"], session, self.options)
        features = session.images.features(encoder=state["backbone"])
        means = class_means(features, session.labels)
        if session.index == 0:
            by_class = (features[session.labels == label] for label in session.classes)
            state["factors"] = torch.stack([covariance_factor(members) for members in by_class])
            state["head"] = CosineHead(means, margin=self.options.margin)
        else:
            state["head"].grow(means)
            self._tune_head(session)
        self.append("means", means)

    def predict(self, images: Images) -> Tensor:
        return self.state["head"](images.features(encoder=self.state["backbone"]))

    def old_features(self, count: int) -> Tensor:
        """[old classes, count, width]. A later class borrows the covariance of its nearest base class."""
        factors, rows = self.state["factors"], self.state["margin_rows"]
        base, later = self.state["means"].tensor_split([len(factors)])
        donors = (normalize(later) @ normalize(base).T).argmax(1)
        of_base = torch.cat([likeliest(centres, factors, count // 2) for centres in (base, rows)], 1)
        return torch.cat([of_base, likeliest(later, factors[donors], count)])

    def _tune_head(self, session: Session) -> None:
        options, head, backbone = self.options, self.state["head"], self.state["backbone"]
        shots, (classes, width) = torch.cat(list(session.images.pixels())), head.weight.shape
        features = shots.new_empty(classes * options.draws, width)
        targets = torch.arange(classes, device=self.device).repeat_interleave(options.draws)
        draw_shots = class_balanced(session.labels, len(session.classes) * options.draws, 1)

        def draw_features(_: object) -> None:
            rows = draw_shots(torch.default_generator)[0].to(self.device)
            rows = rows[session.labels[rows].argsort(stable=True)]
            new = [
                session.images.encode(crop_batch(shots[some]), backbone) for some in rows.split(CROPS_A_BATCH)
            ]
            features.copy_(torch.cat([self.old_features(options.draws).flatten(0, 1), *new]))

        def loss(batch: Tensor, rows: Tensor) -> Tensor:
            return cross_entropy(head(batch, targets[rows]), targets[rows])

        schedule = Schedule(
            options.later_epochs, options.later_lr, options.draws, options.weight_decay, precision="float32"
        )
        done = train(session, "head", head, features, loss, schedule, before_epoch=draw_features)
        session.trained_images = options.later_epochs * options.draws * len(session.classes)  # Not the draws.
        session.report(**done, forward_passes=session.trained_images, backward_passes=0)
