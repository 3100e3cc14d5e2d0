"""Time and memory up to ten times CUB's classes and images, on synthetic features 768 wide.

python benchmarks/scale.py
"""

import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from fscil_bench import hookimpl

SIZES = (500, 1000, 2000)  # Classes. Half are base, the rest come ten at a time, and each has 60 images.
METHODS = ("ncm", "whitened-ncm")


def synthetic(classes: int, _: Path):
    """16 x 16 noise around a centre for each class. Their 768 values are the features."""
    import numpy as np

    from fscil_bench import Dataset, Picture, Split

    chance = np.random.default_rng(0)
    centres, labels = (
        chance.integers(40, size=(classes, 16, 16, 3), dtype=np.uint8),
        np.arange(30 * classes) // 30,
    )

    def split() -> Split:
        return Split(
            map(
                Picture, centres[labels] + chance.integers(200, size=(len(labels), 16, 16, 3), dtype=np.uint8)
            ),
            labels,
        )

    return Dataset(list(map(str, range(classes))), split(), split(), classes // 2, 10, "resize")


def pixels():
    from torch import nn

    from fscil_bench import Backbone

    return Backbone("pixels", nn.PixelUnshuffle(16), 16)


@hookimpl
def register_datasets() -> dict:
    return {f"synthetic-{classes}": partial(synthetic, classes) for classes in SIZES}


@hookimpl
def register_backbones() -> dict:
    return {"pixels": pixels}


if __name__ == "__main__":
    for method in METHODS:
        for classes in SIZES:
            with tempfile.TemporaryDirectory() as scratch:
                command = [sys.executable, "-m", "fscil_bench", "run", "--json", "--plugin", __file__]
                command += ["--method", method, "--dataset", f"synthetic-{classes}", "--backbone", "pixels"]
                command += ["--cache-dir", scratch, "--results-dir", scratch]
                result = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
            cost, scores = result["cost"], sum(s["classes"] * s["test_images"] for s in result["sessions"])
            print(
                f"{method}, {classes} classes: {cost['seconds']:.0f} s, {cost['peak_memory_mb']:.0f} MB, "
                f"{scores / 1e6:.0f} million scores, {1e9 * cost['seconds'] / scores:.0f} ns a score",
                flush=True,
            )
