"""How fast each backbone fills the store, at 224 pixels. CLIP needs the extra `clip`.

python benchmarks/backbones.py [--precision bfloat16]
"""

import argparse
import tempfile
from pathlib import Path
from statistics import median

from fscil_bench.discovery.registry import Registry
from fscil_bench.engine.builder import Builder
from fscil_bench.engine.scenario import load_dataset
from fscil_bench.engine.settings import ModelSettings
from fscil_bench.features.settings import Precision
from fscil_bench.features.store import Encoder, Store

BACKBONES = [
    "vit_base_patch16_224.augreg_in21k_ft_in1k",
    "vit_small_patch14_dinov2",
    "vit_base_patch14_dinov2",
    "clip-vit-b32",
]
IMAGES, ROUNDS = 32, 3


def compare(precision: Precision, scratch: Path) -> None:
    _, data = load_dataset("cub200", Registry(), None)
    backbones = {
        name: Builder("ncm", ModelSettings, {"backbone": name, "input_size": 224}).backbone()
        for name in BACKBONES
    }

    def rate(name: str) -> float:
        """Less what a fill pays once, however long."""
        seconds = []
        for count in (8, 8 + IMAGES):
            store = Store(Path(tempfile.mkdtemp(dir=scratch)))
            Encoder(backbones[name], data.framing, store, precision).fill(data.train.pictures[:count])
            seconds.append(store.encoding_seconds)
        return IMAGES / (seconds[1] - seconds[0])

    rounds = [[rate(name) for name in BACKBONES] for _ in range(ROUNDS)]
    rates = [median(found) for found in zip(*rounds, strict=True)]
    for name, found in zip(BACKBONES, rates, strict=True):
        print(f"{name:45} {found:6.1f} images/s, {found / rates[0]:.2f} of the first")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--precision", choices=["float32", "bfloat16"], default="float32")
    with tempfile.TemporaryDirectory() as folder:
        compare(parser.parse_args().precision, Path(folder))
