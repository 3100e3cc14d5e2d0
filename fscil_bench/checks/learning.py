"""Learning must repeat, survive a save and load, and cope with the smallest sessions."""

from .. import model_file
from ..model import Model
from ..settings import Machine
from .rig import Rig, require_alike


def seed(rig: Rig) -> None:
    fault = "Two runs with one seed differ. Draw from `session.generator` or the global generators"
    require_alike(rig.scores(rig.taught()), rig.scores(rig.taught()), fault)


def save(rig: Rig) -> None:
    machine = Machine.parse({name: rig.flags[name] for name in Machine.names() if name in rig.flags})

    def reloaded(model: Model) -> Model:
        model_file.save(model, rig.scratch / "model")
        return model_file.load(rig.scratch / "model", machine, rig.method)

    fault = "Saving and loading changes the scores. Keep all that is learnt in `self.state`"
    require_alike(rig.scores(rig.taught()), rig.scores(rig.taught(reloaded)), fault)


def one_shot(rig: Rig) -> None:
    rig.scores(rig.taught(shot=1))


def one_way(rig: Rig) -> None:
    rig.scores(rig.taught(way=1))
