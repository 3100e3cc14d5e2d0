"""ASP: learned prompts and image-specific ones in every block, trained in the base session alone."""

import math
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity, cross_entropy, normalize, softplus

from fscil_bench import Backbone, Images, Method, Moment, Session, Uses, class_balanced, class_means, train

from .crops import cropped
from .queried import QueriedViT
from .recipe import PUBLISHED, SgdOptions, random_head

LENGTH, HIDDEN = 3, 256
AVERAGE_SHARE = 0.8


class AspOptions(SgdOptions):
    anchor_weight: float = Field(0.1, ge=0, description="Of the pull towards each class's anchor image.")
    kl_weight: float = Field(0.001, ge=0, description="Of the prompts' divergence from a unit Gaussian.")
    start_scale: float = Field(1, gt=0, description="Of the head's logits. It is learnt, but slowly.")
    start_spread: float = Field(0, ge=0, description="The deviation of the learned tokens' random start.")
    ema: float = Field(0.99, ge=0, le=1, description="The share of the average prompt that a session keeps.")


def divergence(mean: Tensor, deviation: Tensor) -> Tensor:
    """KL from N(0, I), summed over the last axis and averaged over the others."""
    return (mean.square() + deviation.square() - 2 * deviation.log() - 1).sum(-1).mean() / 2


def most_typical(features: Tensor, labels: Tensor) -> Tensor:
    """For each class, the row nearest its mean by cosine. Labels count from 0."""
    cosines = normalize(class_means(features, labels)) @ normalize(features).T
    classes = torch.arange(len(cosines), device=labels.device)
    return cosines.masked_fill(labels != classes[:, None], -2).argmax(1)


