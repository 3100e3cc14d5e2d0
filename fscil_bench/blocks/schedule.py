"""How long a stage trains and at what rate, and the flags that change it."""

import math
from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Literal, Self

import torch
from pydantic import Field, model_validator
from torch import nn

from ..support.options import Options

Precision = Literal["auto", "bfloat16", "float32"]
Decay = Callable[[float], float]  # From the share of the stage that is done to a factor on the rate.
Group = dict[str, Any]


@dataclass(frozen=True)
class Schedule:
    """SGD with momentum, or Adam. With "step" decay the rate drops to a quarter every 50 epochs."""

    epochs: int
    lr: float
    batch_size: int = 128
    weight_decay: float = 5e-4
    nesterov: bool = False
    decay: Literal["cosine", "step", "constant"] | Decay = "cosine"
    adam: bool = False
    epoch_size: int | None = None  # Inputs drawn in each epoch, if not all: it equalises two runs' steps.
    bfloat16: bool = False  # Mixed precision on a CPU too.
    _: KW_ONLY
    steps: int | None = None  # A budget that replaces `epochs`. The last epoch may be cut short.
    images: int | None = None  # Likewise, in inputs drawn. It is met to the nearest step.
    warmup: float = 0  # The rate rises for this many steps or, if under 1, for this share of them.
    clip: float | None = None  # The largest norm of the whole gradient.
    frozen_norm: bool = False  # Batch norm uses its stored statistics, and keeps them.
    momentum: float = 0.9
    precision: Precision = "auto"  # bfloat16 on a GPU that has it, and otherwise the run's.

    def rate(self, epoch: float) -> float:
        return self.lr * self.decayed(epoch, self.epochs)

    def decayed(self, epoch: float, epochs: float) -> float:
        if callable(self.decay):
            return self.decay(epoch / epochs)
        cosine = (1 + math.cos(math.pi * epoch / epochs)) / 2
        return {"cosine": cosine, "step": 0.25 ** (epoch // 50), "constant": 1}[self.decay]

    def warmed(self, step: int, steps: int) -> float:
        rising = self.warmup if self.warmup >= 1 else self.warmup * steps
        return min(1, (step + 1) / rising) if rising else 1

    def total_steps(self, epoch_steps: int, epoch_images: int) -> int:
        if self.steps is not None:
            return self.steps
        if self.images is not None:
            return max(1, round(self.images * epoch_steps / epoch_images))
        return self.epochs * epoch_steps

    def optimizer(self, model: nn.Module, groups: Iterable[Group] = ()) -> torch.optim.Optimizer:
        """For `groups`, and for the rest of the model's weights at the schedule's own settings."""
        listed = [group | {"params": list(group["params"])} for group in groups]
        grouped = {weight for group in listed for weight in group["params"]}
        rest = [weight for weight in model.parameters() if weight.requires_grad and weight not in grouped]
        every = [{"params": rest}, *listed]
        if self.adam:
            return torch.optim.Adam(every, self.lr, weight_decay=self.weight_decay, foreach=True)
        return torch.optim.SGD(
            every, self.lr, self.momentum, 0, self.weight_decay, self.nesterov, foreach=True
        )


def drops(factor: float, *shares: float) -> Decay:
    """A `decay` that multiplies the rate by `factor` at these shares of the stage, however long it is."""
    return lambda done: factor ** sum(done >= share for share in shares)


class TrainingOptions(Options):
    """The flags of a method that trains in the base session. One that is left out follows its paper."""

    epochs: int | None = Field(None, ge=1, description="Of the base session, if not the paper's.")
    image_budget: int | None = Field(
        None, ge=1, description="Images to train on in the base session, repeats counted. Replaces --epochs."
    )
    lr: float | None = Field(None, gt=0, description="Of the base session, if not the paper's.")
    batch_size: int | None = Field(None, ge=2, description="Of the base session, if not the paper's.")
    train_precision: Precision = Field("auto", description="'auto' is bfloat16 on a GPU, else --precision.")

    @model_validator(mode="after")
    def _one_length(self) -> Self:
        if self.image_budget and self.epochs != type(self).model_fields["epochs"].default:
            raise ValueError("Give --epochs or --image-budget, not both.")
        return self

    def schedule(self, paper: Schedule, share: float = 1) -> Schedule:
        """The paper's base schedule with these flags. One of several stages gets its `share` of a budget."""
        made = replace(
            paper,
            lr=self.lr or paper.lr,
            batch_size=self.batch_size or paper.batch_size,
            precision=paper.precision if self.train_precision == "auto" else self.train_precision,
        )
        if self.image_budget:
            return replace(made, steps=None, images=math.ceil(self.image_budget * share))
        return replace(made, epochs=self.epochs, steps=None, images=None) if self.epochs else made

    def is_short(self, paper: Schedule, images: int | None = None) -> bool:
        """For `short_schedule`. Without the number of base `images`, any budget counts as short."""
        if self.image_budget:
            return images is None or self.image_budget < paper.epochs * images
        return (self.epochs or paper.epochs) < paper.epochs
