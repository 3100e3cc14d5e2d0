"""WASP: whitened, adapted, shifted prototypes."""

from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from fscil_bench import (
    Augmented,
    Backbone,
    CosineHead,
    Images,
    Schedule,
    Session,
    TrainingOptions,
    Uses,
    ViT,
    add_lora,
    class_balanced,
    class_means,
    merge_lora,
    train,
)

from .whitened_ncm import WhitenedNcm, WhitenedOptions

IMAGES, MOST_EPOCHS = 30_000, 3
START_IMAGES = 16  # Of each class, for the head's first rows.


class WaspOptions(TrainingOptions, WhitenedOptions):
    rank: int = Field(16, ge=1, description="Of the LoRA on queries, keys and values.")
    margin: float = Field(0, ge=0, lt=1, description="Taken from the true class's cosine in training.")
    dropped: float = Field(0.5, ge=0, le=0.9, description="Share of patches left out in training.")
    frozen_weight: float = Field(0, ge=0, description="Of the frozen feature, set beside the adapted one.")
    views: int = Field(0, ge=0, description="Stored augmented views of each training image.")


class Wasp(WhitenedNcm):
    """`whitened-ncm` on a ViT that LoRA has briefly adapted to the base classes."""

    name = "wasp"
    version = "4"
    Options = WaspOptions
    options: WaspOptions
    quick_options: ClassVar[dict[str, Any]] = {"image_budget": 64, "rank": 2}
    add, forget = WhitenedNcm.add, WhitenedNcm.forget

    def configure(self) -> None:
        self.uses = Uses(trains_backbone=True, views=self.options.views)

    def embed(self, images: Images, view: int = 0) -> Tensor:
        adapted = normalize(images.features(view=view, encoder=self.state["encoder"]))
        if not self.options.frozen_weight:
            return adapted
        return normalize(torch.cat([adapted, self.options.frozen_weight * super().embed(images, view)], 1))

    def learn(self, session: Session) -> None:
        if session.index == 0:
            self.state["encoder"] = self._adapted(session)
        super().learn(session)

    def _adapted(self, session: Session) -> Backbone:
        from timm.layers import PatchDropout

        vit, labels, options = ViT(session.backbone()), session.labels, self.options
        add_lora(vit, options.rank, "qkv")
        thinned = PatchDropout(options.dropped, vit.network.num_prefix_tokens)
        [some] = class_balanced(labels, START_IMAGES * len(session.classes), 1)(session.generator)
        head = CosineHead(class_means(session.images[some].features(), labels[some]), margin=options.margin)

        def loss(pixels: Tensor, rows: Tensor) -> Tensor:
            features = vit.feature(thinned(vit.embed((pixels - vit.mean) / vit.std)))
            return cross_entropy(head(features, labels[rows]), labels[rows])

        budget = min(IMAGES, MOST_EPOCHS * len(labels))
        schedule = options.schedule(Schedule(1, 1e-3, 64, 0, adam=True, images=budget, warmup=0.1, clip=1))
        self.short_schedule = (schedule.images or schedule.epochs * len(labels)) < budget
        inputs = cropped(session.images, vit.size)
        session.report(**train(session, "adapting", nn.ModuleList([vit, head]), inputs, loss, schedule))
        merge_lora(vit)
        plain: Any = session.backbone()  # The same weights encode faster in timm's own structure.
        plain.network.blocks.load_state_dict(vit.blocks.state_dict())
        return plain


def cropped(images: Images, size: int) -> Augmented:
    """Bicubic, as plain images are: small ones look very different when they are enlarged bilinearly."""
    from torchvision.transforms import Compose, v2

    crop = v2.RandomResizedCrop(size, (0.5, 1), interpolation=v2.InterpolationMode.BICUBIC)
    return Augmented(images, Compose([crop, v2.RandomHorizontalFlip(), v2.PILToTensor()]))
