"""A ViT opened up, so that prompts and prefixes can enter between its steps."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from ..features.backbone import Backbone
from ..support.errors import UserError

Prefix = tuple[Tensor, Tensor]
# By block. A function is given the block's incoming tokens.
Prompts = Mapping[int, Tensor | Callable[[Tensor], Tensor]]
Prefixes = Mapping[int, Prefix | Callable[[Tensor], Prefix]]


class ViT(Backbone):
    """Takes over `session.backbone()` and freezes it. Subclass it, add weights, and override `encode`.

    The plain pass is `finish(run(embed(normalised)))`. A prompt or prefix is [length, dim] if all images
    share it, and [B, length, dim] if each has its own.
    """

    network: Any

    def __init__(self, backbone: Backbone) -> None:
        from timm.models.vision_transformer import Block, VisionTransformer

        network: Any = backbone.network
        if not isinstance(network, VisionTransformer) or any(type(b) is not Block for b in network.blocks):
            raise UserError(
                f"'{backbone.name}' is not a plain ViT. Choose one as --backbone, such as "
                "vit_tiny_patch16_224.augreg_in21k_ft_in1k."
            )
        mean, std = backbone.mean.flatten().tolist(), backbone.std.flatten().tolist()
        super().__init__(backbone.name, network, backbone.size, mean, std, backbone.from_scratch)
        self.dim: int = network.embed_dim
        self.length: int = network.num_prefix_tokens + network.patch_embed.num_patches  # Without prompts.
        # Without these two, timm's own forward pass ends at the embedded tokens.
        self.blocks: Any = network.blocks
        self.norm = network.norm
        network.blocks, network.norm = nn.Sequential(), nn.Identity()
        self.to(backbone.mean.device).requires_grad_(False).eval()

    def encode(self, normalised: Tensor) -> tuple[Tensor, Tensor]:
        return self.finish(self.run(self.embed(normalised)))

    def embed(self, normalised: Tensor) -> Tensor:
        """The tokens [B, length, dim] that enter the first block, the class token first."""
        return self.network.forward_features(normalised)

    def run(
        self,
        tokens: Tensor,
        prompts: Prompts | None = None,
        prefixes: Prefixes | None = None,
        start: int = 0,
        stop: int | None = None,
    ) -> Tensor:
        """Through the blocks from `start` to before `stop`.

        A block's prompt joins its tokens and is dropped after it. Its prefix joins its keys and values.
        """
        prompts, prefixes, every = prompts or {}, prefixes or {}, range(len(self.blocks))
        if absent := {*prompts, *prefixes} - set(every):
            raise UserError(f"'{self.name}' has blocks 0 to {every[-1]}, so none numbered {min(absent)}.")
        for index in every[start:stop]:
            prompt, prefix = prompts.get(index), prefixes.get(index)
            prompt = prompt(tokens) if callable(prompt) else prompt
            prefix = prefix(tokens) if callable(prefix) else prefix
            given = tokens if prompt is None else self.join(tokens, prompt)
            tokens = self.block(index, given, prefix)[:, : tokens.shape[1]]
        return tokens

    def finish(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """The backbone's usual feature, and all tokens, after the final norm. Joined ones are not pooled."""
        tokens = self.norm(tokens)
        return self.network.forward_head(tokens[:, : self.length], pre_logits=True), tokens

    def feature(self, tokens: Tensor, start: int = 0) -> Tensor:
        """As `finish(run(tokens, start=start))[0]`, but the last block works for the class token alone."""
        last = len(self.blocks) - 1
        if start > last or self.network.global_pool != "token" or self.network.attn_pool is not None:
            return self.finish(self.run(tokens, start=start))[0]
        tokens, block = self.run(tokens, start=start, stop=last), self.blocks[last]
        heads = self.attend(last, block.norm1(tokens), first=1)
        return self.finish(_after_attention(block, tokens[:, :1], heads))[0]

    @torch.no_grad()
    def query(self, embedded: Tensor) -> Tensor:
        """The feature without prompts, by which a method chooses each image's own."""
        return self.feature(embedded)

    @staticmethod
    def join(tokens: Tensor, prompt: Tensor) -> Tensor:
        """An input prompt: it goes last, and stays through all blocks."""
        return torch.cat([tokens, prompt.expand(len(tokens), -1, -1).to(tokens.dtype)], 1)

    def block(self, index: int, tokens: Tensor, prefix: Prefix | None = None) -> Tensor:
        block = self.blocks[index]
        if prefix is None:
            return block(tokens)
        return _after_attention(block, tokens, self.attend(index, block.norm1(tokens), prefix))

    def attend(
        self, index: int, normed: Tensor, prefix: Prefix | None = None, first: int | None = None
    ) -> Tensor:
        """Each head's output [B, heads, tokens, head width] before projection, for the `first` tokens."""
        attention = self.blocks[index].attn

        def by_head(tokens: Tensor) -> Tensor:
            return tokens.unflatten(2, (attention.num_heads, -1)).transpose(1, 2)

        queries, keys, values = map(by_head, attention.qkv(normed).chunk(3, 2))
        queries, keys = attention.q_norm(queries[:, :, :first]), attention.k_norm(keys)
        if prefix is not None:
            keys, values = (
                torch.cat([by_head(extra.expand(len(own), -1, -1)).to(own.dtype), own], 2)
                for extra, own in zip(prefix, (keys, values), strict=True)
            )
        dropout = attention.attn_drop.p if attention.training else 0.0
        mixed = scaled_dot_product_attention(queries, keys, values, dropout_p=dropout)
        gate = getattr(attention, "gate", None)
        return mixed if gate is None else mixed * by_head(gate(normed[:, :first]).sigmoid())

    def lower(self, stop: int) -> Backbone:
        """An encoder whose "all" tokens are what enters block `stop`: `run(tokens, start=stop)` goes on."""
        return LowerBlocks(self, stop).to(self.mean.device)


def _after_attention(block: Any, tokens: Tensor, heads: Tensor) -> Tensor:
    attention = block.attn
    attended = attention.proj_drop(attention.proj(attention.norm(heads.transpose(1, 2).flatten(2))))
    tokens = tokens + block.drop_path1(block.ls1(attended))
    return tokens + block.drop_path2(block.ls2(block.mlp(block.norm2(tokens))))


class LowerBlocks(Backbone):
    """It shares the ViT's modules."""

    network: Any

    def __init__(self, vit: ViT, stop: int) -> None:
        mean, std = vit.mean.flatten().tolist(), vit.std.flatten().tolist()
        super().__init__(vit.name, vit.network, vit.size, mean, std, vit.from_scratch)
        self.blocks = vit.blocks[:stop]

    def encode(self, normalised: Tensor) -> tuple[Tensor, Tensor]:
        tokens = self.blocks(self.network.forward_features(normalised))
        return tokens[:, 0], tokens
