"""Finds plugins, and what they register, by name."""

import hashlib
import importlib.util
import inspect
import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import redirect_stdout
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any, Literal, NamedTuple, get_args

import pluggy

from . import builtin, hookspecs
from .errors import UserError, unknown
from .method import Adaptation, Method

Kind = Literal["method", "dataset", "backbone", "adaptation"]


class Entry(NamedTuple):
    plugin: str
    value: Any


class Registry:
    def __init__(self, plugin_file: Path | None = None) -> None:
        self.entries: dict[Kind, dict[str, list[Entry]]] = {k: defaultdict(list) for k in get_args(Kind)}
        self.failures: dict[str, str] = {}
        with redirect_stdout(sys.stderr):  # A plugin may print as it loads.
            self._load(plugin_file)

    def _load(self, plugin_file: Path | None) -> None:
        self._add("fscil_bench", builtin)
        for point in entry_points(group=hookspecs.PROJECT):
            try:
                self._add(point.name, point.load())
            except (Exception, SystemExit) as error:  # One bad plugin leaves the others usable.
                self.failures[point.name] = f"{type(error).__name__}: {error}"
        if plugin_file is not None:
            self._add_file(plugin_file)

    def find(self, kind: Kind, name: str) -> Any:
        claims = self.entries[kind].get(name)
        if not claims:
            raise unknown(kind.replace("dataset", "data set"), name, self.entries[kind])
        if len(claims) > 1:
            plugins = " and ".join(
                f"'{claim.plugin}' ({getattr(claim.value, '__name__', name)})" for claim in claims
            )
            raise UserError(f"The plugins {plugins} both claim the {kind} '{name}'. Rename or remove one.")
        return claims[0].value

    def _add(self, plugin: str, module: ModuleType) -> None:
        manager = pluggy.PluginManager(hookspecs.PROJECT)
        manager.add_hookspecs(hookspecs)
        manager.register(module, plugin)
        manager.check_pending()
        found = {
            kind: _by_name(offer)
            for kind in self.entries
            for offer in getattr(manager.hook, f"register_{kind}s")()
        }
        for kind, values in found.items():
            for name, value in values:
                self.entries[kind][name].append(Entry(plugin, value))

    def _add_file(self, path: Path) -> None:
        """A loose file needs no hook for its methods, and their version is its digest."""
        if not path.is_file() or path.suffix != ".py":
            raise UserError(f"--plugin takes a Python file, and {path} is not one.")
        source = path.read_bytes()
        digest = hashlib.sha256(source).hexdigest()[:12]
        module = sys.modules.get(f"fscil_plugin_{digest}")
        try:
            module = module or _execute(f"fscil_plugin_{digest}", path, source)
            self._add(path.name, module)
        except Exception as error:
            raise UserError(f"The plugin {path} failed to load: {type(error).__name__}: {error}") from error
        for _, value in inspect.getmembers(module, inspect.isclass):
            if value.__module__ == module.__name__ and issubclass(value, Method | Adaptation):
                value.version = digest
                kind: Kind = "method" if issubclass(value, Method) else "adaptation"
                if "name" in vars(value) and not hasattr(module, f"register_{kind}s"):
                    self.entries[kind][value.name].append(Entry(path.name, value))


def _by_name(offer: Mapping[str, Any] | Iterable[Any]) -> list[tuple[str, Any]]:
    if isinstance(offer, Mapping):
        return list(offer.items())
    classes: Iterable[Any] = dict.fromkeys(offer)
    return [(value.name, value) for value in classes]


def _execute(name: str, path: Path, source: bytes) -> ModuleType:
    """From the very bytes that were digested: cached bytecode can be a second out of date."""
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        exec(compile(source, path, "exec"), vars(module))
    except BaseException:
        del sys.modules[name]
        raise
    return module


def summary(value: object) -> str:
    """The first line of the docstring."""
    return (value.__doc__ or "").strip().partition("\n")[0]
