"""Learning with an explicit memory of prototypes: what LGP-CAG2G and its V2V baseline share."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator
from math import ceil
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn

from fscil_bench import Images, Method, Session, Uses, class_means

from .interactor import Interactor
from .options import BASE_STEPS, LATER_EPOCHS, PAPERS_EPOCHS, MemoryOptions


class Features:
    """Rows of a session's features. All tokens stream from the store; the rest stay on the device."""

    def __init__(self, images: Images, tokens: Literal["cls", "mean", "all"], views: int) -> None:
        self.images = images
        self.held = None if tokens == "all" else [images.features(tokens, v) for v in range(views + 1)]

    def __call__(self, rows: Tensor, view: int = 0) -> Tensor:
        return self.images[rows].features("all", view) if self.held is None else self.held[view][rows]

    def first(self, count: int) -> Iterator[Tensor]:
        """The first `count` plain images, a batch at a time."""
        return map(self, torch.arange(count).split(128))


class ExplicitMemory(Method):
    """State: the interactor, and the frozen prototypes [classes, nodes, width]."""

    options: MemoryOptions
    init_scale = 1
    quick_options: ClassVar[dict[str, Any]] = {"epochs": 3, "later_epochs": 3, "feature_size": 128}

    @abstractmethod
    def new_interactor(self, width: int) -> Interactor: ...

    @abstractmethod
    def dissimilarity(self, outputs: Tensor, prototypes: Tensor) -> Tensor: ...

    @abstractmethod
    def losses(
        self, plain: Tensor, augmented: Tensor | None, prototypes: Tensor, targets: Tensor
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """The total, and the figures to report. `targets` index `prototypes`, the batch's own."""

    def configure(self) -> None:
        self.uses = Uses(replay=self.options.replay, tokens=self.options.tokens)

    @property
    def interactor(self) -> Interactor:
        return self.module("interactor", lambda: self.new_interactor(self.state["width"]))

    def learn(self, session: Session) -> None:
        features = Features(session.images + session.replay.images, self.options.tokens, self.uses.views)
        with torch.no_grad():
            if session.index == 0:
                self._initialise(features, session.labels)
            outputs = torch.cat([self.interactor(batch) for batch in features.first(len(session.labels))])
        new = nn.Parameter(class_means(outputs, session.labels))
        self._train(session, features, new)
        self.append("prototypes", new.detach())

    def predict(self, images: Images) -> Tensor:
        outputs = [
            self.interactor(batch) for batch in Features(images, self.options.tokens, 0).first(len(images))
        ]
        return -self.dissimilarity(torch.cat(outputs), self.state["prototypes"])  # Eqs. 1 and 21

    def _initialise(self, features: Features, labels: Tensor) -> None:
        pooled = torch.cat([b.mean(1) if b.ndim == 3 else b for b in features.first(len(labels))])
        self.state["width"] = pooled.shape[1]
        if self.options.init != "default":
            self.interactor.start_orthogonal()
        if self.options.init == "whitened":
            self.interactor.start_whitened(pooled, labels)
        self.interactor.output.weight.mul_(self.options.init_scale or self.init_scale)

    def _train(self, session: Session, features: Features, new: nn.Parameter) -> None:
        """Train the interactor, and for the first I steps the new prototypes. Report the last epoch."""
        options, views = self.options, self.uses.views
        epochs, lr = (
            (options.later_epochs, options.later_lr) if session.index else (options.epochs, options.lr)
        )
        labels = torch.cat([session.labels, session.replay.labels])
        old = self.state.get("prototypes", new.detach()[:0])
        optimizer = torch.optim.Adam([*self.interactor.parameters(), new], lr, fused=True)
        per_epoch = ceil(len(labels) / options.batch_size)
        steps = options.steps if epochs is None else epochs * per_epoch
        if session.index == 0:
            is_short = steps < BASE_STEPS and (epochs or 0) < PAPERS_EPOCHS
            self.short_schedule = is_short or options.later_epochs < LATER_EPOCHS
        history: dict[str, list[Tensor]] = defaultdict(list)
        for step in session.track(range(steps), "Training"):
            epoch, place = divmod(step, per_epoch)
            if place == 0:
                order = torch.randperm(len(labels), generator=session.generator).to(self.device)
                batches = order.tensor_split(per_epoch)  # Even ones: a tiny batch has few negatives.
            rows = batches[place]
            new.requires_grad_(step < options.prototype_iterations)
            classes, targets = labels[rows].unique(return_inverse=True)
            augmented = features(rows, 1 + epoch % views) if views else None
            loss, terms = self.losses(features(rows), augmented, torch.cat([old, new])[classes], targets)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            for name, value in terms.items():
                history[name].append(value.detach())
        means = {name: torch.stack(values[-per_epoch:]).mean() for name, values in history.items()}
        session.report(steps=steps, **means)
