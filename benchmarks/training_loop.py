"""The training loop, with its decoding, augmentation and checkpoints, against bare passes on ready tensors.

python benchmarks/training_loop.py [bfloat16]
"""

import sys
import tempfile
from contextlib import suppress

import torch
from timing import milliseconds
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

import fscil_bench
from fscil_bench import Augmented, Images, Method, Schedule, Session, Uses, crop_and_flip, train

TINY = "vit_tiny_patch16_224.augreg_in21k_ft_in1k"
CASES = [("cifar100", "resnet20", 128, 12), ("cub200", TINY, 24, 4)]  # The last two: batch and steps.


class Measured(Exception):
    """Ends the run once the base session has served."""


def measure(dataset: str, backbone: str, batch: int, steps: int, precision: str) -> None:
    class Probe(Method):
        name = "probe"
        uses = Uses(trains_backbone=True)

        def learn(self, session: Session) -> None:
            encoder = session.backbone()
            model = nn.Sequential(encoder, nn.Linear(encoder.width, len(session.classes))).to(self.device)
            inputs = Augmented(session.images, crop_and_flip(encoder.size, strong=True))
            ready, stages = inputs[range(batch), 0].to(self.device) / 255, iter(range(99))
            mixed = self.device.type == "cuda" or precision == "bfloat16"

            def loss(pixels: Tensor, rows: Tensor) -> Tensor:
                return cross_entropy(model(pixels), session.labels[rows])

            def bare() -> None:
                for _ in range(steps):
                    with torch.autocast(self.device.type, torch.bfloat16, enabled=mixed):
                        value = loss(ready, torch.arange(batch))
                    model.train().zero_grad()
                    value.backward()
                value.item()

            def loop() -> None:
                schedule = Schedule(1, 0.001, batch, epoch_size=batch * steps)
                train(session, f"round {next(stages)}", model, inputs, loss, schedule)

            model.train()
            rates = {
                k: 1000 * batch * steps / ms
                for k, ms in milliseconds({"bare": bare, "loop": loop}, 3).items()
            }
            print(f"{backbone}: bare {rates['bare']:.1f} images/s, loop {rates['loop']:.1f}", end=", ")
            print(f"ratio {rates['loop'] / rates['bare']:.2f}")
            raise Measured

        def predict(self, images: Images) -> Tensor:
            raise Measured

    with tempfile.TemporaryDirectory() as scratch, suppress(Measured):
        fscil_bench.run(
            Probe, dataset, backbone=backbone, precision=precision, cache_dir=scratch, results_dir=scratch
        )


if __name__ == "__main__":
    for case in CASES:
        measure(*case, sys.argv[1] if sys.argv[1:] else "float32")