class AspViT(QueriedViT):
    """An image's specific prompts are [blocks, LENGTH * dim]."""

    average: Tensor

    def __init__(self, backbone: Backbone) -> None:
        super().__init__(backbone)
        self.shared = nn.Parameter(torch.zeros(len(self.blocks), LENGTH, self.dim))
        self.to_mean, self.to_deviation = (
            nn.Sequential(nn.Linear(2 * self.dim, HIDDEN), nn.Linear(HIDDEN, LENGTH * self.dim))
            for _ in range(2)
        )
        self.register_buffer("average", torch.zeros(len(self.blocks), LENGTH * self.dim))

    def specific(self, query: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the deviation of each image's prompts."""
        given = torch.cat(torch.broadcast_tensors(self.shared[:, 0].detach(), query[:, None]), 2)
        return self.to_mean(given).float(), softplus(self.to_deviation(given).float() - 5)

    @torch.no_grad()
    def mean_prompt(self, mean_query: Tensor) -> Tensor:
        """The map is affine, so the mean of some images' prompts is the prompt of their mean query."""
        return self.specific(mean_query)[0][0]

    def with_prompts(self, tokens: Tensor, specific: Tensor) -> Tensor:
        mixed = specific.lerp(self.average, AVERAGE_SHARE).unflatten(2, (LENGTH, self.dim))
        prompts = torch.cat([self.shared.expand_as(mixed), mixed], 2)
        return self.finish(self.run(tokens, dict(enumerate(prompts.unbind(1)))))[0]

    def prompted(self, tokens: Tensor, query: Tensor) -> Tensor:
        return self.with_prompts(tokens, self.specific(query)[0])


class AspTraining(nn.Module):
    """The ViT with what only training needs: a head, and each class's anchor image, embedded."""

    anchor_tokens: Tensor
    anchor_queries: Tensor
    searched: Tensor

    def __init__(self, vit: AspViT, classes: int, options: AspOptions) -> None:
        super().__init__()
        self.vit, self.anchor_weight, self.kl_weight = vit, options.anchor_weight, options.kl_weight
        self.head = random_head(classes, vit.dim, scale=options.start_scale, learn_scale=True)
        if options.start_spread:  # From zero, a layer norm gives the first step's direction full strength.
            nn.init.normal_(vit.shared, std=options.start_spread)
        self.register_buffer("anchor_tokens", torch.zeros(classes, vit.length, vit.dim))
        self.register_buffer("anchor_queries", torch.zeros(classes, vit.dim))
        self.register_buffer("searched", torch.tensor(0))

    def loss(self, pixels: Tensor, targets: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        vit, tokens = self.vit, self.vit.embedded(pixels)
        mean, deviation = vit.specific(torch.cat([vit.query(tokens), self.anchor_queries[targets]]))
        own, of_anchors = (mean + deviation * torch.randn_like(mean)).chunk(2)
        features = vit.with_prompts(tokens, own)
        with torch.no_grad():
            anchors = vit.with_prompts(self.anchor_tokens[targets].to(tokens.dtype), of_anchors)
        entropy = cross_entropy(self.head(features), targets)
        pull, kl = 1 - cosine_similarity(features, anchors).mean(), divergence(mean, deviation)
        total = entropy + self.anchor_weight * pull + self.kl_weight * kl
        return total, {"cross_entropy": entropy, "anchor": pull, "kl": kl}

    def choose_anchors(self, session: Session, count: int) -> None:
        """Among about `count` of the session's images."""
        vit, images, labels = self.vit, session.images, session.labels
        if count < len(images):
            [rows] = class_balanced(labels, max(count, len(session.classes)), 1)(torch.default_generator)
            images, labels = images[rows], labels[rows]
        anchors = images[most_typical(images.features(encoder=vit), labels)]
        self.anchor_tokens = torch.cat([vit.embedded(pixels) for pixels in anchors.pixels()])
        self.anchor_queries = anchors.features()
        self.searched += len(images)
        self.train()


class Asp(Method):
    """Shared and image-specific prompts for a frozen ViT, learnt in the base session, under class means."""

    name = "asp"
    paper = "Liu et al., FSCIL with Attention-Aware Self-Adaptive Prompt, ECCV 2024"
    uses = Uses(trains_backbone=True)
    Options = AspOptions
    options: AspOptions
    quick_options: ClassVar[dict[str, Any]] = {"image_budget": 32, "batch_size": 16}

    def configure(self) -> None:
        self.short_schedule = self.options.is_short(PUBLISHED)

    def learn(self, session: Session) -> None:
        mean_query = session.images.features().mean(0, keepdim=True)
        if session.index == 0:
            vit = self.state["vit"] = self._trained(session, mean_query)
            vit.average = vit.mean_prompt(mean_query)
        else:
            vit = self.state["vit"]
            vit.average = vit.mean_prompt(mean_query).lerp(vit.average, self.options.ema)
        self.append("means", normalize(class_means(session.images.features(encoder=vit), session.labels)))

    def predict(self, images: Images) -> Tensor:
        return normalize(images.features(encoder=self.state["vit"])) @ self.state["means"].T

    def _trained(self, session: Session, mean_query: Tensor) -> AspViT:
        vit, schedule = AspViT(session.backbone()), self.options.base_schedule()
        model = AspTraining(vit, len(session.classes), self.options)

        def refresh_before(step: int, moment: Moment) -> None:
            """Once an epoch. A short schedule refreshes as often as the full one, from fewer images."""
            period = math.ceil(moment.steps / max(moment.epochs, PUBLISHED.epochs))
            if step % period == 0 and step < moment.steps:
                model.choose_anchors(session, period * schedule.batch_size)
                vit.average = vit.mean_prompt(mean_query)

        done = train(
            session,
            "prompts",
            model,
            cropped(session.images, vit.size),
            lambda pixels, rows: model.loss(pixels, session.labels[rows]),
            schedule,
            before_epoch=lambda moment: None if moment.step else refresh_before(0, moment),
            after_step=lambda moment: refresh_before(moment.step + 1, moment),
        )
        drawn = session.trained_images
        session.report(**done, forward_passes=3 * drawn + int(model.searched), backward_passes=drawn)
        return vit
