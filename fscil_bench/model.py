"""A method with what the harness keeps for it: the backbone, the class names and the replay."""

import random
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn

from .code_digest import source_digest
from .datasets.dataset import Split
from .errors import UserError
from .features.backbone import Backbone
from .features.images import Images, Loan
from .features.picture import Picture
from .features.store import Encoder, check_pictures
from .files import digest_of, write_atomically
from .method import Adaptation, Method
from .metrics import score_clusters
from .protocol import rows_by_class
from .result import Recipe
from .session import Replay, Session, Unlabeled
from .terminal import say

PREDICT_CHUNK = 512
NOTHING = Split([], [])


@dataclass(frozen=True)
class Pool:
    """Images of future classes. Their labels are for scoring clusters."""

    images: Split
    classes: range


class Model:
    def __init__(
        self, recipe: Recipe, method: Method, adaptation: Adaptation | None, encoder: Encoder
    ) -> None:
        self.recipe, self.method, self.adaptation, self.encoder = recipe, method, adaptation, encoder
        self.seed, self.store, backbone = recipe.seed, encoder.store, encoder.backbone
        self.device = method.device = backbone.mean.device
        self.class_names: list[str] = []
        self.sessions = 0
        self.replay = NOTHING
        # Those of the backbone's weights that cannot be had again from its name.
        self.own_weights: dict[str, Tensor] = dict(backbone.state_dict()) if backbone.from_scratch else {}
        code = [source_digest(type(part)) for part in (method, adaptation) if part is not None]
        # A digest of all that has shaped the model, so that only the same history finds a checkpoint.
        self.history = digest_of([recipe.model_dump(), encoder.framing, code])
        self._checkpoints: list[Path] = []

    def prepare(self, sessions: Sequence[Split], unlabeled: Split = NOTHING, test: Split = NOTHING) -> None:
        """Find bad images before the long work, adapt the backbone, and fill the store."""
        uses = self.method.uses
        train = [picture for split in (*sessions, unlabeled) for picture in split.pictures]
        adapts = self.adaptation is not None and self.sessions == 0
        if uses.trains_backbone or adapts:
            check_pictures(train + test.pictures)
        if adapts:
            self._adapt(_in_order(sessions[0]))
        if not uses.trains_backbone:
            self.encoder.prepare([train + test.pictures, *[train] * uses.views], uses.tokens)

    def learn(self, class_names: Sequence[str], train: Split, pool: Pool | None = None) -> dict[str, Any]:
        """One session. Returns what the method reported."""
        train, uses = _in_order(train), self.method.uses
        classes = range(len(self.class_names), len(self.class_names) + len(class_names))
        self.history = digest_of([self.history, _content_of(train), pool and _content_of(pool.images)])
        with self._lending(f"Method '{self.method.name}'", self.sessions) as loan:
            session = self._session(classes, train, loan, uses.trains_backbone, self.history)
            if pool is not None:
                hidden = self._tensor(pool.images.labels - pool.classes.start) if uses.true_labels else None
                images = Images(pool.images.pictures, self.encoder, loan)
                session.unlabeled = Unlabeled(images, len(pool.classes), hidden)
            self.method.learn(session)
            reports = session.reports | _scored(session.reports.pop("clusters", None), pool)
        for held in self.method.state.values():
            if isinstance(held, nn.Module):
                held.eval()
        self._keep_replay(train, classes)
        self.class_names += class_names
        self.sessions += 1
        return reports

    def scores(self, pictures: Sequence[Picture]) -> Iterator[Tensor]:
        """[images, classes so far] on the CPU, a chunk of images at a time."""
        _seed_everything(self.seed, self.sessions - 1, 1)
        for start in range(0, len(pictures), PREDICT_CHUNK):
            chunk = pictures[start : start + PREDICT_CHUNK]
            with self._lending(f"Method '{self.method.name}'", self.sessions - 1) as loan:
                with torch.no_grad():
                    scores = self.method.predict(Images(chunk, self.encoder, loan))
                _check_scores(scores, (len(chunk), len(self.class_names)))
            yield scores.detach().cpu()

    def use_weights(self, weights: dict[str, Tensor]) -> None:
        """Put these weights in the backbone, to which any adaptation is already attached."""
        backbone = self.encoder.backbone
        backbone.load_state_dict(backbone.state_dict() | weights)
        self.own_weights |= weights
        self.encoder = Encoder(backbone.to(self.device).requires_grad_(), self.encoder.framing, self.store)

    def drop_checkpoints(self) -> None:
        for folder in self._checkpoints:
            shutil.rmtree(folder, ignore_errors=True)

    def _adapt(self, base: Split) -> None:
        assert self.adaptation is not None
        settings = self.recipe.model_dump(include={"backbone", "adapt", "seed"})
        key = digest_of([settings, self.encoder.weights, self.encoder.framing, _content_of(base)])
        path, backbone = self.store.cache / "adapters" / f"{key}.safetensors", self.encoder.backbone
        with self._lending(f"Adaptation '{self.adaptation.name}'", 0) as loan:
            session = self._session(
                range(base.labels.max() + 1), base, loan, True, digest_of([self.history, key])
            )
            trained = session.backbone()
            self.adaptation.attach(trained)
            try:
                weights = load_file(path)
                say("Using the stored adaptation of this backbone to these base images.")
            except (FileNotFoundError, SafetensorError):
                self.adaptation.train(trained.to(self.device), session)
                weights = _changed(backbone, trained)
                write_atomically(path, save(weights))
        self.adaptation.attach(backbone)
        self.use_weights(weights)

    def _session(self, classes: range, train: Split, loan: Loan, trains: bool, key: str) -> Session:
        self._checkpoints.append(self.store.cache / "checkpoints" / key)
        seed = _seed_everything(self.seed, self.sessions, 0)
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
        )

    def _keep_replay(self, train: Split, classes: range) -> None:
        chance, most = np.random.RandomState([self.seed, self.sessions, 2]), self.method.uses.replay
        by_class = rows_by_class(train.labels, classes.stop)[classes.start :]
        kept = train[np.concatenate([chance.permutation(rows)[:most] for rows in by_class])]
        self.replay = Split(self.replay.pictures + kept.pictures, np.append(self.replay.labels, kept.labels))

    def _tensor(self, labels: np.ndarray) -> Tensor:
        return torch.tensor(labels, device=self.device)

    @contextmanager
    def _lending(self, who: str, session: int) -> Iterator[Loan]:
        loan = Loan()
        try:
            yield loan
        except UserError as error:
            raise UserError(f"{who}, session {session}: {error}") from error
        except Exception as error:
            error.add_note(f"{who} raised this in session {session}.")
            raise
        finally:
            loan.ended = True


