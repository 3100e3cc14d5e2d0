"""What a method is handed in one session."""

import copy
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import torch
from pydantic_core import PydanticSerializationError, to_jsonable_python
from torch import Tensor

from .errors import UserError
from .features.backbone import Backbone
from .features.images import Images
from .terminal import track

T = TypeVar("T")


class Replay(NamedTuple):
    images: Images
    labels: Tensor


class Unlabeled(NamedTuple):
    images: Images
    classes: int  # How many classes are still to come.
    true_labels: Tensor | None  # From 0; only for a method that declares `true_labels`.


@dataclass
class Session:
    index: int
    classes: list[int]  # The new labels. Labels count from 0 in order of arrival.
    images: Images
    labels: Tensor
    replay: Replay  # Empty unless declared.
    unlabeled: Unlabeled | None  # In the base session, if declared.
    generator: torch.Generator  # On the CPU.
    _backbone: Backbone | None = field(repr=False)
    _checkpoints: Path = field(repr=False)
    reports: dict[str, Any] = field(default_factory=dict)

    def backbone(self) -> Backbone:
        """A private copy to train. Put it in `state` to keep it."""
        if self._backbone is None:
            raise UserError("To train the backbone, declare `uses = Uses(trains_backbone=True)`.")
        return copy.deepcopy(self._backbone)

    def checkpoint(self, stage: str) -> Path:
        """A file that the same command finds again after a kill. It goes when the run ends."""
        return self._checkpoints / f"{self.index}-{stage}"

    def track(self, items: Iterable[T], description: str) -> Iterator[T]:
        """Iterate with a progress bar."""
        return track(items, description)

    def report(self, **values: object) -> None:
        """Record numbers in the result. `clusters`, one id an unlabeled image, gets scored."""
        try:
            self.reports |= to_jsonable_python(values, fallback=lambda array: array.tolist())
        except (AttributeError, PydanticSerializationError):
            raise UserError(f"Report only tensors and JSON; {list(values)} holds neither.") from None
