import json
import math
import shutil

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from fscil_bench import class_means, linear
from fscil_lgp_cag2g import gnns
from fscil_lgp_cag2g.graph import dissimilarity, edge_weights
from fscil_lgp_cag2g.interactor import Interactor
from fscil_lgp_cag2g.layers import elu
from fscil_lgp_cag2g.losses import decoupling_loss, prototype_loss, view_gap
from fscil_lgp_cag2g.method import LgpCag2g
from fscil_lgp_cag2g.options import GraphOptions
from fscil_lgp_cag2g.v2v import VectorToVector
from helpers import start

QUICK = {"epochs": 3, "later_epochs": 3, "feature_size": 64}
# Graphs of two nodes in the plane. The nodes of A are 5 apart, those of B 1, and those of C coincide.
A = torch.tensor([[[3.0, 0], [0, 4]]])
B = torch.tensor([[[3.0, 0], [3, 1]]])
C = torch.tensor([[[1.0, 0], [1, 0]]])
EDGE_GAP = math.exp(-1) - math.exp(-5)
R_AB = math.sqrt(18) + math.sqrt(2) * EDGE_GAP


def test_edge_weights_and_dissimilarity_on_paper():
    assert edge_weights(A).flatten().tolist() == approx([1, math.exp(-5), math.exp(-5), 1])
    assert dissimilarity(A, torch.cat([A, B]))[0].tolist() == approx([0, R_AB])


def test_losses_on_paper():
    scores = dissimilarity(torch.cat([A, A]), torch.cat([A, B]))
    assert prototype_loss(scores, torch.tensor([0, 1])).item() == approx(
        math.log1p(math.exp(-R_AB)) + R_AB / 2
    )
    cosines = [0, 3 / math.sqrt(10), 3 / math.sqrt(10), 1]  # Each pair of nodes counts both ways.
    assert decoupling_loss(torch.cat([A, B, C]), torch.tensor([0, 1, 1, 2])).item() == approx(
        2 * sum(cosines) / 4
    )
    assert view_gap(torch.cat([A, A]), torch.cat([B, A])).item() == approx((18 + 2 * EDGE_GAP**2) / 2)


