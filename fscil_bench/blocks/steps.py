"""One step of training, and the running means of its losses."""

import inspect
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from ..features.kernels import plain_attention
from ..support.terminal import Bar
from .precision import uses_bfloat16, with_any_kernel
from .schedule import Schedule

Loss = Callable[..., Tensor | tuple[Tensor, Mapping[str, Tensor]]]
NOTE_EVERY_SECONDS = 2


class Moment(NamedTuple):
    """Where a stage has got to. `epoch` and `step` count from 0, and `step` runs on across epochs."""

    epoch: int
    step: int
    epochs: int
    steps: int


class Stepper:
    def __init__(
        self,
        loss: Loss,
        schedule: Schedule,
        optimizer: Optimizer,
        scheduler: LRScheduler | None,
        epoch_steps: int,
        device: torch.device,
    ) -> None:
        self._loss, self._schedule, self._optimizer, self._scheduler = loss, schedule, optimizer, scheduler
        self._epoch_steps, self._device = epoch_steps, device
        self._rates = [group["lr"] for group in optimizer.param_groups]
        self._mixed = uses_bfloat16(schedule, device)
        self._kernels = plain_attention() if self._mixed and device.type == "cpu" else nullcontext()
        self._arguments = 3 if _required_arguments(loss) == 3 else 2

    def step(self, batch: Any, rows: Tensor, moment: Moment) -> dict[str, Tensor]:
        """Returns the loss and its terms, unread: reading makes a GPU wait."""
        terms = with_any_kernel(self._backward, batch, rows, moment)
        groups = self._optimizer.param_groups
        for group in groups:
            if moment.step >= group.get("until_step", moment.steps):
                for weight in group["params"]:
                    weight.grad = None
        if self._schedule.clip is not None:
            nn.utils.clip_grad_norm_([w for group in groups for w in group["params"]], self._schedule.clip)
        if self._scheduler is None:
            self._set_rates(moment)
        self._optimizer.step()
        if self._scheduler is not None:
            self._scheduler.step()
        return terms

    def _backward(self, batch: Any, rows: Tensor, moment: Moment) -> dict[str, Tensor]:
        with torch.autocast(self._device.type, torch.bfloat16, enabled=self._mixed), self._kernels:
            made = self._loss(*(batch, rows, moment)[: self._arguments])
        loss, terms = made if isinstance(made, tuple) else (made, {})
        self._optimizer.zero_grad()
        loss.backward()
        return {**terms, "loss": loss}

    def _set_rates(self, moment: Moment) -> None:
        schedule, length = self._schedule, self._epoch_steps
        decayed = schedule.decayed(moment.epoch + moment.step % length / length, moment.steps / length)
        for group, rate in zip(self._optimizer.param_groups, self._rates, strict=True):
            group["lr"] = rate * float(decayed) * schedule.warmed(moment.step, moment.steps)


class Tally:
    """Of one epoch."""

    def __init__(self, bar: Bar, epoch: int) -> None:
        self._bar, self._epoch = bar, epoch
        self._sums: dict[str, Any] = defaultdict(float)
        self._counts: dict[str, int] = defaultdict(int)
        self._note, self._noted = f"epoch {epoch + 1}", time.monotonic()

    def add(self, terms: Mapping[str, Tensor]) -> None:
        for name, term in terms.items():
            self._sums[name] += torch.as_tensor(term).detach().float().mean()
            self._counts[name] += 1
        if time.monotonic() - self._noted > NOTE_EVERY_SECONDS:
            self._note = f"epoch {self._epoch + 1}, loss {self.means()['loss']:.3f}"
            self._noted = time.monotonic()
        self._bar.advance(note=self._note)

    def means(self) -> dict[str, float]:
        return {name: total.item() / self._counts[name] for name, total in self._sums.items()}


def _required_arguments(loss: Loss) -> int:
    given = inspect.signature(loss.forward if isinstance(loss, nn.Module) else loss).parameters.values()
    return sum(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in given)
