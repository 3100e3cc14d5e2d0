"""Default folders, and writes that either finish or leave no trace."""

import hashlib
import json
import os
import shutil
import uuid
from pathlib import Path

from platformdirs import user_cache_path

from .errors import UserError

PathLike = str | os.PathLike[str]


def data_folder(given: PathLike | None = None) -> Path:
    return _folder(given, "FSCIL_BENCH_DATA_DIR", user_cache_path("fscil-bench") / "data")


def cache_folder(given: PathLike | None = None) -> Path:
    return _folder(given, "FSCIL_BENCH_CACHE_DIR", user_cache_path("fscil-bench"))


def results_folder(given: PathLike | None = None) -> Path:
    return _folder(given, "FSCIL_BENCH_RESULTS_DIR", Path("results"))


def _folder(given: PathLike | None, variable: str, default: Path) -> Path:
    return Path(given or os.environ.get(variable) or default).expanduser()


def write_atomically(path: Path, content: bytes) -> None:
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                if path.exists():  # A private file stays private.
                    shutil.copymode(path, partial)
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise UserError(
            f"Cannot write in {path.parent}: {error.strerror}. Free some space "
            "(see 'fscil-bench cache') or choose another folder, then run the command again."
        ) from error


def require_writable(folder: Path) -> None:
    """Fail now, not after the hours of work whose result goes there."""
    probe = folder / f".{uuid.uuid4().hex}.partial"
    write_atomically(probe, b"probe")
    probe.unlink()


def digest_of(settings: object) -> str:
    """A stable name for JSON-like settings."""
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:16]
