"""Images as a method sees them: lazy, with no labels or paths."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from PIL import Image
from torch import Tensor

from ..data.picture import Picture
from ..features.backbone import Backbone
from ..features.encoding import rendered
from ..features.store import Encoder, Tokens
from ..support.errors import UserError


@dataclass
class Loan:
    """Shared by all the images of one call to `learn` or `predict`, and ended when it returns."""

    ended: bool = False
    last_features: Tensor | None = None  # For the plot of `report`.


def positions(index: Tensor | Sequence[int], count: int) -> list[int]:
    """From a mask over `count` rows, or from positions, which may count from the end."""
    rows = torch.as_tensor(index).reshape(-1).cpu()
    if rows.dtype == torch.bool:
        return torch.arange(count)[rows].tolist()
    return [range(count)[row] for row in rows.tolist()]


class Images:
    """Index with a slice, a mask or positions to get fewer; add two to get both."""

    def __init__(self, pictures: Sequence[Picture], encoder: Encoder, loan: Loan) -> None:
        self._pictures, self._encoder, self._loan = list(pictures), encoder, loan

    def __len__(self) -> int:
        return len(self._pictures)

    def __getitem__(self, index: slice | Tensor | Sequence[int]) -> "Images":
        pictures = self._lent()
        if isinstance(index, slice):
            return Images(pictures[index], self._encoder, self._loan)
        return Images([pictures[row] for row in positions(index, len(self))], self._encoder, self._loan)

    def __add__(self, other: "Images") -> "Images":
        return Images(self._lent() + other._lent(), self._encoder, self._loan)

    def features(self, tokens: Tokens = "cls", view: int = 0, encoder: Backbone | None = None) -> Tensor:
        """[images, width] from the store, or [images, tokens, width] for `tokens="all"`.

        View 0 is the plain image and each later view one fixed augmentation of it. `encoder` is a
        backbone that the method has trained; it is left in evaluation mode.
        """
        source = self._encoder if encoder is None else self._encoder.with_backbone(encoder)
        self._loan.last_features = source.features(self._lent(), tokens, view)
        return self._loan.last_features

    def encode(self, pixels: Tensor, encoder: Backbone | None = None) -> Tensor:
        """As `features`, for pixels from 0 to 1 that the method has made. Nothing is stored."""
        self._lent()
        return (self._encoder if encoder is None else self._encoder.with_backbone(encoder)).of_pixels(pixels)

    def pixels(self, batch_size: int = 64, view: int = 0) -> Iterator[Tensor]:
        """Batches [B, 3, size, size] from 0 to 1, in order, ready for the backbone."""
        pictures, backbone = self._lent(), self._encoder.backbone
        batches = (pictures[start : start + batch_size] for start in range(0, len(self), batch_size))
        for _, pixels in rendered(batches, backbone.size, self._encoder.framing, view):
            self._lent()
            yield pixels.to(backbone.mean.device) / 255

    def decode(self, position: int) -> Image.Image:
        """One whole RGB image, for the method's own augmentation."""
        return self._lent()[position].decode()

    def _lent(self) -> list[Picture]:
        if self._loan.ended:
            raise UserError(
                "These images expired when their session ended. To see old images again, "
                "declare `uses = Uses(replay=N)` and read `session.replay`."
            )
        return self._pictures
