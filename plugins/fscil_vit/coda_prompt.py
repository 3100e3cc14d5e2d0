"""CODA-Prompt: an image's prefix is a weighted sum of components, and each session adds some."""

import math
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity

from fscil_bench import Backbone, Schedule, Session, UserError, Uses

from .prompt_pool import PoolMethod, PoolOptions, PoolViT

BLOCKS, LENGTH = 5, 8


class CodaOptions(PoolOptions):
    pool_size: int = Field(100, ge=1, description="Components, shared out evenly among the sessions.")
    components: int | None = Field(None, ge=1, description="For each session. It replaces --pool-size.")


def orthonormal_to(earlier: Tensor, count: int) -> Tensor:
    """Random rows [blocks, count, width], orthonormal to each other and to the rows of `earlier`."""
    blocks, known, width = earlier.shape
    if known + count > width:
        raise UserError(
            f"{known + count} components cannot be orthogonal in {width} dimensions. "
            "Lower --pool-size or --components."
        )
    rows = torch.cat([earlier.detach().cpu(), torch.randn(blocks, count, width)], 1)
    return torch.linalg.qr(rows.mT).Q.mT[:, known:].contiguous().to(earlier.device)


class Components(nn.Module):
    """Rows [blocks, components, width], of which only the newest train."""

    frozen: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("frozen", torch.zeros(BLOCKS, 0, width))
        self.newest = nn.Parameter(torch.zeros(BLOCKS, 0, width))

    def forward(self) -> Tensor:
        return torch.cat([self.frozen, self.newest], 1)

    def add(self, count: int) -> None:
        self.frozen = self().detach()
        self.newest = nn.Parameter(orthonormal_to(self.frozen, count))


class CodaViT(PoolViT):
    def __init__(self, backbone: Backbone) -> None:
        super().__init__(backbone)
        self.keys, self.attention = Components(self.dim), Components(self.dim)
        self.prompts = Components(LENGTH * self.dim)

    def prefixes(self, query: Tensor) -> Tensor:
        """[blocks, B, length, dim]. The first half of the length is for keys and the rest for values."""
        weights = cosine_similarity(query[:, None] * self.attention()[:, None], self.keys()[:, None], dim=3)
        return (weights @ self.prompts()).unflatten(2, (LENGTH, self.dim))

    def prompted(self, tokens: Tensor, query: Tensor) -> Tensor:
        halves = zip(*self.prefixes(query).chunk(2, 2), strict=True)
        return self.feature(self.run(tokens, prefixes=dict(enumerate(halves)), stop=BLOCKS), start=BLOCKS)

    def new_head(self, classes: int) -> nn.Linear:
        return nn.Linear(self.dim, classes)


def quarter_cosine(done: float) -> float:
    return math.cos(0.99 * done * math.pi / 2)


class CodaPrompt(PoolMethod):
    """Attention prefixes for a frozen ViT, mixed for each image from components that each session adds."""

    name = "coda-prompt"
    paper = "Smith et al., CODA-Prompt, CVPR 2023"
    Options = CodaOptions
    options: CodaOptions
    quick_options: ClassVar[dict[str, Any]] = PoolMethod.quick_options | {"pool_size": 12}
    published = Schedule(20, 0.001, 128, weight_decay=0, decay=quarter_cosine, adam=True)
    smallest_crop = 0.08

    def configure(self) -> None:
        super().configure()
        self.uses = Uses(trains_backbone=True, total_classes=self.options.components is None)

    def opened(self, session: Session) -> PoolViT:
        vit = self.state["vit"] if session.index else CodaViT(session.backbone())
        count = self.options.components or max(1, self.options.pool_size // session.total_sessions)
        for part in (vit.keys, vit.attention, vit.prompts):
            part.add(count)
        return vit
