"""Digests of a plugin's code, for where its declared version cannot be relied on."""

import inspect
import re
import sys
from pathlib import Path
from types import CodeType

from .files import digest_of


def class_digest(kind: type) -> str:
    """Of a class with no source file, so that each edit in a notebook gets a result file of its own."""
    own = [base for base in kind.__mro__ if base.__module__ == kind.__module__]
    members = [(name, value) for base in own for name, value in vars(base).items()]
    return digest_of([(name, _essence(value)) for name, value in members if not _is_pythons(name, value)])[:8]


def source_digest(kind: type) -> str:
    """Of the package that defines the class, so that an edit never resumes an older checkpoint."""
    file = getattr(sys.modules.get(kind.__module__.partition(".")[0]), "__file__", None)
    if file is None or not Path(file).is_file():
        return ""
    files = sorted(Path(file).parent.rglob("*.py")) if Path(file).stem == "__init__" else [Path(file)]
    return digest_of([source.read_bytes().hex() for source in files])


def _is_pythons(name: str, value: object) -> bool:
    return name.startswith(("__", "_abc_")) and not inspect.isfunction(value)


def _essence(value: object) -> object:
    if isinstance(value, CodeType):
        return [value.co_code.hex(), value.co_names, [_essence(constant) for constant in value.co_consts]]
    if inspect.isfunction(value):
        return [_essence(part) for part in (value.__code__, value.__defaults__, value.__kwdefaults__)]
    for wrapped in ("__func__", "fget", "func"):  # Class methods, properties, partials.
        if hasattr(value, wrapped):
            return _essence(getattr(value, wrapped))
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    return re.sub(" at 0x[0-9a-f]+", "", repr(value))
