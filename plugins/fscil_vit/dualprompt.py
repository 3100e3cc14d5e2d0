"""DualPrompt: a general prefix for all sessions, and an expert prefix for each."""

import torch
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity

from fscil_bench import Backbone, Schedule, Session

from .prompt_pool import PoolMethod, PoolViT, small_start

GENERAL_BLOCKS, EXPERT_BLOCKS, LENGTH = (0, 1), (2, 3, 4), 5


class DualViT(PoolViT):
    """A prefix is [blocks, 2, length, dim]: for each block, one for the keys and one for the values."""

    def __init__(self, backbone: Backbone) -> None:
        super().__init__(backbone)
        self.general = nn.Parameter(small_start(len(GENERAL_BLOCKS), 2, LENGTH, self.dim))
        self.experts = nn.Parameter(small_start(1, len(EXPERT_BLOCKS), 2, LENGTH, self.dim))
        self.keys = nn.Parameter(small_start(1, self.dim))

    def add_expert(self) -> None:
        """It starts as the last one. Earlier experts get no gradient, so they stay as they are."""
        self.experts = nn.Parameter(torch.cat([self.experts, self.experts[-1:]]))
        self.keys = nn.Parameter(torch.cat([self.keys, small_start(1, self.dim).to(self.keys)]))

    def prompted(self, tokens: Tensor, query: Tensor) -> Tensor:
        if self.training:
            expert = self.experts[-1]
        else:
            nearest = cosine_similarity(query[:, None], self.keys, dim=2).argmax(1)
            expert = self.experts[nearest].movedim(0, 2)
        by_block = zip(GENERAL_BLOCKS + EXPERT_BLOCKS, [*self.general, *expert], strict=True)
        prefixes = {block: (keys, values) for block, (keys, values) in by_block}
        return self.feature(self.run(tokens, prefixes=prefixes, stop=len(prefixes)), start=len(prefixes))

    def key_loss(self, query: Tensor) -> Tensor:
        return -cosine_similarity(query, self.keys[-1:]).mean()


class DualPrompt(PoolMethod):
    """Attention prefixes for a frozen ViT: one shared, and one a session, which each image chooses by key."""

    name = "dualprompt"
    paper = "Wang et al., DualPrompt, ECCV 2022"
    published = Schedule(5, 0.03 * 24 / 256, 24, weight_decay=0, decay="constant", adam=True, clip=1)

    def opened(self, session: Session) -> PoolViT:
        if session.index == 0:
            return DualViT(session.backbone())
        self.state["vit"].add_expert()
        return self.state["vit"]
