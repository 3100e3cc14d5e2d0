"""A method with what the harness keeps for it: the backbone, the class names and the replay."""

import shutil
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..api.images import Images, Loan
from ..api.method import Adaptation, Method
from ..api.session import Replay, Session, Totals
from ..data.dataset import Split
from ..data.names import as_words
from ..data.picture import Picture
from ..discovery.versions import running
from ..features.store import Encoder, check_pictures
from ..results.result import ModelKey
from ..support.errors import UserError
from ..support.terminal import progress
from . import base_session
from .adapting import adapt
from .history import History
from .lending import check_scores, lending, seed_everything
from .occasion import Occasion
from .pool import Pool, scored_clusters
from .replay import replayed
from .roster import Roster

PREDICT_CHUNK = 512
NOTHING = Split([], [])


@dataclass
class Effort:
    trained_images: list[int] = field(default_factory=lambda: [0])  # In each session.
    reused_seconds: float = 0


class Learner:
    def __init__(
        self,
        key: ModelKey,
        method: Method,
        adaptation: Adaptation | None,
        encoder: Encoder,
        occasion: Occasion,
    ) -> None:
        self.key, self.method, self.adaptation = key, method, adaptation
        self.encoder, self.occasion = encoder, occasion
        self.store, backbone = encoder.store, encoder.backbone
        self.device = method.device = backbone.mean.device
        method._source = backbone if method.uses.trains_backbone else None
        self.class_names: list[str] = []
        self.sessions = 0
        self.replay, self.chose_replay = NOTHING, False
        self.roster, self.effort = Roster(), Effort()
        # Those of the backbone's weights that cannot be had again from its name.
        self.own_weights: dict[str, Tensor] = (
            dict(backbone.state_dict()) if backbone.from_scratch or key.weights else {}
        )
        start = key.model_dump(exclude={"method", "method_version", "options"})
        self._history = History().then(start, encoder.weights, encoder.framing)
        self._checkpoints: list[Path] = []

    def prepare(self, sessions: Sequence[Split], unlabeled: Split = NOTHING, test: Split = NOTHING) -> None:
        """Find bad images before the long work, adapt the backbone, and fill the store."""
        uses = self.method.uses
        train = [picture for split in (*sessions, unlabeled) for picture in split.pictures]
        adapts = self.adaptation is not None and self.sessions == 0
        if uses.trains_backbone or adapts or not uses.tokens:
            check_pictures(train + test.pictures)
        if adapts:
            self._adapt(_in_order(sessions[0]))
        if uses.tokens and not uses.trains_backbone:
            self.encoder.prepare([train + test.pictures, *[train] * uses.views], uses.tokens)

    def learn(
        self,
        class_names: Sequence[str],
        train: Split,
        pool: Pool | None = None,
        words: Sequence[str] | None = None,
    ) -> dict[str, Any]:
        """One session. `words` spell out names that are codes. Returns what the method reported."""
        train, method = _in_order(train), self.method
        classes = range(len(self.class_names), len(self.class_names) + len(class_names))
        words = list(words or map(as_words, class_names)) if method.uses.class_names else None
        totals = self._totals(classes) if method.uses.total_classes else None
        self._history = self._history.running(method, self.device).seeing(train).then(words, totals)
        if pool is not None:
            self._history = self._history.seeing(pool.images)
        with lending(f"Method '{method.name}'", self.sessions) as loan, running(type(method)):
            session = self._session(
                classes, train, loan, method.uses.trains_backbone, self._history, words, totals
            )
            if pool is not None:
                session.unlabeled = pool.lent(self.encoder, loan, method.uses.true_labels)
            if self.sessions == 0 and self.occasion.reuses_base_session:
                self.effort.reused_seconds += base_session.learn_once(
                    method, session, self.encoder.backbone, self._history, self.store.cache
                )
            else:
                method.learn(session)
            scored = scored_clusters(session.reports.pop("clusters", None), pool)
            chance = np.random.RandomState([self.key.seed, self.sessions, 2])
            self.replay += replayed(train, session.kept, method.uses.replay, chance)
        for held in method.state.values():
            if isinstance(held, nn.Module):
                held.eval()
        if self.occasion.makes_model:
            self.enrol(train)
        self.chose_replay |= session.kept is not None
        self.effort.trained_images += [0] * bool(self.sessions)
        self.effort.trained_images[-1] += session.trained_images
        self.effort.reused_seconds += session._resumed_seconds
        self.class_names += class_names
        self.sessions += 1
        return session.reports | scored

    def scores(self, pictures: Sequence[Picture]) -> Iterator[Tensor]:
        """[images, classes so far] on the CPU, a chunk of images at a time."""
        return (scores for scores, _ in self.answers(pictures))

    def answers(self, pictures: Sequence[Picture]) -> Iterator[tuple[Tensor, Tensor | None]]:
        """Each chunk's scores, with the features that the method read for them, if any."""
        seed_everything(self.key.seed, self.sessions - 1, 1)
        with running(type(self.method)), progress("Predicting", len(pictures)) as bar:
            for start in range(0, len(pictures), PREDICT_CHUNK):
                chunk = pictures[start : start + PREDICT_CHUNK]
                with lending(f"Method '{self.method.name}'", self.sessions - 1) as loan:
                    with torch.no_grad():
                        scores = self.method.predict(Images(chunk, self.encoder, loan))
                    check_scores(scores, (len(chunk), len(self.class_names)))
                bar.advance(len(chunk))
                read = loan.last_features
                yield (
                    scores.detach().cpu(),
                    read if read is not None and read.shape[:-1] == (len(chunk),) else None,
                )

    def clock(self) -> float:
        """Seconds that stand still during encoding, which depends on what the store holds already."""
        return time.perf_counter() - self.store.encoding_seconds

    def enrol(self, train: Split) -> None:
        self.roster.enrol(train, None if self.method.uses.trains_backbone else self.encoder)

    def resume(
        self, class_names: list[str], sessions: int, replay: Split, roster: Roster, event: object
    ) -> None:
        """Go on from a saved or corrected state. `event` is JSON that tells this one from any other."""
        self.class_names, self.sessions, self.replay, self.roster = class_names, sessions, replay, roster
        self._history = self._history.then(event)

    def use_weights(self, weights: dict[str, Tensor]) -> None:
        """Attach any adaptation to the backbone, and put these weights in it."""
        backbone = self.encoder.backbone
        if self.adaptation is not None:
            with running(type(self.adaptation)):
                self.adaptation.attach(backbone)
        backbone.load_state_dict(backbone.state_dict() | weights)
        self.own_weights |= weights
        self.encoder = self.encoder.with_backbone(backbone.to(self.device).requires_grad_())

    def drop_checkpoints(self) -> None:
        for folder in self._checkpoints:
            shutil.rmtree(folder, ignore_errors=True)

    def _adapt(self, base: Split) -> None:
        assert self.adaptation is not None
        self._history = self._history.running(self.adaptation, self.device).seeing(base)
        path = self.store.cache / "adapters" / f"{self._history.digest}.safetensors"
        with lending(f"Adaptation '{self.adaptation.name}'", 0) as loan:
            with running(type(self.adaptation)):
                session = self._session(range(base.labels.max() + 1), base, loan, True, self._history)
                adapted = adapt(
                    self.adaptation,
                    self.encoder.backbone,
                    session,
                    path if self.occasion.reuses_adaptation else None,
                )
            seed_everything(self.key.seed, 0, 0)  # `attach` draws as it did before training.
            self.use_weights(adapted.weights)
        self._history = self._history.then(self.encoder.weights)
        self.effort.trained_images[0] += adapted.trained_images
        self.effort.reused_seconds += adapted.reused_seconds

    def _totals(self, classes: range) -> Totals:
        totals = self.occasion.totals
        assert totals is not None
        if classes.stop > totals.classes or self.sessions >= totals.sessions:
            raise UserError(
                f"'{self.method.name}' was built for {totals.classes} classes in {totals.sessions} "
                "sessions, and has no room for more."
            )
        return totals

    def _session(
        self,
        classes: range,
        train: Split,
        loan: Loan,
        trains: bool,
        history: History,
        words: list[str] | None = None,
        totals: Totals | None = None,
    ) -> Session:
        own = history.then(self.key.model_dump(), self.occasion.name)
        self._checkpoints.append(self.store.cache / "checkpoints" / own.digest)
        seed = seed_everything(self.key.seed, self.sessions, 0)
        return Session(
            index=self.sessions,
            classes=list(classes),
            images=Images(train.pictures, self.encoder, loan),
            labels=self._tensor(train.labels),
            replay=Replay(Images(self.replay.pictures, self.encoder, loan), self._tensor(self.replay.labels)),
            unlabeled=None,
            generator=torch.Generator().manual_seed(seed + 1),
            _backbone=self.encoder.backbone if trains else None,
            _checkpoints=self._checkpoints[-1],
            _class_names=words,
            _totals=totals,
            _on_log=partial(self.occasion.on_log, self.sessions),
            _encode_text=getattr(self.encoder.backbone, "encode_text", None),
            _clock=self.clock,
            precision=self.encoder.precision,
        )

    def _tensor(self, labels: np.ndarray) -> Tensor:
        return torch.tensor(labels, device=self.device)


def _in_order(split: Split) -> Split:
    """By label and content, so that the same images teach the same model however they are listed."""
    keys = [
        (label, picture.digest) for label, picture in zip(split.labels.tolist(), split.pictures, strict=True)
    ]
    return split[np.array(sorted(range(len(keys)), key=keys.__getitem__))]
