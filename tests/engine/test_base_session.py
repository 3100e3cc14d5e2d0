"""The base session is learnt once, and only where that changes nothing."""

import os
import random
import sys

import numpy as np
import pytest
import torch
from torch.nn.functional import normalize
from torch.utils.data import DataLoader

from fscil_baselines.ncm import NearestClassMean
from fscil_bench import Options, Uses, class_means
from helpers import assert_refused


class Powers(Options):
    base: float = 1
    later: float = 1


class Powered(NearestClassMean):
    name, Options = "powered", Powers

    def learn(self, session):
        print(f"learning {session.index}")
        power = self.options.later if session.index else self.options.base
        means = class_means(session.images.features(), session.labels) + 0.01 * torch.randn(64)
        self.append("means", normalize(means.sign() * means.abs() ** power))
        session.report(noise=torch.rand(()))


class DumpsItsOptions(Powered):
    def learn(self, session):
        super().learn(session)
        self.state["means"] *= sum(self.options.model_dump().values())


class CopiesAnOption(Powered):
    def configure(self):
        self.scale = self.options.later

    def learn(self, session):
        super().learn(session)
        self.state["means"] *= self.scale


class KeepsStateAside(Powered):
    def learn(self, session):
        super().learn(session)
        self.sessions = getattr(self, "sessions", 0) + 1
        self.state["means"][0] *= self.sessions


class SharesMemory(Powered):
    def learn(self, session):
        super().learn(session)
        if session.index == 0:
            self.state["scales"] = torch.ones(10)
            self.state["first"] = self.state["scales"][:1]
        self.state["first"] += 1
        self.state["means"] *= self.state["scales"][: len(self.state["means"]), None]


class SeesThePool(Powered):
    uses = Uses(unlabeled=3)


class ReadsAFile(Powered):
    def learn(self, session):
        super().learn(session)
        self.state["means"][0] *= float(np.loadtxt("scale.txt"))


class WritesAFile(Powered):
    def learn(self, session):
        super().learn(session)
        torch.save(self.state["means"], "means.pt")


class ReadsTheEnvironment(Powered):
    def learn(self, session):
        super().learn(session)
        self.state["means"][0] *= float(os.environ.get("SCALE", 1))


class HooksAGradient(Powered):
    def learn(self, session):
        super().learn(session)
        self.module("head", lambda: torch.nn.Linear(1, 1)).weight.register_hook(torch.neg)


class HoldsTheUnusual(Powered):
    def learn(self, session):
        super().learn(session)
        self.module("memory", lambda: torch.nn.GRU(2, 2))
        self.state["sparse"] = torch.eye(2).to_sparse()


class ImportsAsItLearns(Powered):
    def learn(self, session):
        from torchvision.ops.misc import FrozenBatchNorm2d

        super().learn(session)
        self.module("norm", lambda: FrozenBatchNorm2d(1))


class TrainsAPlainTensor(Powered):
    short_schedule = property(lambda self: True)

    def learn(self, session):
        super().learn(session)
        self.state.setdefault("scale", torch.ones(1, requires_grad=True)).sum().backward()


class ReadsInAWorker(Powered):
    def learn(self, session):
        super().learn(session)
        loader = DataLoader(
            [0], collate_fn=lambda _: self.options.later, num_workers=1, multiprocessing_context="fork"
        )
        self.state["means"][0] *= next(iter(loader))


@pytest.fixture
def learnt(run, capsys):
    """Whether the base session was learnt. The result must be that of an empty cache either way."""

    def learnt(method, **flags):
        capsys.readouterr()
        shared = run(method, **flags)
        printed = capsys.readouterr().out
        assert (
            shared.outcome()
            == run(method, cache_dir=f"empty{random.SystemRandom().random()}", **flags).outcome()
        )
        return "learning 0" in printed

    return learnt


def test_draws_and_later_options_reuse_it_and_nothing_else_does(learnt):
    assert learnt(Powered)
    assert not any(
        learnt(Powered, **flags) for flags in ({"shot_seed": 2}, {"later": 2}, {"way": 3, "shot": 2})
    )
    assert all(learnt(Powered, **flags) for flags in ({"base": 2}, {"seed": 1}, {"base_classes": 6}))


@pytest.mark.parametrize("method", [DumpsItsOptions, CopiesAnOption, ReadsInAWorker])
def test_an_option_counts_however_it_is_read(learnt, method):
    assert [learnt(method), learnt(method, shot_seed=2), learnt(method, later=2)] == [True, False, True]


