"""The session loop."""

import re
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

import numpy as np

from . import model_file
from .assembly import Assembly, MethodLike
from .datasets.dataset import Split
from .errors import UserError
from .experiment import Experiment, load_dataset
from .files import PathLike, digest_of, require_writable, results_folder
from .machine import environment, peak_memory_mb
from .metrics import session_result, summarise
from .model import Model
from .result import Cost, Result, SessionResult
from .settings import RunSettings
from .tables import growing_table
from .terminal import say


def run(method: MethodLike, dataset: PathLike, **flags: Any) -> Result:
    """Run a benchmark and save its result file. Keywords are the flags of `fscil-bench run`."""
    clock = _Clock()
    assembly = Assembly(method, RunSettings, flags)
    settings, results = assembly.settings, results_folder(assembly.settings.results_dir)
    if settings.save is not None:
        if settings.save.exists():
            raise UserError(f"{settings.save} exists already. Give --save a new file.")
        require_writable(settings.save.parent)
    name, data = load_dataset(dataset, assembly.registry, settings.data_dir)
    experiment = Experiment(name, data, settings, assembly.method.uses)
    require_writable(results)
    say(str(experiment))
    model = assembly.model(data.framing)
    # Runs on other shots share a base session. Each needs checkpoints of its own to delete.
    model.history = digest_of([model.history, experiment.setting(model).file_name()])
    result = _result(model, experiment, _run_sessions(model, experiment, clock), clock)
    say(f"Saved {result.save(results)}")
    if settings.save is not None:
        model_file.save(model, settings.save)
        say(f"Saved {settings.save}")
    model.drop_checkpoints()
    return result


def _run_sessions(model: Model, experiment: Experiment, clock: "_Clock") -> list[SessionResult]:
    with clock.timing("learning", model):
        experiment.prepare(model)
    sessions: list[SessionResult] = []
    with growing_table(sessions):
        for class_names, train, test in experiment.sessions():
            with clock.timing("learning", model):
                report = model.learn(class_names, train, None if sessions else experiment.pool)
            with clock.timing("predicting", model):
                correct, tested = _count(model, test, [session.classes for session in sessions])
            session = session_result(len(model.class_names), len(train), correct, tested)
            sessions.append(session.model_copy(update={"report": report}))
    return sessions


def _count(model: Model, test: Split, earlier_ends: list[int]) -> tuple[list[int], list[int]]:
    """How many test images of each session's classes are right, and how many there are."""
    test = test[np.random.RandomState([model.seed, model.sessions]).permutation(len(test))]
    predicted = np.concatenate([scores.argmax(1).numpy() for scores in model.scores(test.pictures)])
    session = np.searchsorted(earlier_ends, test.labels, side="right")
    correct = np.bincount(session[predicted == test.labels], minlength=model.sessions)
    return correct.tolist(), np.bincount(session).tolist()


def _result(model: Model, experiment: Experiment, sessions: list[SessionResult], clock: "_Clock") -> Result:
    method, adaptation = model.method, model.adaptation
    saw_imagenet = re.search(r"in\d+k|imagenet|lvd|\.(dino|mae)", model.recipe.backbone)
    marks = {
        "validation": experiment.protocol.validation,
        "upper reference": method.uses.all_data,
        "true labels": method.uses.true_labels,
        "short schedule": method.short_schedule or (adaptation and adaptation.short_schedule),
        "overlaps pretraining": experiment.data.from_imagenet and saw_imagenet,
    }
    return Result(
        **dict(experiment.setting(model)),
        data_copy=experiment.data.copy,
        uses=asdict(method.uses),
        marks=[mark for mark, applies in marks.items() if applies],
        sessions=sessions,
        metrics=summarise(sessions, experiment.protocol.way),
        cost=Cost(
            seconds=round(time.perf_counter() - clock.started, 2),
            encoding_seconds=round(model.store.encoding_seconds, 2),
            learning_seconds=round(clock.seconds["learning"], 2),
            predicting_seconds=round(clock.seconds["predicting"], 2),
            backbone_images=model.store.encoded_images,
            peak_memory_mb=peak_memory_mb(),
        ),
        environment=environment(model.device),
    )


class _Clock:
    def __init__(self) -> None:
        self.started = time.perf_counter()
        self.seconds: dict[str, float] = defaultdict(float)

    @contextmanager
    def timing(self, part: str, model: Model) -> Iterator[None]:
        """Less any encoding that happens meanwhile."""
        before = time.perf_counter() - model.store.encoding_seconds
        yield
        self.seconds[part] += time.perf_counter() - model.store.encoding_seconds - before
