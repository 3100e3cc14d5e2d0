"""Learning with an explicit memory of prototypes: what LGP-CAG2G and its V2V baseline share."""

from abc import abstractmethod
from collections import defaultdict
from typing import Any, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from fscil_bench import Images, Method, Options, Session, Uses


class MemoryOptions(Options):
    feature_size: int = Field(1024, ge=4, le=16384, description="Size of the interactive feature.")
    tokens: Literal["cls", "mean", "all"] = Field("cls", description="'all' is the paper's literal form.")
    replay: int = Field(1, ge=0, description="Replayed images a class.")
    prototype_iterations: int = Field(200, ge=0, description="I: steps that new prototypes train for.")
    epochs: int = Field(100, ge=0, description="Of the base session.")
    later_epochs: int = Field(100, ge=0, description="Of each later session.")
    lr: float = Field(1e-4, gt=0, description="Adam's rate in the base session.")
    later_lr: float = Field(1e-4, gt=0, description="Adam's rate in later sessions.")
    batch_size: int = Field(128, ge=2)


class Features:
    """Rows of a session's features. All tokens stream from the store; the rest stay on the device."""

    def __init__(self, images: Images, tokens: Literal["cls", "mean", "all"], views: int) -> None:
        self.images = images
        self.held = None if tokens == "all" else [images.features(tokens, v) for v in range(views + 1)]

    def __call__(self, rows: Tensor, view: int = 0) -> Tensor:
        return self.images[rows].features("all", view) if self.held is None else self.held[view][rows]


class ExplicitMemory(Method):
    """State: the interactor, and the frozen prototypes [classes, nodes, width]."""

    options: MemoryOptions
    quick_options: ClassVar[dict[str, Any]] = {"epochs": 3, "later_epochs": 3, "feature_size": 128}

    @abstractmethod
    def new_interactor(self, width: int) -> nn.Module: ...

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
    def interactor(self) -> nn.Module:
        return self.module("interactor", lambda: self.new_interactor(self.state["width"]))

    def learn(self, session: Session) -> None:
        options, later, views = self.options, session.index > 0, self.uses.views
        labels = torch.cat([session.labels, session.replay.labels])
        features = Features(session.images + session.replay.images, options.tokens, views)
        self.state["width"] = features(labels.new_zeros(1)).shape[-1]
        new = nn.Parameter(self._class_means(features, session))
        old = self.state.get("prototypes", new.detach()[:0])
        optimizer = torch.optim.Adam(
            [*self.interactor.parameters(), new], options.later_lr if later else options.lr
        )
        step, history = 0, defaultdict(list)
        for epoch in session.track(range(options.later_epochs if later else options.epochs), "Epochs"):
            history.clear()
            order = torch.randperm(len(labels), generator=session.generator).to(self.device)
            for rows in order.split(options.batch_size):
                new.requires_grad_(step < options.prototype_iterations)
                classes, targets = labels[rows].unique(return_inverse=True)
                augmented = features(rows, 1 + epoch % views) if views else None
                loss, terms = self.losses(features(rows), augmented, torch.cat([old, new])[classes], targets)
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                step += 1
                for name, value in terms.items():
                    history[name].append(value.detach())
        self.state["prototypes"] = torch.cat([old, new.detach()])
        session.report(**{name: torch.stack(values).mean() for name, values in history.items()})

    def predict(self, images: Images) -> Tensor:
        outputs = self.interactor(images.features(self.options.tokens))
        return -self.dissimilarity(outputs, self.state["prototypes"])  # Eqs. 1 and 21

    @torch.no_grad()
    def _class_means(self, features: Features, session: Session) -> Tensor:
        def mean(rows: Tensor) -> Tensor:
            sums = [self.interactor(features(part)).sum(0) for part in rows.split(self.options.batch_size)]
            return torch.stack(sums).sum(0) / len(rows)

        return torch.stack([mean((session.labels == c).nonzero().flatten()) for c in session.classes])
