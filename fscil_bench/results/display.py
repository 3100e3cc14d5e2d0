"""A run as a table in the terminal."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext

from rich.live import Live
from rich.table import Table

from ..support.tables import table
from ..support.terminal import LogPace, console, plain, say
from .metrics import SessionResult
from .result import Result


def sessions_table(sessions: Sequence[SessionResult]) -> Table:
    rows = [
        (
            t,
            s.classes,
            s.train_images,
            s.test_images,
            s.accuracy,
            s.base_accuracy,
            s.novel_accuracy,
            s.harmonic_mean,
        )
        for t, s in enumerate(sessions)
    ]
    headings = (
        "Session",
        "Classes",
        "Train",
        "Test",
        "Accuracy",
        "Base classes",
        "Novel classes",
        "Harmonic",
    )
    return table(headings, rows, numbers=True)


@contextmanager
def growing_table(sessions: list[SessionResult]) -> Iterator[Callable[[SessionResult], None]]:
    """Yields a function that adds a session, and shows it on a terminal or in a slow run's log."""
    pace = LogPace()

    def add(session: SessionResult) -> None:
        sessions.append(session)
        if pace.due():
            say(f"Session {len(sessions) - 1}: accuracy {session.accuracy:.2f} on {session.classes} classes")

    live = Live(console=console, transient=True, get_renderable=lambda: sessions_table(sessions))
    with live if console.is_terminal else nullcontext():
        yield add


def headline(result: Result) -> str:
    m, marks = result.metrics, ", ".join([result.data_copy, *result.marks])
    caveat = f"\n{result.about.caveat}" if result.about and result.about.caveat else ""
    return plain(
        f"{result.method} on {result.dataset} ({marks}), {result.backbone}{caveat}\n"
        f"Base {m.base:.2f}, last {m.last:.2f}, average {m.average:.2f}, PD {m.pd:.2f}\n"
        f"Harmonic mean {m.harmonic_mean:.2f}, forgetting {m.forgetting:.2f}, gAcc {m.gacc:.2f}"
    )
