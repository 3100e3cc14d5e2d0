"""A ViT that makes each image's prompts from a query, the frozen ViT's feature of that image."""

from torch import Tensor

from fscil_bench import ViT


class QueriedViT(ViT):
    def prompted(self, tokens: Tensor, query: Tensor) -> Tensor:
        """Features [B, dim], from embedded tokens and their queries [B, dim]."""
        raise NotImplementedError

    def embedded(self, pixels: Tensor) -> Tensor:
        return self.embed((pixels - self.mean) / self.std)

    def encode(self, normalised: Tensor) -> tuple[Tensor, Tensor]:
        tokens = self.embed(normalised)
        features = self.prompted(tokens, self.query(tokens))
        return features, features[:, None]

    def outputs_given(self, pixels: Tensor, query: Tensor) -> tuple[Tensor, Tensor]:
        features = self.prompted(self.embedded(pixels), query)
        return features, features[:, None]
