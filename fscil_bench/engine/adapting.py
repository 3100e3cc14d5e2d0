"""Trains an adaptation once for its code, its settings and the exact base images."""

from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from ..api.method import Adaptation
from ..api.session import Session
from ..features.backbone import Backbone
from ..support.terminal import say
from ..support.watching import outside_inputs
from . import stored_work


class Adapted(NamedTuple):
    weights: dict[str, Tensor]  # Those that it added or changed.
    trained_images: int
    reused_seconds: float


def adapt(adaptation: Adaptation, backbone: Backbone, session: Session, path: Path | None) -> Adapted:
    """`path` is where it is stored, if it may be."""
    if path and (stored := stored_work.read(path)):
        say("Using the stored adaptation of this backbone to these base images.")
        return Adapted(stored.tensors, stored.facts["trained_images"], stored.facts["seconds"])
    started, trained = session._clock(), session.backbone()
    with outside_inputs(type(adaptation)) as looked_outside:
        adaptation.attach(trained)
        adaptation.train(trained.to(backbone.mean.device), session)
    old = backbone.state_dict()
    weights = {
        name: tensor.cpu().contiguous()
        for name, tensor in trained.state_dict().items()
        if name not in old or not torch.equal(tensor, old[name])
    }
    if path and not looked_outside():
        seconds = session._clock() - started + session._resumed_seconds
        stored_work.write(path, weights, {"trained_images": session.trained_images, "seconds": seconds})
    return Adapted(weights, session.trained_images, session._resumed_seconds)
