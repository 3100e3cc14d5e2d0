"""Learning with an explicit memory of prototypes: what LGP-CAG2G and its V2V baseline share."""

from abc import abstractmethod
from collections.abc import Iterator
from math import ceil
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn

from fscil_bench import Images, Method, Moment, Schedule, Session, Uses, class_means, train

from .interactor import Interactor
from .options import PAPERS_EPOCHS, MemoryOptions

Losses = tuple[Tensor, dict[str, Tensor]]


class Features:
    """Rows of a session's features. All tokens stream from the store; the rest stay on the device."""

    def __init__(self, images: Images, tokens: Literal["cls", "mean", "all"]) -> None:
        self.images, self.tokens = images, tokens
        self.held: dict[int, Tensor] = {}

    def __call__(self, rows: Tensor, view: int = 0) -> Tensor:
        if self.tokens == "all":
            return self.images[rows].features("all", view)
        if view not in self.held:
            self.held[view] = self.images.features(self.tokens, view)
        return self.held[view][rows.to(self.held[view].device, non_blocking=True)]

    def first(self, count: int) -> Iterator[Tensor]:
        """The first `count` plain images, a batch at a time."""
        return map(self, torch.arange(count).split(128))


class ExplicitMemory(Method):
    """State: the interactor, and the frozen prototypes [classes, nodes, width].

    The base session reads no option of later sessions, so that runs which differ only in those share it.
    """

    options: MemoryOptions
    init_scale = 1
    quick_options: ClassVar[dict[str, Any]] = {"epochs": 3, "later_epochs": 3, "feature_size": 128}

    @abstractmethod
    def new_interactor(self, width: int) -> Interactor: ...

    @abstractmethod
    def dissimilarity(self, outputs: Tensor, prototypes: Tensor) -> Tensor: ...

    @abstractmethod
    def losses(self, plain: Tensor, augmented: Tensor | None, prototypes: Tensor, targets: Tensor) -> Losses:
        """The total, and the figures to report. `targets` index `prototypes`, the batch's own."""

    def views(self, session: Session) -> int:
        """The augmented views of each image that this session's epochs take in turn."""
        return 0

    def configure(self) -> None:
        self.uses = Uses(replay=self.options.replay, tokens=self.options.tokens)

    @property
    def interactor(self) -> Interactor:
        return self.module("interactor", lambda: self.new_interactor(self.state["width"]))

    def learn(self, session: Session) -> None:
        options = self.options
        features = Features(session.images + session.replay.images, options.tokens)
        if session.index == 0:
            pooled = torch.cat([b.mean(1) if b.ndim == 3 else b for b in features.first(len(session.labels))])
            self.initialise(pooled, session.labels)
        new = nn.Parameter(self._class_means(features, session.labels))
        self._train(session, features, new)
        # Training moves the features faster than their prototypes can follow.
        resets = options.reset_new if session.index else options.reset_base
        self.append("prototypes", self._class_means(features, session.labels) if resets else new.detach())

    def predict(self, images: Images) -> Tensor:
        outputs = map(self.interactor, Features(images, self.options.tokens).first(len(images)))
        return -self.dissimilarity(torch.cat(list(outputs)), self.state["prototypes"])  # Eqs. 1 and 21

    @torch.no_grad()
    def initialise(self, features: Tensor, labels: Tensor) -> None:
        self.state["width"] = features.shape[1]
        if self.options.init != "default":
            self.interactor.start_orthogonal()
        if self.options.init == "whitened":
            self.interactor.start_whitened(features, labels)
        self.interactor.output.weight.mul_(self.options.init_scale or self.init_scale)
        self.interactor.start_at_usual_spread(features[:: 1 + len(features) // 2048])

    @torch.no_grad()
    def _class_means(self, features: Features, labels: Tensor) -> Tensor:
        return class_means(torch.cat(list(map(self.interactor, features.first(len(labels))))), labels)

    def _train(self, session: Session, features: Features, new: nn.Parameter) -> None:
        """Train the interactor, and for the first I steps the new prototypes."""
        labels, views = torch.cat([session.labels, session.replay.labels]).cpu(), self.views(session)
        old, schedule = self.state.get("prototypes", new.detach()[:0]), self._schedule(session)
        # Even batches, as a tiny one has few negatives. They are places in each epoch's order, which is
        # drawn from the session's own generator so that recorded results can be repeated.
        batches = torch.arange(len(labels)).tensor_split(ceil(len(labels) / schedule.batch_size))
        epochs = ceil(schedule.total_steps(len(batches), len(labels)) / len(batches))
        orders = [torch.randperm(len(labels), generator=session.generator) for _ in range(epochs)]

        def loss(places: Tensor, _: Tensor, moment: Moment) -> Losses:
            rows = orders[moment.epoch][places]
            found = labels[rows].unique(return_inverse=True)
            classes, targets = (t.to(self.device, non_blocking=True) for t in found)
            augmented = features(rows, 1 + moment.epoch % views) if views else None
            return self.losses(features(rows), augmented, torch.cat([old, new])[classes], targets)

        groups: list[dict[str, Any]] = [
            {"params": self.interactor.parameters()},
            {"params": [new], "until_step": self.options.prototype_iterations},
        ]
        model = nn.ModuleList([self.interactor, nn.ParameterList([new])])
        optimizer = torch.optim.Adam(groups, schedule.lr, fused=True)
        report = train(
            session,
            "training",
            model,
            len(labels),
            loss,
            schedule,
            sampler=lambda _: batches,
            optimizer=optimizer,
        )
        session.report(**{name: value for name, value in report.items() if name != "loss"})
        self.short_schedule |= self._is_short(session, report["steps"])

    def _schedule(self, session: Session) -> Schedule:
        options = self.options
        epochs, lr = (
            (options.later_epochs, options.later_lr) if session.index else (options.epochs, options.lr)
        )
        steps = options.steps if epochs is None else None
        # Distances come from differences of products, which bfloat16 would round away.
        return Schedule(
            epochs or 0, lr, options.batch_size, decay="constant", steps=steps, precision="float32"
        )

    def _is_short(self, session: Session, steps: float) -> bool:
        """Shorter than both our default and the paper's."""
        defaults = self.Options.defaults()
        if session.index:
            return self.options.later_epochs < defaults["later_epochs"]
        return steps < defaults["steps"] and (self.options.epochs or 0) < PAPERS_EPOCHS