def _in_order(split: Split) -> Split:
    """By label and content, so that the same images teach the same model however they are listed."""
    keys = [
        (label, picture.digest) for label, picture in zip(split.labels.tolist(), split.pictures, strict=True)
    ]
    return split[np.array(sorted(range(len(keys)), key=keys.__getitem__))]


def _content_of(split: Split) -> str:
    return digest_of([[picture.digest.hex() for picture in split.pictures], split.labels.tolist()])


def _changed(before: Backbone, after: Backbone) -> dict[str, Tensor]:
    old = before.state_dict()
    return {
        name: tensor.cpu().contiguous()
        for name, tensor in after.state_dict().items()
        if name not in old or not torch.equal(tensor, old[name])
    }


def _seed_everything(*entropy: int) -> int:
    seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)
    return seed


def _scored(clusters: list[int] | None, pool: Pool | None) -> dict[str, Any]:
    if clusters is not None and (pool is None or np.shape(clusters) != (len(pool.images),)):
        raise UserError("`clusters` must hold one id for each unlabeled image.")
    if pool is None:
        return {}
    scores = {} if clusters is None else score_clusters(np.array(clusters), pool.images.labels)
    return {"unlabeled_images": len(pool.images), **scores}


def _check_scores(scores: object, shape: tuple[int, int]) -> None:
    if not isinstance(scores, Tensor):
        raise UserError(f"predict returned a {type(scores).__name__}. Return a tensor [images, classes].")
    if scores.shape != shape:
        raise UserError(f"the scores have shape {list(scores.shape)}, not [images, classes] = {list(shape)}.")
    if scores.isnan().any():
        raise UserError("the scores hold NaN. Look for a division by zero or too high a learning rate.")