@given(st.integers(0, 999), st.integers(2, 16), st.sampled_from([0.01, 1, 10]))
def test_edge_weights_follow_their_definition(seed, count, scale):
    nodes = scale * torch.randn(2, count, 16, generator=torch.Generator().manual_seed(seed)) + 3
    expected = torch.exp(-(nodes[:, :, None] - nodes[:, None]).norm(dim=-1))
    torch.testing.assert_close(edge_weights(nodes), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("count", [1, 30])  # torch.cdist changes its algorithm at 25.
def test_gradients_are_finite_at_zero_distance(count):
    graphs = C.repeat(count, 1, 1).requires_grad_()
    dissimilarity(graphs, graphs.detach()).sum().backward()
    assert graphs.grad.isfinite().all()


@pytest.mark.parametrize("gnn", ["gat", "gcn"])
def test_the_total_loss_is_equation_26_with_the_joint_graph_only_in_the_squares(gnn):
    torch.manual_seed(0)
    method = LgpCag2g(GraphOptions(gnn=gnn, feature_size=32, lambda_=0.3, eta=0.7))
    method.state["width"] = 16
    plain, augmented, prototypes = torch.randn(5, 16), torch.randn(5, 16), torch.randn(3, 8, 4)
    net, targets = method.interactor, torch.tensor([0, 1, 2, 0, 1])
    joint = net.interact(torch.cat([net.local_features(plain), net.local_features(augmented)], 1))
    l_g, l_g_augmented = (
        prototype_loss(dissimilarity(net(x), prototypes), targets) for x in (plain, augmented)
    )
    l_c = l_g_augmented + view_gap(joint[:, :8], joint[:, 8:])
    total, _ = method.losses(plain, augmented, prototypes, targets)
    torch.testing.assert_close(total, l_g + 0.3 * decoupling_loss(prototypes, targets) + 0.7 * l_c)


def test_all_tokens_are_averaged_after_the_mlps():
    net, tokens = Interactor(16, 4, 8, gnns.NoGnn()), torch.randn(3, 5, 16)
    torch.testing.assert_close(net(tokens), torch.stack([net(token) for token in tokens.unbind(1)]).mean(0))


@pytest.mark.parametrize("segments", [2, 4, 6, 8, 12])
@pytest.mark.parametrize("width", [64, 192, 512, 768])
def test_any_segments_on_any_width(segments, width):
    nodes = LgpCag2g(GraphOptions(segments=segments)).new_interactor(width)(torch.randn(2, width))
    assert nodes.shape == (2, segments, {2: 512, 4: 256, 6: 172, 8: 128, 12: 84}[segments])


def test_frozen_prototypes_stay_bit_identical(run):
    kept, trained = [], []

    class Watched(LgpCag2g):
        def losses(self, plain, augmented, prototypes, targets):
            if not kept:
                trained.append(prototypes.detach().clone())
            return super().losses(plain, augmented, prototypes, targets)

        def learn(self, session):
            super().learn(session)
            kept.append(self.state["prototypes"].clone())

    run(Watched, prototype_iterations=2, reset_base=False, **QUICK)
    assert all(torch.equal(kept[-1][: len(earlier)], earlier) for earlier in kept)
    assert [torch.equal(step, kept[0]) for step in trained] == [False, False] + [True] * 10


def test_a_cold_a_half_filled_and_a_warm_store_give_one_result(run, tmp_path):
    cold = run("lgp-cag2g", **QUICK)
    shutil.rmtree(tmp_path / "cache")
    run("lgp-cag2g", validation=True, **QUICK)
    half, warm = run("lgp-cag2g", **QUICK), run("lgp-cag2g", **QUICK)
    assert cold.cost.backbone_images > half.cost.backbone_images > warm.cost.backbone_images == 0
    assert cold.outcome() == half.outcome() == warm.outcome()
    for session in json.loads(cold.to_json())["sessions"]:
        assert set(session["report"]) == {"steps", "loss_g", "loss_d", "loss_c", "edge_weight"}


@pytest.mark.parametrize(
    "flags",
    [
        *({"gnn": name} for name in [*gnns.GNNS, "pyg:TransformerConv"]),
        {"tokens": "mean", "view_gap": "mean", "reset_new": True},
        {"tokens": "all", "views": 2},
        {"eta": 0, "replay": 0, "prototype_iterations": 0},
    ],
    ids=str,
)
def test_each_variant_learns_digits(run, flags):
    assert run("lgp-cag2g", **QUICK | {"feature_size": 256} | flags).metrics.last > 50


def test_the_fast_layers_equal_torchs():
    x, weight, bias = (torch.randn(shape, requires_grad=True) for shape in [(3, 5, 16), (8, 16), (8,)])
    ours, theirs = elu(linear(x, weight, bias)), torch.nn.functional.elu(x @ weight.T + bias)
    probe = torch.randn_like(ours)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(
        *(torch.autograd.grad(out, [x, weight, bias], probe) for out in (ours, theirs))
    )
    assert torch.autograd.gradcheck(edge_weights, torch.rand(2, 4, 3, dtype=torch.double, requires_grad=True))


@pytest.mark.parametrize("kind", [LgpCag2g, VectorToVector])
@pytest.mark.parametrize("resets", [(True, False), (False, True)])
def test_a_reset_prototype_is_the_mean_of_its_trained_features(run, kind, resets):
    are_means = []

    class Watched(kind):
        def learn(self, session):
            super().learn(session)
            means = class_means(self.interactor(session.images.features()), session.labels)
            are_means.append(torch.allclose(self.state["prototypes"][session.classes], means, atol=1e-5))

    run(Watched, reset_base=resets[0], reset_new=resets[1], later_lr=1e-3, **QUICK)
    assert are_means == [resets[0]] + [resets[1]] * 3


def test_temperature_scales_distances_and_zero_leaves_no_edges():
    assert edge_weights(A, 5).flatten().tolist() == approx([1, 1 / math.e, 1 / math.e, 1])
    assert edge_weights(C, 0).flatten().tolist() == [1, 0, 0, 1]
    assert dissimilarity(A, B, 0).item() == approx(math.sqrt(18))
    assert view_gap(A, B, reduction="mean").item() == approx((18 + 2 * EDGE_GAP**2) / 4)


def test_the_graph_controls_start_at_one_scale_and_differ_in_their_edges():
    features, labels = torch.randn(200, 64, generator=torch.Generator().manual_seed(0)), torch.arange(200) % 4
    spreads, weights = [], []
    for temperature in (0, 1, 30):
        torch.manual_seed(0)
        method = LgpCag2g(GraphOptions(edge_temperature=temperature, feature_size=256))
        method.initialise(features, labels)
        outputs = method.interactor(features)
        spreads.append(outputs.var(0).sum().item())
        weights.append(method.losses(features, features, outputs[:4], labels)[1]["edge_weight"])
    assert spreads == approx([spreads[1]] * 3, rel=1e-4)
    assert 0 == weights[0] < weights[1] < 0.3 < 0.9 < weights[2]


def test_later_sessions_can_drop_the_contrastive_term_or_take_fresh_views(run):
    usual = run("lgp-cag2g", later_contrast=True, **QUICK)
    without = run("lgp-cag2g", later_contrast=False, **QUICK)
    fresh = run("lgp-cag2g", later_contrast=True, later_views=3, **QUICK)
    assert ["loss_c" in session.report for session in without.sessions] == [True, False, False, False]
    shots, replayed_base = 30, 4
    assert fresh.cost.backbone_images == 2 * (shots + replayed_base)
    assert usual.sessions[0] == fresh.sessions[0]
    assert usual.sessions[1].report != fresh.sessions[1].report


@pytest.mark.parametrize(
    ("method", "flags", "later"),
    [
        ("lgp-cag2g", {}, {"later_contrast": False, "later_views": 2, "later_epochs": 12, "reset_new": True}),
        ("lgp-cag2g", {"gnn": "gcn", "edge_temperature": 4}, {}),
        ("v2v", {}, {"later_lr": 1e-3}),
    ],
)
def test_the_base_session_is_shared_by_draws_and_later_options(run, tmp_path, method, flags, later):
    run(method, **QUICK | flags)
    other = QUICK | flags | later | {"shot_seed": 2}
    shared, alone = run(method, **other), run(method, cache_dir="other", **other)
    assert len(list(tmp_path.glob("cache/base-sessions/*/*.safetensors"))) == 1
    assert shared.outcome() == alone.outcome()


def test_a_new_process_reuses_a_base_session_with_layers_of_torch_geometric(run):
    run("lgp-cag2g", gnn="gcn", **QUICK)
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in QUICK.items()]
    place = ["--dataset=digits", "--backbone=toy", "--device=cpu", "--shot-seed=2"]
    process = start("run", "--method=lgp-cag2g", "--gnn=gcn", *place, *flags)
    _, messages = process.communicate(timeout=280)
    assert process.returncode == 0 and "Using the stored base session" in messages
