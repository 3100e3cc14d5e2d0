"""WASP: whitened, adapted, side-by-side prototypes."""

from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from fscil_bench import (
    Augmented,
    CosineHead,
    Images,
    Schedule,
    Session,
    TrainingOptions,
    Uses,
    ViT,
    add_lora,
    class_means,
    merge_lora,
    train,
)

from .whitened_ncm import WhitenedNcm, WhitenedOptions

IMAGES, MOST_EPOCHS = 30_000, 10


class WaspOptions(TrainingOptions, WhitenedOptions):
    rank: int = Field(16, ge=1, description="Of the LoRA on queries, keys and values.")
    margin: float = Field(0.1, ge=0, lt=1, description="Taken from the true class's cosine in training.")
    dropped: float = Field(0.5, ge=0, le=0.9, description="Share of patches left out in training.")
    smallest_crop: float = Field(0.5, gt=0, le=1, description="Share of the area, in training.")
    frozen_weight: float = Field(1, ge=0, description="Of the frozen feature, beside the adapted one.")
    views: int = Field(0, ge=0, description="Stored augmented views of each training image.")


class Wasp(WhitenedNcm):
    """`whitened-ncm` on the frozen feature side by side with a briefly adapted one.

    Adaptation sharpens what tells the base classes apart, and blurs the rest, which new classes may need.
    The frozen feature still holds it, and one whitening of both weighs each direction by its noise.
    """

    name = "wasp"
    version = "3"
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
            self._adapt(session)
        super().learn(session)

    def _adapt(self, session: Session) -> None:
        from timm.layers import PatchDropout
        from torchvision.transforms import Compose, v2

        vit = self.state["encoder"] = ViT(session.backbone())
        add_lora(vit, self.options.rank, "qkv")
        thinned = PatchDropout(self.options.dropped, vit.network.num_prefix_tokens)
        head = CosineHead(class_means(session.images.features(), session.labels), margin=self.options.margin)

        def loss(pixels: Tensor, rows: Tensor) -> Tensor:
            features = vit.feature(thinned(vit.embed((pixels - vit.mean) / vit.std)))
            return cross_entropy(head(features, session.labels[rows]), session.labels[rows])

        budget = min(IMAGES, MOST_EPOCHS * len(session.images))
        schedule = self.options.schedule(
            Schedule(1, 1e-3, 64, 0, adam=True, images=budget, warmup=0.1, clip=1)
        )
        self.short_schedule = (schedule.images or schedule.epochs * len(session.images)) < budget
        # Bicubic, as plain images are: small ones look very different when they are enlarged bilinearly.
        areas, bicubic = (self.options.smallest_crop, 1), v2.InterpolationMode.BICUBIC
        crop = v2.RandomResizedCrop(vit.size, areas, interpolation=bicubic)
        augment = Compose([crop, v2.RandomHorizontalFlip(), v2.PILToTensor()])
        model = nn.ModuleList([vit, head])
        session.report(
            **train(session, "adapting", model, Augmented(session.images, augment), loss, schedule)
        )
        merge_lora(vit)
