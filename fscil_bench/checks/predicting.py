"""A prediction must depend on its own image alone, and leave no trace."""

import torch

from ..features.backbone import digest_of_tensors
from ..model import Model
from ..state import flatten
from .rig import Fault, Rig, require_alike


def batch(rig: Rig) -> None:
    model = rig.taught()
    together = rig.scores(model)
    alone = torch.cat([rig.scores(model, [picture]) for picture in rig.probes])
    require_alike(together, alone, "Scores depend on what else is in the batch. Use no batch statistics")


def order(rig: Rig) -> None:
    model = rig.taught()
    forward, backward = rig.scores(model), rig.scores(model, rig.probes[::-1])
    require_alike(forward, backward.flip(0), "Scores depend on the order of the test images")


def state(rig: Rig) -> None:
    def contents(model: Model) -> object:
        outline, tensors = flatten(model.method.state)
        return repr(outline), digest_of_tensors(tensors)

    def tested(model: Model) -> Model:
        before = contents(model)
        rig.scores(model)
        if contents(model) != before:
            raise Fault("Predicting changes `state`, so the method learns from the test set")
        return model

    untested = rig.scores(rig.taught())
    require_alike(untested, rig.scores(rig.taught(tested)), "Predicting changes later scores")
