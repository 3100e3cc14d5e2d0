"""BiDist (Zhao et al., CVPR 2023): a tuned branch learns from two teachers, and a gate mixes it with one."""

import copy
from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from fscil_bench import CosineHead, Images, Schedule, Session, Uses, class_means, herding, train

from .cosine_start import FromCosine, StartOptions
from .family import SCALE, augmented, cosines, draws, mean_where
from .stages import tail, trainable_tail, with_maps

STEPS, EXEMPLARS, MOST_SHOTS, DISTILLED_SHOTS, TEMPERATURE, HIDDEN = 100, 50, 128, 5, 16, 64


class BiDistOptions(StartOptions):
    later_steps: int = Field(STEPS, ge=1, description="Of each later session.")
    later_lr: float = Field(1e-4, gt=0, description="Of the last stage and the head.")


def perceptron(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, outputs))


def gated(gate: nn.Module, base: Tensor, tuned: Tensor) -> tuple[Tensor, Tensor]:
    """The two branches' logits, mixed, and the gate's own logits for "base class" and "new class"."""
    choice = gate(torch.cat([base.softmax(1), tuned.softmax(1)], 1))
    return torch.lerp(base, tuned, choice.softmax(1)[:, 1:]), choice


def bilateral_loss(
    logits: tuple[Tensor, Tensor, Tensor],
    gate: nn.Module,
    rho: Tensor,
    labels: Tensor,
    is_new: Tensor,
    shots: int,
) -> Tensor:
    """`logits` are the base, previous and tuned branches'. The batch's first `shots` rows are the shots.

    `rho` is how far each image's teacher is the base branch, were its class not a base class.
    """
    base, previous, tuned = logits
    taught = slice(max(0, shots - DISTILLED_SHOTS), None)
    teacher = torch.lerp(previous, base, torch.where(is_new, rho, 1)[:, None])
    # Not the usual distillation, which would keep the gradient from `rho`.
    target, student = ((some[taught] / TEMPERATURE).log_softmax(1) for some in (teacher, tuned))
    divergence = (target.exp() * (target - student)).sum(1).mean()
    mixed, choice = gated(gate, base, tuned.detach())
    return (
        cross_entropy(tuned[:shots], labels[:shots])
        + 5 * cross_entropy(tuned[shots:], labels[shots:])
        + 100 * TEMPERATURE**2 * divergence
        + mean_where(1 - rho[taught], is_new[taught])
        + 5 * cross_entropy(mixed, labels)
        + 50 * cross_entropy(choice, is_new.long())
    )


class BiDist(FromCosine):
    """A frozen branch and a tuned one, mixed by a gate. One image of each class is kept."""

    name = "bidist"
    paper = "Zhao et al., 2023"
    uses = Uses(trains_backbone=True, replay=1)
    Options = BiDistOptions
    options: BiDistOptions
    quick_options: ClassVar = {"pretrain_epochs": 0, "later_steps": 1}

    def learn(self, session: Session) -> None:
        if session.index == 0:
            self.start(session)
            self.state |= {"tuned": copy.deepcopy(self.encoder), "base": len(session.classes)}
        for key, branch in (("means", "encoder"), ("rows", "tuned")):
            features = normalize(session.images.features(encoder=self.state[branch]))
            self.append(key, normalize(class_means(features, session.labels)))
        if session.index > 0:
            self.tune(session)
        session.keep(herding(session.images.features(encoder=self.state["tuned"]), session.labels, 1))

    def predict(self, images: Images) -> Tensor:
        base = SCALE * cosines(self.embed(images), self.state["means"])
        if "gate" not in self.state:
            return base
        tuned = SCALE * cosines(images.features(encoder=self.state["tuned"]), self.state["rows"])
        return gated(self.state["gate"], base, tuned)[0]

    def tune(self, session: Session) -> None:
        encoder, means, old_rows, base = (self.state[key] for key in ("encoder", "means", "rows", "base"))
        last, stage, head = tail(encoder), trainable_tail(self.state["tuned"]), CosineHead(old_rows)
        previous, likeness = copy.deepcopy(stage), means @ means[:base].T
        gate, trust = perceptron(2 * len(means), 2), perceptron(base, 1)
        labels, count = torch.cat([session.labels, session.replay.labels]), len(session.labels)
        shots, is_base = min(count, MOST_SHOTS), session.replay.labels.cpu() < base
        pools = [count + kind.nonzero()[:, 0] for kind in (is_base, ~is_base) if kind.any()]

        def loss(pixels: Tensor, rows: Tensor) -> Tensor:
            with torch.no_grad():  # The branches differ only in their last stage.
                features, maps = with_maps(encoder, last, pixels)
                teachers = SCALE * cosines(features, means), SCALE * cosines(previous(maps), old_rows)
            classes = labels[rows]
            rho = trust(likeness[classes])[:, 0].sigmoid()
            return bilateral_loss((*teachers, head(stage(maps))), gate, rho, classes, classes >= base, shots)

        steps, rate = self.length(self.options.later_steps, STEPS), self.options.later_lr
        facts = train(
            session,
            "tuning",
            nn.ModuleList([stage, head, gate, trust]),
            augmented(session.images + session.replay.images, encoder),
            loss,
            Schedule(
                1, rate, nesterov=True, decay="constant", steps=steps, frozen_norm=True, precision="float32"
            ),
            sampler=draws((torch.arange(count), shots), *((pool, EXEMPLARS // len(pools)) for pool in pools)),
            groups=[{"params": [*gate.parameters(), *trust.parameters()], "lr": 0.01}],
        )
        session.report(tuning=facts)
        self.state |= {"rows": head.weight.detach(), "gate": gate}