@pytest.mark.parametrize(
    "method",
    [
        KeepsStateAside,
        SharesMemory,
        SeesThePool,
        ReadsAFile,
        WritesAFile,
        ReadsTheEnvironment,
        HooksAGradient,
        HoldsTheUnusual,
    ],
)
def test_what_would_not_come_back_the_same_is_learnt_again(learnt, tmp_path, method):
    for draw in (1, 2):
        (tmp_path / "scale.txt").write_text(str(draw))
        assert learnt(method, shot_seed=draw)


def test_a_tensor_that_trains_comes_back_as_one(learnt):
    assert [learnt(TrainsAPlainTensor), learnt(TrainsAPlainTensor, shot_seed=2)] == [True, False]


def test_one_that_names_code_not_yet_imported_is_learnt_again(learnt, monkeypatch):
    assert learnt(ImportsAsItLearns)
    monkeypatch.delitem(sys.modules, "torchvision.ops.misc")
    assert learnt(ImportsAsItLearns, shot_seed=2)


def test_a_damaged_one_is_learnt_again(learnt, tmp_path):
    learnt(Powered)
    [stored] = tmp_path.glob("cache/base-sessions/*/*")
    stored.write_bytes(stored.read_bytes()[:-4] + b"abcd")
    assert learnt(Powered)


def test_reused_training_still_counts_in_the_cost(run):
    first, second = (run("d-cosine", epochs=2, shot_seed=draw).cost for draw in (1, 2))
    assert first.trained_images == second.trained_images == [2 * 481, 0, 0, 0]
    assert first.reused_seconds == 0 < second.reused_seconds


def test_rerun_trusts_neither_stored_training_nor_stored_features(run, cli, tmp_path, monkeypatch):
    run("ncm")
    [path] = tmp_path.glob("results/*.json")
    with monkeypatch.context() as patch:
        patch.setattr("fscil_baselines.ncm.class_means", lambda *data: -class_means(*data))
        assert_refused(cli("rerun", path), "A session differs")
    from fscil_bench.features.shelf import Shelf

    real = Shelf.add
    with monkeypatch.context() as patch:
        patch.setattr(
            Shelf, "add", lambda self, ids, rows: real(self, ids, {k: 2 * v for k, v in rows.items()})
        )
        run("ncm", cache_dir="spoilt")
    assert_refused(cli("rerun", path, "--cache-dir", "spoilt"), "fresh")


STEPS = """
from torch.nn.functional import normalize
from fscil_bench import Adaptation, Backbone, Method, Uses, class_means, hookimpl
from fscil_bench.features.toys import toy

def clip(module, inputs, output):
    return output.clamp(min={cut})

class Clip(Adaptation):
    name = "clip"
    def attach(self, backbone):
        backbone.network.register_forward_hook(clip)
    def train(self, backbone, session):
        backbone.network.weight.data[:{zeroed}] = 0

class Strided(Method):
    name, uses = "strided", Uses(trains_backbone=True)
    def learn(self, session):
        if session.index == 0:
            self.state["encoder"] = session.backbone()
            self.state["encoder"].network.stride = ({stride}, {stride})
        features = session.images.features(encoder=self.state["encoder"])
        self.append("means", normalize(class_means(features, session.labels)))
    def predict(self, images):
        return normalize(images.features(encoder=self.state["encoder"])) @ self.state["means"].T

def own():
    backbone = toy()
    backbone.network.padding = ({padding}, {padding})
    return backbone

@hookimpl
def register_backbones():
    return dict(own=own)
"""


@pytest.mark.parametrize("seed", range(2))
def test_any_sequence_of_methods_adaptations_and_edits_gives_the_results_of_an_empty_store(
    run, tmp_path, seed
):
    chance, values = (
        random.Random(seed),
        {"cut": [0, 1], "zeroed": [0, 1], "stride": [2, 6], "padding": [0, 1]},
    )
    code = {name: choices[0] for name, choices in values.items()}
    for step in range(10):
        edited = chance.choice(list(values))
        code[edited] = chance.choice(values[edited])
        (tmp_path / "mine.py").write_text(STEPS.format(**code))
        choices = {"method": ["ncm", "strided"], "adapt": [None, "clip"], "backbone": ["toy", "own"]}
        flags = {name: chance.choice(options) for name, options in choices.items()}
        flags |= {"plugin": "mine.py", "shot_seed": chance.randrange(2), "validation": True}
        assert run(**flags).outcome() == run(**flags, cache_dir=f"empty{step}").outcome()
    assert not list(tmp_path.glob("results/*earlier*"))
