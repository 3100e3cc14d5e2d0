"""The result file. A new field is `if_given`; any other change needs a new SCHEMA_VERSION and a migration."""

import re
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from ..data.protocol import Protocol
from ..support.errors import UserError
from ..support.files import PathLike, digest_of, write_atomically
from ..support.options import ADAPT_PREFIX, if_given
from ..support.terminal import say
from .metrics import Metrics, SessionResult, fault_in

SCHEMA_VERSION = 2


class Cost(BaseModel, allow_inf_nan=False):
    seconds: float
    encoding_seconds: float
    learning_seconds: float
    predicting_seconds: float
    backbone_images: int
    peak_memory_mb: float
    trained_images: list[int] | None = if_given()  # In each session, with those of reused work.
    reused_seconds: float | None = if_given()  # What stored or resumed training had cost.


class About(BaseModel):
    """What the plugin said of itself, so that a leaderboard can do without it. Options are named as flags."""

    summary: str
    paper: str
    caveat: str
    defaults: dict[str, Any]
    variants: dict[str, list[Any]]


class Search(BaseModel):
    """The search on the validation protocol that chose a run's options."""

    name: str
    trials: int
    space: dict[str, Any]
    chosen: dict[str, Any]
    validation_average: float


class AdaptSettings(BaseModel):
    name: str
    version: str
    options: dict[str, Any]


class ModelKey(BaseModel):
    """What determines a model, given its images."""

    method: str
    method_version: str
    options: dict[str, Any]
    backbone: str
    backbone_weights: str | None  # A digest, before any adaptation. None from scratch.
    adapt: AdaptSettings | None
    seed: int
    backbone_version: str | None = if_given()  # A digest of the code of a plugin's backbone.
    weights: str | None = if_given()
    input_size: int | None = if_given()
    pool: str | None = if_given()
    precision: str | None = if_given()  # Other than float32.

    def flags(self) -> dict[str, Any]:
        """Those that give this recipe again, with its method."""
        adapting = self.adapt.options if self.adapt else {}
        flags = {"backbone": self.backbone, "seed": self.seed, "adapt": self.adapt and self.adapt.name}
        flags |= self.model_dump(include={"weights", "input_size", "pool", "precision"})
        return flags | self.options | {ADAPT_PREFIX + name: value for name, value in adapting.items()}


class RunKey(ModelKey):
    """What determines a result."""

    dataset: str
    data_fingerprint: str
    protocol: Protocol
    shot_seed: int
    framing: str | None = if_given()  # Of a plugin's data set. Those of ours never change.
    class_names: str | None = if_given()  # Their digest, for a method that reads them.

    def file_name(self) -> str:
        words = [self.dataset, *(["validation"] if self.protocol.validation else []), self.method]
        prefix = re.sub(r"[^\w-]+", "_", "-".join(word[:24] for word in words))
        return f"{prefix}-{digest_of(self.model_dump(include=set(RunKey.model_fields)))}.json"


class Result(RunKey):
    schema_version: int = SCHEMA_VERSION
    data_copy: str
    uses: dict[str, Any]
    marks: list[str]  # Reasons not to rank this result with unmarked ones.
    sessions: list[SessionResult]
    metrics: Metrics
    cost: Cost
    environment: dict[str, str | int]
    about: About | None = if_given()
    search: Search | None = if_given()

    def outcome(self) -> dict[str, Any]:
        """All that a repeat of the run must reproduce."""
        return self.model_dump(exclude={"cost", "environment", "about", "search", "schema_version"})

    def to_json(self) -> str:
        return self.model_dump_json(indent=1)

    def save(self, folder: Path) -> Path:
        """A file of the same run with another outcome is kept, under its name and its content's digest."""
        path = folder / self.file_name()
        if path.exists() and not self._is_in(path):
            old = path.read_bytes()
            kept = path.with_stem(f"{path.stem}.earlier-{digest_of(old.hex())[:8]}")
            write_atomically(kept, old)
            say(f"This run had another outcome before, which is kept as {kept}. Delete the wrong one.")
        write_atomically(path, f"{self.to_json()}\n".encode())
        return path

    def _is_in(self, path: Path) -> bool:
        try:
            return Result.load(path).outcome() == Result.model_validate_json(self.to_json()).outcome()
        except UserError:
            return False

    @classmethod
    def load(cls, path: PathLike) -> "Result":
        """Refuses a file that is damaged, or whose figures do not follow from its counts."""
        content = Path(path).read_bytes()
        try:
            if _Stamp.model_validate_json(content).schema_version > SCHEMA_VERSION:
                raise UserError(f"{path} was written by a newer fscil-bench. Upgrade to open it.")
            result = cls.model_validate_json(content)
        except ValidationError as error:
            first = error.errors()[0]
            where = ".".join(map(str, first["loc"]))
            raise UserError(
                f"{path} is not a result file: {where + ': ' if where else ''}{first['msg']}."
            ) from error
        if fault := result._fault():
            raise UserError(f"{path} is not a sound result: {fault}. Run it again.")
        return result

    def _fault(self) -> str | None:
        trained = self.cost.trained_images
        if trained is not None and len(trained) > len(self.sessions):
            return "sessions are missing"
        return fault_in(self.sessions, self.metrics, self.protocol.way)


class _Stamp(BaseModel):
    schema_version: int = SCHEMA_VERSION
