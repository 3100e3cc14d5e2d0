"""The result file. A change to its fields needs a new SCHEMA_VERSION and a migration."""

import re
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ValidationError, model_validator

from .errors import UserError
from .files import PathLike, digest_of, write_atomically
from .options import ADAPT_PREFIX
from .protocol import Protocol

SCHEMA_VERSION = 1


class SessionResult(BaseModel):
    classes: int
    train_images: int
    test_images: int
    accuracy: float
    base_accuracy: float
    novel_accuracy: float | None
    harmonic_mean: float | None
    correct: list[int]
    tested: list[int]
    report: dict[str, Any] = {}


class Metrics(BaseModel):
    base: float
    last: float
    average: float
    pd: float
    harmonic_mean: float
    forgetting: float
    gacc: float


class Cost(BaseModel):
    seconds: float
    encoding_seconds: float
    learning_seconds: float
    predicting_seconds: float
    backbone_images: int
    peak_memory_mb: float


class AdaptSettings(BaseModel):
    name: str
    version: str
    options: dict[str, Any]


class Recipe(BaseModel):
    """What determines a model, given its images."""

    method: str
    method_version: str
    options: dict[str, Any]
    backbone: str
    backbone_weights: str | None  # A digest, before any adaptation. None from scratch.
    adapt: AdaptSettings | None
    seed: int

    def flags(self) -> dict[str, Any]:
        """Those that give this recipe again, with its method."""
        adapting = self.adapt.options if self.adapt else {}
        flags = {"backbone": self.backbone, "seed": self.seed, "adapt": self.adapt and self.adapt.name}
        return flags | self.options | {ADAPT_PREFIX + name: value for name, value in adapting.items()}


class Setting(Recipe):
    """What determines a result."""

    dataset: str
    data_fingerprint: str
    protocol: Protocol
    shot_seed: int

    def file_name(self) -> str:
        words = [self.dataset, *(["validation"] if self.protocol.validation else []), self.method]
        prefix = re.sub(r"[^\w-]+", "_", "-".join(word[:24] for word in words))
        return f"{prefix}-{digest_of(self.model_dump(include=set(Setting.model_fields)))}.json"


class Result(Setting):
    schema_version: int = SCHEMA_VERSION
    data_copy: str
    uses: dict[str, Any]
    marks: list[str]  # Reasons not to rank this result with unmarked ones.
    sessions: list[SessionResult]
    metrics: Metrics
    cost: Cost
    environment: dict[str, str | int]

    @model_validator(mode="after")
    def _has_all_its_sessions(self) -> Self:
        counts = [len(session.tested) for session in self.sessions]
        if len(counts) < 2 or counts != list(range(1, len(counts) + 1)):
            raise ValueError("sessions are missing")
        return self

    def outcome(self) -> dict[str, Any]:
        """All that a repeat of the run must reproduce."""
        return self.model_dump(exclude={"cost", "environment"})

    def to_json(self) -> str:
        return self.model_dump_json(indent=1)

    def save(self, folder: Path) -> Path:
        path = folder / self.file_name()
        write_atomically(path, f"{self.to_json()}\n".encode())
        return path

    @classmethod
    def load(cls, path: PathLike) -> "Result":
        try:
            result = cls.model_validate_json(Path(path).read_bytes())
        except ValidationError as error:
            raise UserError(
                f"{path} is not a result file: {error.errors()[0]['msg'].removeprefix('Value error, ')}."
            ) from error
        if result.schema_version > SCHEMA_VERSION:
            raise UserError(f"{path} was written by a newer fscil-bench. Upgrade to open it.")
        return result
