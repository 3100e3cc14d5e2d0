"""A run as a table in the terminal."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext

from rich import box
from rich.live import Live
from rich.table import Column, Table
from rich.text import Text

from .result import Result, SessionResult
from .terminal import console, plain


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], numbers: bool = False) -> Table:
    """Cells are plain text and are never cut short. None is a dash."""
    columns = (Column(name, justify="right" if numbers else "left", overflow="fold") for name in headings)
    made = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False)
    for row in rows:
        made.add_row(*(Text(_cell(value)) for value in row))
    return made


def _cell(value: object) -> str:
    return "-" if value is None else f"{value:.2f}" if isinstance(value, float) else plain(value)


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
    headings = ("Session", "Classes", "Train", "Test", "Accuracy", "Base", "Novel", "Harmonic")
    return table(headings, rows, numbers=True)


@contextmanager
def growing_table(sessions: Sequence[SessionResult]) -> Iterator[None]:
    """Shows `sessions` as the list grows."""
    live = Live(console=console, transient=True, get_renderable=lambda: sessions_table(sessions))
    with live if console.is_terminal else nullcontext():
        yield


def headline(result: Result) -> str:
    m, marks = result.metrics, ", ".join([result.data_copy, *result.marks])
    return plain(
        f"{result.method} on {result.dataset} ({marks}), {result.backbone}\n"
        f"Base {m.base:.2f}, last {m.last:.2f}, average {m.average:.2f}, PD {m.pd:.2f}\n"
        f"Harmonic mean {m.harmonic_mean:.2f}, forgetting {m.forgetting:.2f}, gAcc {m.gacc:.2f}"
    )
