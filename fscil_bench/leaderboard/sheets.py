"""Boards as plain cells, ready for any format."""

import csv
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.resources import files

from .boards import BASELINE, Board, Estimate, Row

DECLARED = ("replay", "kept_features", "unlabeled", "views", "trains_backbone")


@dataclass(frozen=True)
class Sheet:
    title: str
    headings: list[str]
    rows: list[list[str]]
    board: Board | None = None  # None for published figures.


def sheets(boards: Sequence[Board]) -> Iterator[Sheet]:
    """Our own results, then the published figures for their data sets."""
    for board in boards:
        sessions = list(map(str, range(len(board.sample.sessions))))
        headings = ["Rank", "Method", "Runs", "Average", f"vs {BASELINE}", "PD", "Base", "Novel", "Harmonic"]
        rows = [_cells(board, row, rank) for rank, row in enumerate(board.rows, 1)]
        yield Sheet(board.title, [*headings, *sessions, "Declares", "Seconds"], rows, board)
    published = list(csv.DictReader((files(__package__) / "published.csv").read_text().splitlines()))
    columns = ["method", "backbone", "base", "last", "average", "source"]
    for dataset in sorted({board.sample.dataset for board in boards}):
        if rows := [[row[column] for column in columns] for row in published if row["dataset"] == dataset]:
            title = (
                f"Published on {dataset}: official images, the authors' own settings, not ranked with ours"
            )
            yield Sheet(title, [column.capitalize() for column in columns], rows)


def _cells(board: Board, row: Row, rank: int) -> list[str]:
    figures = [
        row.mean(lambda result: result.metrics.pd),
        row.mean(lambda result: result.sessions[-1].base_accuracy),
        row.mean(lambda result: result.sessions[-1].novel_accuracy),
        row.mean(lambda result: result.metrics.harmonic_mean),
        *row.curve,
    ]
    uses = {name.replace("_", " "): row.results[0].uses.get(name) for name in DECLARED}
    return [
        ", ".join(row.marks) or str(rank),
        row.label,
        str(len(row.results)),
        _shown(row.average),
        _shown(board.gain(row)),
        *(f"{figure:.2f}" for figure in figures),
        ", ".join(name if value is True else f"{name} {value}" for name, value in uses.items() if value),
        f"{row.mean(lambda result: result.cost.learning_seconds + result.cost.predicting_seconds):.0f}",
    ]


def _shown(estimate: Estimate | None) -> str:
    if estimate is None:
        return ""
    return f"{estimate.mean:.2f}" + ("" if estimate.margin is None else f" ± {estimate.margin:.2f}")
