"""What a method is handed in one session."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import torch
from pydantic_core import PydanticSerializationError, to_jsonable_python
from torch import Tensor

from ..features.backbone import Backbone
from ..features.settings import Precision
from ..support.errors import UserError
from ..support.terminal import track
from .images import Images, positions
from .state import private_copy

T = TypeVar("T")


class Replay(NamedTuple):
    images: Images
    labels: Tensor


class Unlabeled(NamedTuple):
    images: Images
    classes: int  # How many classes are still to come.
    true_labels: Tensor | None  # From 0; only for a method that declares `true_labels`.


class Totals(NamedTuple):
    classes: int
    sessions: int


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
    _class_names: list[str] | None = field(default=None, repr=False)
    _totals: Totals | None = field(default=None, repr=False)
    _on_log: Callable[[int, dict[str, float]], None] = field(default=lambda *_: None, repr=False)
    _encode_text: Callable[[Sequence[str]], Tensor] | None = field(default=None, repr=False)
    _clock: Callable[[], float] = field(default=time.perf_counter, repr=False)
    _resumed_seconds: float = field(default=0, repr=False)  # What checkpoints of an earlier run had cost.
    precision: Precision = "float32"  # Of the run: `--precision`.
    reports: dict[str, Any] = field(default_factory=dict)
    kept: list[int] | None = None  # The rows given to `keep`.
    trained_images: int = 0  # `train` adds to it, and so should a loop of the method's own.

    @property
    def class_names(self) -> list[str]:
        """Those of the new classes, as words."""
        return list(declared(self._class_names, "read the class names", "class_names"))

    @property
    def total_classes(self) -> int:
        return declared(self._totals, "know the total of classes", "total_classes").classes

    @property
    def total_sessions(self) -> int:
        """The base session among them."""
        return declared(self._totals, "know the total of sessions", "total_classes").sessions

    def backbone(self) -> Backbone:
        """A private copy to train. Put it in `state` to keep it."""
        return private_copy(declared(self._backbone, "train the backbone", "trains_backbone"))

    def text_features(self, texts: Sequence[str]) -> Tensor:
        """[texts, width], from a backbone that has `encode_text`, as CLIP has."""
        if self._encode_text is None:
            raise UserError("the backbone cannot read text. Drop --backbone, or choose one that can.")
        return self._encode_text(texts)

    def keep(self, rows: Tensor | Sequence[int]) -> None:
        """Choose the images that later sessions replay: positions or a mask, within `Uses.replay`."""
        self.kept = [*(self.kept or []), *positions(rows, len(self.images))]

    def log(self, step: int, **values: float) -> None:
        """Pass losses and the like to the run's trackers, as they come. The result does not keep them."""
        self._on_log(step, values)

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


def declared(value: T | None, purpose: str, need: str) -> T:
    if value is None:
        raise UserError(f"To {purpose}, declare `uses = Uses({need}=True)`.")
    return value
