"""Checks every run of a suite, and finds those that have no current result."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from ..assembly import Assembly
from ..datasets.dataset import Dataset
from ..errors import UserError, listed
from ..experiment import Experiment, load_dataset
from ..features.backbone import Backbone
from ..files import results_folder
from ..model import Model
from ..options import flag
from ..result import Result
from ..settings import RunSettings
from ..terminal import track
from .suite import Flags

T = TypeVar("T")
ANYWHERE = {"device": "cpu"}  # A login node plans for GPUs that it does not have.


@dataclass(frozen=True)
class Planned:
    flags: Flags
    result: Path

    @property
    def done(self) -> bool:
        """The file's name is a hash of data, options and version, so a stale result is not found."""
        try:
            Result.load(self.result)
        except (UserError, OSError):
            return False
        return True


def arguments(flags: Flags) -> list[str]:
    return [
        flag(name if value else f"no_{name}")
        if isinstance(value, bool)
        else f"{flag(name)}={json.dumps(value) if isinstance(value, list | dict) else value}"
        for name, value in flags.items()
    ]


class Planner:
    """Loads each data set and backbone once."""

    def __init__(self) -> None:
        self._datasets: dict[object, tuple[str, Dataset]] = {}
        self._backbones: dict[object, Backbone] = {}

    def plan(self, runs: Sequence[Flags]) -> list[Planned]:
        """Names and options are checked for all runs before any data set is downloaded."""
        self._each(runs, lambda flags: _assembled(flags | ANYWHERE))
        planned = {run.result: run for run in self._each(runs, self._planned)}
        return list(planned.values())

    def encode(self, runs: Sequence[Flags]) -> None:
        """What the runs would each encode with an unchanged backbone."""
        for flags in runs:
            if flags.get("adapt") is None:
                experiment, model = self._set_up(flags, _assembled(flags))
                experiment.prepare(model)

    def _planned(self, flags: Flags) -> Planned:
        assembly = _assembled(flags | ANYWHERE)
        experiment, model = self._set_up(flags, assembly)
        return Planned(
            flags, results_folder(assembly.settings.results_dir) / experiment.setting(model).file_name()
        )

    def _set_up(self, flags: Flags, assembly: Assembly[RunSettings]) -> tuple[Experiment, Model]:
        settings, key = (
            assembly.settings,
            (flags["dataset"], assembly.settings.data_dir, assembly.settings.plugin),
        )
        if key not in self._datasets:
            self._datasets[key] = load_dataset(str(flags["dataset"]), assembly.registry, settings.data_dir)
        name, data = self._datasets[key]
        if (assembly.backbone_name, settings.plugin) not in self._backbones:
            self._backbones[assembly.backbone_name, settings.plugin] = assembly.backbone()
        model = assembly.model(data.framing, self._backbones[assembly.backbone_name, settings.plugin])
        return Experiment(name, data, settings, assembly.method.uses), model

    def _each(self, runs: Sequence[Flags], step: Callable[[Flags], T]) -> list[T]:
        made: list[T] = []
        faults: dict[str, None] = {}  # In order, and each once.
        for flags in track(runs, "Checking the suite"):
            try:
                made.append(step(flags))
            except UserError as error:
                faults[f"{flags['method']} on {flags['dataset']}: {error}"] = None
        if faults:
            raise UserError("Nothing was run. Mend the suite:\n" + listed(list(faults), "\n"))
        return made


def _assembled(flags: Flags) -> Assembly[RunSettings]:
    if "save" in flags:
        raise UserError("a suite cannot save models. Use 'fscil-bench run --save'.")
    rest = {name: value for name, value in flags.items() if name not in ("method", "dataset")}
    return Assembly(str(flags["method"]), RunSettings, rest, quiet=True)
