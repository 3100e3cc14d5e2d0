"""The methods that adapt a ViT, on cases small enough for paper and on a toy ViT."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import normalize

import fscil_bench
from fscil_bench import UserError
from fscil_bench.blocks import checkpoint, steps
from fscil_bench.checks.rig import Rig
from fscil_bench.engine.builder import Builder
from fscil_bench.engine.settings import ModelSettings
from fscil_bench.features.toys import toy_vit
from fscil_vit import asp, coda_prompt, crops, dualprompt, l2p, smp, smp_lora
from helpers import write_digits

DIM = 32
AXES = torch.eye(DIM)
close = torch.testing.assert_close


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def pixels(count):
    return torch.rand(count, 3, 16, 16)


def taught(method, folder, between=lambda learner: learner, **flags):
    return Rig(method, {"device": "cpu"} | flags, folder).taught(between)


def test_l2p_takes_each_images_four_nearest_keys():
    vit = l2p.L2pViT(toy_vit())
    vit.keys.data = 3 * AXES[:10]
    queries = torch.stack([AXES[:4].sum(0), 3 * AXES[9] + 2 * AXES[8] + AXES[7] + AXES[6] + AXES[20]])
    assert [set(row) for row in vit.nearest(queries)[1].tolist()] == [{0, 1, 2, 3}, {6, 7, 8, 9}]
    # The cosines sum to 4/2 for the first image and to 7/4 for the second.
    assert vit.key_loss(queries).item() == pytest.approx(-(2 + 1.75) / 2)


def test_a_pool_loss_is_cross_entropy_less_the_keys_cosine():
    vit, image = dualprompt.DualViT(toy_vit()).train(), pixels(1)
    vit.keys.data = toy_vit()(image).detach()
    loss, _ = vit.loss(vit.new_head(5), image, torch.tensor([2]))
    assert loss.item() == pytest.approx(math.log(5) - 1, abs=1e-5)


def test_dualprompt_trains_the_newest_expert_and_tests_with_the_nearest():
    vit = dualprompt.DualViT(toy_vit())
    vit.add_expert()
    close(vit.experts[1], vit.experts[0])
    vit.experts.data[1].normal_()
    vit.keys.data = AXES[:2].clone()
    tokens, queries = vit.embedded(pixels(2)), AXES[:2]
    forced, chosen = vit.train().prompted(tokens, queries), vit.eval().prompted(tokens, queries)
    close(chosen[1], forced[1])
    assert not torch.allclose(chosen[0], forced[0], atol=1e-2)
    assert vit.key_loss(3 * AXES[:1] + 4 * AXES[1:2]).item() == pytest.approx(-0.8)


def test_coda_weighs_components_by_the_attended_querys_cosine():
    vit = coda_prompt.CodaViT(toy_vit())
    parts = {
        vit.keys: torch.stack([AXES[0], -AXES[0]]),
        vit.attention: torch.stack([torch.ones(DIM), AXES[0]]),
        vit.prompts: torch.tensor([[10.0], [1.0]]).expand(2, 8 * DIM),
    }
    for part, rows in parts.items():
        part.newest = nn.Parameter(rows.expand(5, -1, -1))
    # The cosines are 3/5 and, once attention has removed the 4, -1.
    close(vit.prefixes(3 * AXES[:1] + 4 * AXES[1:2]), torch.full((5, 1, 8, DIM), 0.6 * 10 - 1))


def test_codas_new_components_are_orthonormal_to_trained_ones():
    earlier = torch.randn(5, 4, 8)
    new = coda_prompt.orthonormal_to(earlier, 3)
    close(new @ new.mT, torch.eye(3).expand(5, 3, 3))
    close(new @ earlier.mT, torch.zeros(5, 3, 4))
    with pytest.raises(UserError, match="9 components cannot be orthogonal in 8"):
        coda_prompt.orthonormal_to(earlier, 5)


@pytest.mark.parametrize(
    ("method", "read"),
    [("dualprompt", lambda vit: vit.experts), ("coda-prompt", lambda vit: vit.prompts().transpose(0, 1))],
)
def test_later_sessions_leave_earlier_prompts_and_head_rows_alone(tmp_path, method, read):
    seen = []

    def note(learner):
        state = learner.method.state
        seen.append([read(state["vit"]).detach().clone(), state["weights"].clone()])
        return learner

    taught(method, tmp_path, note)
    for first, last in zip(seen[0], seen[-1], strict=True):
        assert len(last) > len(first)
        assert torch.equal(last[: len(first)], first)


def test_asps_divergence_and_anchors():
    mean, deviation = torch.tensor([[2.0, 0], [0, 0]]), torch.tensor([[1, math.e], [1, 1]])
    # The first row has 2 from its mean and (e^2 - 3)/2 from its deviation; the second has nothing.
    assert asp.divergence(mean, deviation).item() == pytest.approx((2 + (math.e**2 - 3) / 2) / 2)
    features = torch.tensor([[1.0, 0], [1, 1], [0, 1], [-1, 2], [-1, -2], [-3, 0]])
    assert asp.most_typical(features, torch.tensor([0, 0, 0, 1, 1, 1])).tolist() == [1, 5]


def test_asps_loss_adds_the_pull_to_the_anchor_and_the_divergence():
    vit, images = asp.AspViT(toy_vit()), pixels(2)
    for layer, bias in ((vit.to_mean[1], 0), (vit.to_deviation[1], -15)):  # A deviation of e^-20.
        nn.init.zeros_(layer.weight)
        nn.init.constant_(layer.bias, bias)
    model = asp.AspTraining(vit, 2, asp.AspOptions())
    model.head.weight.data.fill_(1)
    model.anchor_tokens = vit.embedded(images)
    first, second = normalize(vit.prompted(model.anchor_tokens, model.anchor_queries))
    loss, terms = model.loss(images, torch.tensor([0, 0]))  # The first image is its own anchor.
    pull, kl = (1 - first @ second).item() / 2, 3 * DIM * (40 - 1) / 2
    assert terms["anchor"].item() == pytest.approx(pull, abs=1e-5)
    assert loss.item() == pytest.approx(math.log(2) + 0.1 * pull + 0.001 * kl, abs=1e-5)


@pytest.mark.parametrize("spread", [0, 0.5])
def test_asps_learned_tokens_start_with_the_given_spread(spread):
    model = asp.AspTraining(asp.AspViT(toy_vit()), 2, asp.AspOptions(start_spread=spread))
    assert model.vit.shared.std().item() == pytest.approx(spread, rel=0.2)


def test_a_short_asp_searches_as_many_images_for_anchors_as_it_trains_on(tmp_path):
    rig = Rig("asp", {"device": "cpu", "image_budget": 30, "batch_size": 10}, tmp_path)
    builder = Builder("asp", ModelSettings, rig.flags)
    base = rig.data.train[np.flatnonzero(rig.data.train.labels < 4)[:60]]
    report = builder.learner("resize").learn(list("abcd"), base)
    assert (report["forward_passes"], report["backward_passes"]) == (3 * 30 + 30, 30)


def test_smps_margin_loss():
    branch, image = smp_lora.Branch(toy_vit(), rank=2, classes=2), pixels(1)
    feature = toy_vit()(image).detach()
    branch.head.weight.data, branch.head.margin = torch.cat([feature, feature]), 0.2
    # Both cosines are 1, so the logits differ by 16 x 0.2.
    assert branch.loss(image, torch.tensor([0])).item() == pytest.approx(
        math.log(1 + math.exp(3.2)), abs=1e-4
    )


def test_smp_merges_in_proportion_to_fisher_information():
    first, second = torch.tensor([4.0, 0]), torch.tensor([0, 8.0])
    close(smp_lora.blended(first, second, torch.tensor(3.0), torch.tensor(1.0)), torch.tensor([3.0, 2]))
    close(smp_lora.blended(first, second, torch.tensor(0.0), torch.tensor(0.0)), torch.tensor([2.0, 4]))


def test_smps_fisher_is_that_of_a_dense_update_without_the_margin():
    branch, images, labels = (
        smp_lora.Branch(toy_vit(), rank=2, classes=2),
        pixels(4),
        torch.tensor([0, 0, 1, 1]),
    )
    for lora in branch.loras.values():
        lora.up.weight.data.normal_(std=0.1)
    dense = torch.zeros(DIM, DIM, requires_grad=True)
    hook = branch.loras[2, "v"].register_forward_hook(lambda _, given, out: out + given[0] @ dense.T)
    squares = [
        torch.autograd.grad(branch.loss(*batch), dense)[0] ** 2
        for batch in zip(images.split(2), labels.split(2), strict=True)
    ]
    hook.remove()

    class Given:
        def __getitem__(self, rows):
            return SimpleNamespace(pixels=images[rows].split)

    session = SimpleNamespace(images=Given(), labels=labels, track=lambda items, _: items)
    branch.head.margin = 0.2
    norms = branch.fisher_norms(session, torch.arange(4), 2)
    assert norms[2, "v"].item() == pytest.approx((sum(squares) / 2).norm().item(), rel=1e-3)


def test_smp_keeps_the_likelier_half_of_its_draws():
    draws = smp.likeliest(torch.tensor([[10.0]]), torch.tensor([[[2.0]]]), 4000)
    # Half of a Gaussian lies within 0.6745 deviations.
    assert (draws - 10).abs().max().item() == pytest.approx(2 * 0.6745, rel=0.05)
    factor = smp.covariance_factor(torch.tensor([[1.0, 2], [-1, -2]]))
    close(factor @ factor.T, torch.tensor([[2.001, 4], [4, 8.001]]))


def test_a_later_smp_class_borrows_its_nearest_base_classs_covariance():
    method = smp.Smp()
    means = torch.tensor([[1.0, 0], [0, 1], [0.1, 5]])
    factors = torch.stack([torch.eye(2), torch.zeros(2, 2)])
    method.state = {"means": means, "factors": factors, "margin_rows": -means[:2]}
    drawn = method.old_features(4)
    close(drawn[1], torch.tensor([[0, 1.0], [0, 1], [0, -1], [0, -1]]))
    close(drawn[2], means[2].expand(4, 2))


def test_the_smp_adaptation_changes_only_keys_and_values_and_as_the_method_does(tmp_path):
    adapted = taught("ncm", tmp_path, adapt="smp").encoder.backbone.state_dict()
    own, frozen = taught("smp", tmp_path).method.state["backbone"].state_dict(), toy_vit().state_dict()
    changed = {name for name in frozen if not torch.equal(adapted[name], frozen[name])}
    assert changed == {f"network.blocks.{block}.attn.qkv.weight" for block in range(6)}
    for name in changed:
        assert torch.equal(adapted[name][:DIM], frozen[name][:DIM])
        assert torch.equal(adapted[name], own[name])


def test_crops_on_the_device_stay_inside_the_image_and_half_are_flipped():
    across = ((torch.arange(32) + 0.5) / 32).expand(32, 32)
    made = crops.crop_batch(torch.stack([across, across.T]).expand(2000, 2, 32, 32))
    widths, heights = made[:, 0, 0, 23] - made[:, 0, 0, 7], made[:, 1, 23, 0] - made[:, 1, 7, 0]
    areas = 4 * widths.abs() * heights
    assert 0.049 < areas.min() < 0.06 and 0.95 < areas.max() < 1.001
    assert (widths < 0).float().mean().item() == pytest.approx(0.5, abs=0.05)
    close(made[:, 1, 29, 0] - made[:, 1, 2, 0], heights * 27 / 16)  # A crop past the edge would flatten.


@pytest.mark.parametrize("method", ["l2p", "dualprompt", "coda-prompt", "asp", "smp"])
def test_an_interrupted_run_resumes_to_the_same_scores(tmp_path, monkeypatch, method):
    flags = {"device": "cpu", "image_budget": None, "epochs": 2, "batch_size": 32}
    rig = Rig(method, flags | ({} if method == "asp" else {"later_epochs": 2}), tmp_path)
    monkeypatch.setattr(checkpoint, "LEAST_SECONDS", -1)
    whole, step, stopped = rig.scores(rig.taught(way=4)), steps.Stepper.step, set()

    def stop_once_in_each_stage(self, batch, rows, moment):
        if moment.epoch == 1 and (stage := self._schedule.batch_size) not in stopped:
            stopped.add(stage)
            raise KeyboardInterrupt
        return step(self, batch, rows, moment)

    monkeypatch.setattr(steps.Stepper, "step", stop_once_in_each_stage)
    monkeypatch.setattr("fscil_bench.engine.learner.Learner.drop_checkpoints", lambda self: None)
    resumed = []
    monkeypatch.setattr(checkpoint, "say", resumed.append)
    for _ in range(1 if method == "asp" else 2):
        with pytest.raises(KeyboardInterrupt):
            rig.taught(way=4)
    assert torch.equal(rig.scores(rig.taught(way=4)), whole)
    assert "Resuming after epoch 1." in resumed


@pytest.mark.parametrize(
    ("method", "flags"),
    [
        (
            "l2p",
            {"head": "means", "epochs": 30, "lr": 0.03},
        ),  # Its feature is the prompts', so must be learnt.
        ("dualprompt", {"head": "means"}),
        ("coda-prompt", {"head": "means", "components": 2}),
        ("asp", {}),
        ("smp", {"draws": 8}),
    ],
)
def test_teach_twice_and_predict(tmp_path, method, flags):
    base = write_digits(tmp_path / "base", {"zero": 8, "one": 8})
    fscil_bench.teach("model", base, method, backbone="toy-vit", **{"epochs": 1} | flags)
    fscil_bench.teach("model", write_digits(tmp_path / "later", {"two": 4}, first=2))
    answers = fscil_bench.predict("model", base, tmp_path / "later")
    right = [answer.label for answer in answers if f"/{answer.label}/" in answer.path]
    assert len(right) > len(answers) / 2 and set(right) == {"zero", "one", "two"}


def test_refusals(tmp_path, run):
    with pytest.raises(UserError, match="number of future classes"):
        fscil_bench.teach("model", write_digits(tmp_path / "base", {"zero": 2, "one": 2}), "coda-prompt")
    for method in ("l2p", "smp"):
        with pytest.raises(UserError, match=r"not a (plain )?ViT"):
            run(method, backbone="toy-resnet")


@pytest.mark.parametrize("method", ["l2p", "dualprompt", "coda-prompt"])
def test_the_second_head_encodes_nothing(tmp_path, monkeypatch, method):
    def scores(head):
        rig = Rig(method, {"device": "cpu", "head": head}, tmp_path)
        return rig.scores(rig.taught(way=4))

    linear = scores("linear")
    monkeypatch.setattr("fscil_bench.features.store.Encoder._encode", None)
    assert not torch.allclose(scores("means"), linear)


@pytest.mark.parametrize("make", [l2p.L2pViT, dualprompt.DualViT, asp.AspViT])
def test_a_given_query_changes_no_feature(make):
    vit, images = make(toy_vit()).eval(), pixels(3)
    close(vit.outputs_given(images, toy_vit()(images))[0], vit(images), atol=1e-4, rtol=0)
