"""A tiny benchmark for the checks: a few digits and the toy backbone."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..assembly import Assembly, MethodLike, method_class
from ..datasets import digits
from ..experiment import Experiment
from ..features.picture import Picture
from ..model import Model
from ..registry import Registry
from ..settings import ModelSettings, ProtocolSettings


class Fault(Exception):
    """What a check found."""


class Rig:
    def __init__(self, method: MethodLike, flags: Mapping[str, Any], scratch: Path) -> None:
        plugin = flags.get("plugin")
        quick = method_class(method, Registry(plugin and Path(plugin))).quick_options
        self.method, self.scratch = method, scratch
        self.flags = {"backbone": "toy", **quick, **flags, "cache_dir": scratch}
        data = digits.load()
        train, test = (s[np.flatnonzero(s.labels < 8)[:n]] for s, n in ((data.train, 128), (data.test, 32)))
        self.data = replace(data, class_names=data.class_names[:8], train=train, test=test)
        self.probes = test.pictures

    def taught(self, between: Callable[[Model], Model] = lambda model: model, **protocol: int) -> Model:
        """A new model after all sessions. `between` runs after each, and may swap the model."""
        assembly = Assembly(self.method, ModelSettings, self.flags, quiet=True)
        experiment = Experiment("digits", self.data, ProtocolSettings.parse(protocol), assembly.method.uses)
        model = assembly.model(self.data.framing)
        for class_names, train, _ in experiment.sessions():
            model.prepare([train])
            model.learn(class_names, train, None if model.sessions else experiment.pool)
            model.drop_checkpoints()  # Or the next model would resume from this one.
            model = between(model)
        return model

    def scores(self, model: Model, pictures: Sequence[Picture] | None = None) -> Tensor:
        return torch.cat(list(model.scores(pictures or self.probes))).double()


def require_alike(first: Tensor, second: Tensor, fault: str) -> None:
    """Up to rounding, which moves with the batch's shape. That is judged against the scores' spread."""
    finite = first[first.isfinite()]
    allowed = 1e-3 * finite.std().item() + 1e-5 * finite.abs().max().item()
    if not torch.allclose(first, second, rtol=0, atol=allowed):
        changed = (first.argmax(1) != second.argmax(1)).sum()
        raise Fault(f"{fault} ({changed} of {len(first)} predictions changed)")
