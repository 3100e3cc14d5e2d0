"""Messages and progress bars, all on standard error."""

import time
from collections.abc import Iterable, Iterator, Sized
from contextlib import contextmanager
from datetime import timedelta
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

T = TypeVar("T")
LOG_EVERY_SECONDS = 30
_ESCAPES = {code: f"\\x{code:02x}" for code in [*range(32), *range(127, 160)] if code != 10}

# Class and file names pass through here, so nothing is read as markup.
console = Console(stderr=True, markup=False, emoji=False, highlight=False)


def plain(text: object) -> str:
    """Text with its control characters spelled out, so that it cannot drive the terminal."""
    return str(text).translate(_ESCAPES).encode(errors="backslashreplace").decode()


def inert(text: str) -> str:
    """Text for a CSV cell. A spreadsheet would run one that starts like a formula."""
    return "'" * text.lstrip().startswith(("=", "+", "-", "@")) + plain(text)


def say(message: str) -> None:
    console.print(plain(message), soft_wrap=True)


class LogPace:
    """A log gets a line now and then, so that quick work leaves none."""

    def __init__(self) -> None:
        self._logged = time.monotonic()

    def due(self) -> bool:
        if console.is_terminal or time.monotonic() - self._logged <= LOG_EVERY_SECONDS:
            return False
        self._logged = time.monotonic()
        return True


class Bar:
    """One task's progress: a bar on a terminal, a line now and then in a log."""

    def __init__(self, display: Progress, description: str, total: int, done: int) -> None:
        self._display = display
        self._id = display.add_task(plain(description), total=total, completed=done, note="")
        self._pace = LogPace()

    def advance(self, steps: int = 1, note: str = "") -> None:
        self._display.update(self._id, advance=steps, note=note)
        if self._pace.due():
            task = self._display.tasks[0]
            left = timedelta(seconds=task.time_remaining or 0)
            say(f"{task.description}: {task.completed}/{task.total}, {left} left {note}")


@contextmanager
def progress(description: str, total: int, done: int = 0) -> Iterator[Bar]:
    display = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        TextColumn("left {task.fields[note]}", markup=False),
        console=console,
        transient=True,
        disable=not console.is_terminal,
        speed_estimate_period=300,
    )
    with display:
        yield Bar(display, description, total, done)


def track(items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    count = len(items) if isinstance(items, Sized) else total or 0
    with progress(description, count) as bar:
        for item in items:
            yield item
            bar.advance()
