"""The session loop."""

import re
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from ..data.protocol import Protocol
from ..data.settings import ProtocolSettings
from ..results.display import growing_table
from ..results.metrics import session_result, summarise
from ..results.result import Cost, Result, SessionResult
from ..support.device import environment, peak_memory_mb
from ..support.errors import UserError
from ..support.files import PathLike, require_writable, results_folder
from ..support.terminal import say
from . import model_file
from .builder import Builder, MethodLike
from .examiner import Examiner
from .learner import Occasion
from .scenario import Scenario
from .searches import vouching
from .settings import RunSettings
from .tracking import Trackers

ACCURACIES = {"accuracy", "base_accuracy", "novel_accuracy", "harmonic_mean"}


def run(method: MethodLike, dataset: PathLike, **flags: Any) -> Result:
    """Run a benchmark and save its result file. Keywords are the flags of `fscil-bench run`."""
    job = Run(method, dataset, flags)
    save, results = job.settings.save, results_folder(job.settings.results_dir)
    require_writable(results)
    if save is not None:
        if save.exists():
            raise UserError(f"{save} exists already. Give --save a new file.")
        require_writable(save.parent)
    result = job.execute()
    path = result.save(results)
    job.examiner.predictions().save(path)
    say(f"Saved {path}")
    if save is not None:
        model_file.save_new(job.learner, save)
        say(f"Saved {save}")
    job.learner.drop_checkpoints()
    return result


class Run:
    """One method on one scenario, checked and ready. `afresh` reuses no stored training."""

    def __init__(
        self,
        method: MethodLike,
        dataset: PathLike,
        flags: dict[str, Any],
        afresh: bool = False,
        quiet: bool = False,
    ) -> None:
        self._started, self._seconds = time.perf_counter(), defaultdict[str, float](float)
        self.builder = Builder(method, RunSettings, flags, quiet)
        self.settings = self.builder.settings
        self._dataset = dataset
        self.scenario = self._scenario(self.settings)
        self._trackers = Trackers(
            self.builder.registry.find("tracker", name)() for name in dict.fromkeys(self.settings.track)
        )
        occasion = Occasion(
            name=f"{self.scenario.protocol!r} {self.settings.shot_seed} {afresh}",
            totals=self.scenario.totals,
            makes_model=self.settings.save is not None,
            on_log=partial(self._trackers.tell, "on_step"),
            reuses_adaptation=not afresh,
            reuses_base_session=not afresh,
        )
        self.learner = self.builder.learner(self.scenario.data.framing, occasion)
        self.key = self.scenario.key(self.learner, self.builder.registry)
        self.learner.store.audits = afresh
        self.examiner = Examiner(self.learner)
        self._search = self.settings.search and vouching(self.settings.search, self.key, self._fingerprint)

    def execute(self) -> Result:
        name, metrics = self.key.file_name().removesuffix(".json"), None
        try:
            self._trackers.tell(
                "on_start", name, self.key.model_dump(), results_folder(self.settings.results_dir)
            )
            result = self._result(self._sessions())
            metrics = result.metrics.model_dump()
        finally:
            self._trackers.tell("on_end", metrics)
        return result

    def _scenario(self, settings: ProtocolSettings) -> Scenario:
        return Scenario.load(
            self._dataset, self.builder.registry, settings, self.builder.method.uses, self.settings.cache_dir
        )

    def _fingerprint(self, protocol: Protocol) -> str:
        """Of this run's data under a search's validation protocol."""
        own = {name: getattr(self.settings, name) for name in ProtocolSettings.names()}
        order = (
            {}
            if protocol.class_order == self.key.protocol.class_order
            else {"class_order": protocol.class_order}
        )
        return self._scenario(ProtocolSettings.parse(own | order | {"validation": True})).fingerprint

    def _sessions(self) -> list[SessionResult]:
        learner, scenario = self.learner, self.scenario
        say(str(scenario))
        with self._timing("learning"):
            scenario.prepare(learner)
        sessions: list[SessionResult] = []
        with growing_table(sessions) as add_session:
            for class_names, train, test in scenario.sessions():
                with self._timing("learning"):
                    report = learner.learn(
                        class_names, train, None if sessions else scenario.pool, scenario.words(class_names)
                    )
                if self.settings.save and not sessions:
                    model_file.flat_state(learner)  # A state that cannot be saved is refused now.
                with self._timing("predicting"):
                    correct, tested = self.examiner.count(test)
                session = session_result(len(learner.class_names), len(train), correct, tested)
                add_session(session.model_copy(update={"report": report}))
                accuracies = session.model_dump(include=ACCURACIES, exclude_none=True)
                self._trackers.tell("on_session", len(sessions) - 1, accuracies)
        return sessions

    def _result(self, sessions: list[SessionResult]) -> Result:
        learner, scenario = self.learner, self.scenario
        method, adaptation = learner.method, learner.adaptation
        saw_imagenet = re.search(r"in\d+k|imagenet|lvd|\.(dino|mae)", self.key.backbone)
        marks = {
            "validation": scenario.protocol.validation,
            "upper reference": method.uses.all_data,
            "true labels": method.uses.true_labels,
            "short schedule": method.short_schedule or (adaptation and adaptation.short_schedule),
            "overlaps pretraining": scenario.data.from_imagenet and saw_imagenet,
        }
        return Result(
            **dict(self.key),
            data_copy=scenario.data.copy,
            uses=method.uses.recorded() | ({"chooses_replay": True} if learner.chose_replay else {}),
            marks=[mark for mark, applies in marks.items() if applies],
            sessions=sessions,
            metrics=summarise(sessions, scenario.protocol.way),
            cost=Cost(
                seconds=round(time.perf_counter() - self._started, 2),
                encoding_seconds=round(learner.store.encoding_seconds, 2),
                learning_seconds=round(self._seconds["learning"], 2),
                predicting_seconds=round(self._seconds["predicting"], 2),
                backbone_images=learner.store.encoded_images,
                peak_memory_mb=peak_memory_mb(),
                trained_images=learner.effort.trained_images,
                reused_seconds=round(learner.effort.reused_seconds, 2),
            ),
            environment=environment(learner.device),
            search=self._search,
            about=self.builder.about(),
        )

    @contextmanager
    def _timing(self, part: str) -> Iterator[None]:
        before = self.learner.clock()
        yield
        self._seconds[part] += self.learner.clock() - before
