"""A run that was killed and resumed costs what an unbroken one does."""

import pytest
from torch import nn

from fscil_baselines.ncm import NearestClassMean
from fscil_bench import Schedule, train
from fscil_bench.blocks import checkpoint
from fscil_bench.engine.learner import Learner

STEPS = 6


@pytest.fixture
def world(monkeypatch):
    """A clock that gains a second with each step, and the readings at which a run is killed."""

    class World:
        now, kills = 0, ()

    monkeypatch.setattr(Learner, "clock", lambda _: World.now)
    monkeypatch.setattr(checkpoint, "LEAST_SECONDS", -1)

    def step(_self, _batch, _rows, _moment):
        if World.kills and World.kills[0] == World.now:
            World.kills = World.kills[1:]
            raise KeyboardInterrupt
        World.now += 1
        return {"loss": 0.0}

    monkeypatch.setattr("fscil_bench.blocks.steps.Stepper.step", step)
    return World


def train_briefly(session):
    train(session, "stage", nn.Linear(1, 1), 2, lambda *_: None, Schedule(STEPS, 0.1, 2))


class TrainsInTheBaseSession(NearestClassMean):
    name = "trains-first"

    def learn(self, session):
        if session.index == 0:
            train_briefly(session)
        super().learn(session)


class TrainsLater(NearestClassMean):
    name = "trains-later"

    def learn(self, session):
        if session.index == 2:
            train_briefly(session)
        super().learn(session)


ADAPTED = {"backbone": "toy-vit", "adapt": "adapter", "adapt_epochs": STEPS, "adapt_epoch_size": 2}


@pytest.mark.parametrize(
    ("method", "flags", "shared"),
    [(TrainsInTheBaseSession, {}, STEPS), (TrainsLater, {}, 0), ("ncm", ADAPTED, STEPS)],
)
def test_training_before_each_kill_is_counted(run, world, method, flags, shared):
    world.kills = (2, 5)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            run(method, **flags)
    resumed = run(method, **flags).cost
    assert (resumed.reused_seconds, resumed.learning_seconds) == (5, 1)
    another_draw = run(method, shot_seed=2, **flags).cost
    assert (another_draw.reused_seconds, another_draw.learning_seconds) == (shared, STEPS - shared)
