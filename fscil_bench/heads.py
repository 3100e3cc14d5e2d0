"""Class means and cosine scores, which nearly every FSCIL method ends in."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize


def class_means(features: Tensor, labels: Tensor) -> Tensor:
    """[classes present, ...], in label order."""
    order, counts = labels.argsort(stable=True), labels.unique(return_counts=True)[1]
    return torch.stack([features[rows].mean(0) for rows in order.split(counts.tolist())])


class CosineHead(nn.Module):
    """16 times the cosine to a trained vector for each class."""

    def __init__(self, start: Tensor) -> None:
        super().__init__()
        self.weight = nn.Parameter(normalize(start))

    def forward(self, features: Tensor) -> Tensor:
        return 16 * normalize(features) @ normalize(self.weight).T
