"""Timing that the benchmarks share."""

import time
from collections.abc import Callable
from statistics import median


def milliseconds(steps: dict[str, Callable[[], object]], rounds: int = 15) -> dict[str, float]:
    """Each step's median time. The steps take turns, so a slow spell of the machine hits them all."""
    taken: dict[str, list[float]] = {name: [] for name in steps}
    for _ in range(rounds + 2):
        for name, step in steps.items():
            started = time.perf_counter()
            step()
            taken[name].append(1000 * (time.perf_counter() - started))
    return {name: median(times[2:]) for name, times in taken.items()}
