"""The core's own data sets and backbone, registered as a plugin's are."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from .datasets import cifar100, cub200, digits, imagenet_r, mini_imagenet
from .datasets.dataset import Dataset
from .features.backbone import Backbone
from .hookspecs import hookimpl


@hookimpl
def register_datasets() -> dict[str, Callable[[Path], Dataset]]:
    return {
        "cifar100": cifar100.load,
        "cub200": cub200.load,
        "digits": digits.load,
        "imagenet-r": imagenet_r.load,
        "mini-imagenet": mini_imagenet.load,
    }


@hookimpl
def register_backbones() -> dict[str, Callable[[], Backbone]]:
    return {"toy": toy}


class _Toy(Backbone):
    def encode(self, normalised: Tensor) -> tuple[Tensor, Tensor]:
        features = self.network(normalised).flatten(1)
        return features, features.unflatten(1, (2, -1))


def toy() -> Backbone:
    """A fixed projection of 8 x 8 pixels to 64 numbers, for tests. It needs no download."""
    projection = nn.Conv2d(3, 4, kernel_size=2, stride=2, bias=False)
    weights = np.random.RandomState(0).normal(scale=0.3, size=projection.weight.shape)
    projection.load_state_dict({"weight": torch.from_numpy(weights)})
    return _Toy("toy", projection, size=8)
