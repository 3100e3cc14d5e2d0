"""What a plugin implements: a method, or an adaptation of the backbone."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

import torch
from pydantic import ConfigDict
from pydantic.dataclasses import dataclass
from torch import Tensor, nn

from . import options as typed
from .features.backbone import Backbone
from .features.images import Images
from .features.store import Tokens
from .session import Session
from .state import SavedModule

DEFAULT_BACKBONE = "vit_base_patch16_224.augreg_in21k_ft_in1k"
M = TypeVar("M", bound=nn.Module)


@dataclass(frozen=True, config=ConfigDict(extra="forbid"))
class Uses:
    """What a method needs beyond the session's own images. It goes in the result."""

    replay: int = 0  # Images of each earlier class.
    kept_features: int = 0  # Features of single images that the method itself keeps, a class.
    unlabeled: int = 0  # Images of each future class, in the base session.
    true_labels: bool = False  # Of the unlabeled images. Never ranked.
    all_data: bool = False  # Every training image of a new class, not the shots. Never ranked.
    trains_backbone: bool = False
    # The stored features to encode before the first session. Any others are encoded when read.
    tokens: Tokens = "cls"
    views: int = 0


class Method(ABC):
    """Implement `learn` and `predict`, and keep all that is learnt in `self.state`.

    State holds tensors, JSON values, backbones, and modules made by `self.module`.
    """

    name: ClassVar[str]
    version: ClassVar[str] = "1"  # Raise it when the method's output changes.
    Options: ClassVar[type[typed.Options]] = typed.Options
    quick_options: ClassVar[dict[str, Any]] = {}  # A schedule of seconds, for `fscil-bench check`.
    recommended: ClassVar[bool] = False  # The default of `fscil-bench teach`. Not inherited.
    uses = Uses()  # This and the next two may be set in `configure`.
    backbone = DEFAULT_BACKBONE
    short_schedule = False  # Marks the result, so that it is not ranked with full schedules.

    def __init__(self, options: typed.Options | None = None) -> None:
        self.options: Any = options or self.Options()
        self.state: dict[str, Any] = {}
        self.device = torch.device("cpu")
        self.configure()

    def configure(self) -> None:  # noqa: B027
        """Set what depends on `self.options`, or refuse them, before any work starts."""

    @abstractmethod
    def learn(self, session: Session) -> None: ...

    @abstractmethod
    def predict(self, images: Images) -> Tensor:
        """Scores [images, classes seen so far]; the highest wins."""

    def append(self, key: str, rows: Tensor) -> None:
        """Add rows, such as the new classes' means, to the tensor `self.state[key]`."""
        self.state[key] = torch.cat([self.state.get(key, rows[:0]), rows])

    def module(self, key: str, build: Callable[[], M]) -> M:
        """`self.state[key]`: built on first use, and built again around its weights after a load."""
        held = self.state.get(key)
        if held is None:
            self.state[key] = build().to(self.device)
        elif isinstance(held, SavedModule):
            with torch.random.fork_rng(devices=[]):  # An unbroken run draws nothing here.
                module = build()
            module.load_state_dict(held)
            self.state[key] = module.to(self.device).eval()
        return self.state[key]


class Adaptation(ABC):
    """Trains the backbone on the base session, before any method. Its flags start `--adapt-`."""

    name: ClassVar[str]
    version: ClassVar[str] = "1"
    Options: ClassVar[type[typed.Options]] = typed.Options

    def __init__(self, options: typed.Options | None = None) -> None:
        self.options: Any = options or self.Options()

    @property
    def short_schedule(self) -> bool:
        return False

    @abstractmethod
    def attach(self, backbone: Backbone) -> None:
        """Add any new modules, in place. Stored weights are loaded after this."""

    @abstractmethod
    def train(self, backbone: Backbone, session: Session) -> None: ...
