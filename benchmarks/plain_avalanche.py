"""A cold `ncm` run against the same method as a plain Avalanche loop, which encodes on every evaluation.

python benchmarks/plain_avalanche.py [--backbone NAME]
"""

import argparse
import tempfile
import time

import timm
import torch
from avalanche.benchmarks import benchmark_from_datasets, with_classes_timeline
from avalanche.benchmarks.utils import as_classification_dataset
from PIL import Image
from torch.nn.functional import normalize
from torch.utils.data import DataLoader
from torchvision import transforms

import fscil_bench
from fscil_bench import Split, Uses, class_means
from fscil_bench.data.settings import ProtocolSettings
from fscil_bench.discovery.registry import Registry
from fscil_bench.engine.scenario import Scenario, load_dataset
from fscil_bench.features.onednn import fast_linear_layers

BATCH = 4  # Larger batches are slower on a CPU.


class Files(torch.utils.data.Dataset):
    def __init__(self, split: Split, config: dict) -> None:
        self.paths, self.targets = [picture.source for picture in split.pictures], split.labels.tolist()
        resize = transforms.Resize(256, transforms.InterpolationMode.BICUBIC)
        scale = transforms.Normalize(config["mean"], config["std"])
        self.prepare = transforms.Compose([resize, transforms.CenterCrop(224), transforms.ToTensor(), scale])

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, row: int) -> tuple[torch.Tensor, int]:
        return self.prepare(Image.open(self.paths[row]).convert("RGB")), self.targets[row]


@torch.inference_mode()
def plain_loop(backbone: str) -> tuple[list[float], int]:
    network = timm.create_model(backbone, pretrained=True, num_classes=0).eval()
    sessions = list(
        Scenario(*load_dataset("cub200", Registry(), None), ProtocolSettings(), Uses()).sessions()
    )
    train, test = (
        [as_classification_dataset(Files(s[part], network.pretrained_cfg)) for s in sessions]
        for part in (1, 2)
    )
    benchmark = with_classes_timeline(benchmark_from_datasets(train=train, test=test))

    def encoded(experience) -> tuple[torch.Tensor, torch.Tensor]:
        parts = [(network(pixels), labels) for pixels, labels in DataLoader(experience.dataset, BATCH)]
        return torch.cat([features for features, _ in parts]), torch.cat([labels for _, labels in parts])

    means, accuracies = [], []
    for learnt, tested in zip(benchmark.train_stream, benchmark.test_stream, strict=True):
        means.append(normalize(class_means(*encoded(learnt))))
        features, labels = encoded(tested)
        accuracies.append(100 * ((features @ torch.cat(means).T).argmax(1) == labels).double().mean().item())
    return accuracies, sum(map(len, train + test))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backbone", default="vit_tiny_patch16_224.augreg_in21k_ft_in1k")
    backbone = parser.parse_args().backbone
    started = time.perf_counter()
    with tempfile.TemporaryDirectory() as scratch:
        ours = fscil_bench.run(
            "ncm", "cub200", backbone=backbone, device="cpu", cache_dir=scratch, results_dir=scratch
        )
    between = time.perf_counter()
    with fast_linear_layers():  # The store's kernels, so that the ratio is that of the loops alone.
        accuracies, passes = plain_loop(backbone)
    our_seconds, plain_seconds = between - started, time.perf_counter() - between
    print(f"fscil-bench: {our_seconds:.0f} s, {ours.cost.backbone_images} passes")
    print(f"plain loop: {plain_seconds:.0f} s, {passes} passes; ratio {plain_seconds / our_seconds:.1f}")
    gap = max(abs(session.accuracy - plain) for session, plain in zip(ours.sessions, accuracies, strict=True))
    print(f"largest difference in a session's accuracy: {gap:.3f}; our average {ours.metrics.average:.2f}")
