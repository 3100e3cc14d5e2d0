"""Stored features serve only the computation that made them."""

import copy
import hashlib
import json

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from fscil_bench import Backbone, UserError
from fscil_bench.api.state import private_copy
from fscil_bench.data.views import render
from fscil_bench.features import identity, loading, store
from fscil_bench.features.settings import BackboneSettings
from fscil_bench.features.store import Encoder, Store
from fscil_bench.features.toys import toy, toy_vit
from fscil_bench.support.files import digest_of
from helpers import TINY, digit_data

PICTURES = digit_data().train.pictures[:12]


def encoder(folder, backbone, precision="float32"):
    return Encoder(backbone, "resize", Store(folder), precision)


def right(backbone, pictures=PICTURES):
    pixels = np.stack([render(picture, backbone.size, "resize") for picture in pictures])
    return backbone.eval()(torch.tensor(pixels).permute(0, 3, 1, 2) / 255).detach()


def assert_right(folder, backbone):
    torch.testing.assert_close(
        encoder(folder, backbone).features(PICTURES), right(backbone), atol=1e-4, rtol=0
    )


def clamp(cut):
    return lambda b: b.network.norm.register_forward_hook(lambda _, __, output: output.clamp(min=cut))


def unsaved(value):
    def change(backbone):
        backbone.network.norm.register_buffer("shift", torch.tensor(value), persistent=False)
        backbone.network.norm.register_forward_hook(lambda module, _, output: output + module.shift)

    return change


def on_grey_images_only(backbone):
    """The probe is coloured, so only the structure shows this."""
    backbone.network.patch_embed.register_forward_pre_hook(
        lambda _, inputs: -inputs[0] if torch.equal(inputs[0][:, 0], inputs[0][:, 1]) else None
    )


CHANGES = [
    clamp(0.0),
    clamp(0.5),
    unsaved(1.0),
    unsaved(2.0),
    on_grey_images_only,
    lambda b: b.set_pool("avg"),
    lambda b: b.set_input_size(24),
    lambda b: setattr(b.network.norm, "eps", 0.5),
    lambda b: setattr(b.network.blocks[0].mlp, "act", nn.ReLU()),
    lambda b: setattr(b.network.blocks[1], "forward", lambda tokens: tokens),
    lambda b: b.network.norm.weight.data.neg_(),  # Which no version counter sees.
]


def test_each_change_gets_its_own_features(tmp_path):
    assert_right(tmp_path, toy_vit())
    for change in CHANGES:
        change(changed := toy_vit())
        assert not torch.allclose(right(changed), right(toy_vit()), atol=1e-3)
        assert_right(tmp_path, changed)
    assert_right(tmp_path, toy_vit())


def test_changes_pile_up_on_one_backbone_in_one_store(tmp_path):
    first, chance = encoder(tmp_path, toy_vit()), np.random.RandomState(0)
    for _ in range(3):
        backbone = toy_vit()
        for index in chance.permutation(len(CHANGES))[:5]:
            CHANGES[index](backbone)
            found = first.with_backbone(backbone).features(PICTURES)
            torch.testing.assert_close(found, right(backbone), atol=1e-4, rtol=0)


def test_an_edited_backbone_gets_its_own_features_and_a_comment_changes_nothing(tmp_path):
    def edited(line):
        scope = {"Backbone": Backbone, "__name__": "mine"}
        exec(f"class Mine(Backbone):\n def encode(self, x):\n  {line}\n  return x.flatten(1), x[:, 0]", scope)
        return scope["Mine"]("mine", nn.Identity(), 8)

    assert_right(tmp_path, edited("x = x * 2"))
    assert_right(tmp_path, edited("x = x * 3"))
    assert not encoder(tmp_path, edited("x = x * 2  # Twice.")).missing(PICTURES)


def test_a_change_in_a_library_gets_its_own_features_and_spoils_none(tmp_path, monkeypatch):
    early = encoder(tmp_path, toy_vit())
    early.fill(PICTURES[:4])
    with monkeypatch.context() as patch:
        patch.setattr(timm.layers.Mlp, "forward", lambda self, x: self.fc2(self.fc1(x)))
        assert_right(tmp_path, toy_vit())
        early.fill(PICTURES)
    assert len(encoder(tmp_path, toy_vit()).missing(PICTURES)) == 8
    assert_right(tmp_path, toy_vit())


def test_a_copy_and_another_processors_rounding_share_the_features(tmp_path, monkeypatch):
    first = encoder(tmp_path, toy_vit())
    first.fill(PICTURES)
    assert not first.with_backbone(private_copy(first.backbone).train().requires_grad_(False)).missing(
        PICTURES
    )
    real = identity.probe
    monkeypatch.setattr(identity, "probe", lambda *a: {k: v * (1 + 3e-6) for k, v in real(*a).items()})
    assert not encoder(tmp_path, toy_vit()).missing(PICTURES)


def test_unchanged_weights_are_not_hashed_again(tmp_path, monkeypatch):
    first = encoder(tmp_path, toy_vit())
    monkeypatch.setattr(Backbone, "digest", None)
    assert first.with_backbone(copy.deepcopy(first.backbone)).weights == first.weights


@given(st.integers(0, 63), st.integers(0, 63), st.integers(0, 7))
def test_the_gpu_checksum_sees_flipped_bits_and_swaps(first, second, bit):
    content = torch.arange(64, dtype=torch.uint8)
    flipped, swapped = content.clone(), content.clone()
    flipped[list({first, second})] ^= 1 << bit
    swapped[[first, second]] = content[[second, first]]
    assert identity.weighted_sums(flipped) != identity.weighted_sums(content)
    assert (identity.weighted_sums(swapped) == identity.weighted_sums(content)) == (first == second)


def write_as_released(cache, backbone, pictures, features):
    key = {"backbone": backbone.name, "weights": backbone.digest(), "decoder": 1, "size": backbone.size}
    key |= {"framing": "resize", "view": 0, "tokens": "cls+mean", "precision": "float32"}
    folder = cache / "features" / digest_of(key)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "key.json").write_text(json.dumps(key))
    digests = torch.tensor([list(picture.digest) for picture in pictures], dtype=torch.uint8)
    content = safetensors.torch.save({"digests": digests, **features})
    (folder / f"{hashlib.sha256(content).hexdigest()[:32]}.safetensors").write_bytes(content)


def test_a_released_store_stays_valid_but_for_its_poisoned_pieces(tmp_path, monkeypatch):
    backbone, pictures = loading.load(TINY, BackboneSettings(input_size=32), {}, 0), PICTURES[:8]
    pixels = torch.tensor(np.stack([render(p, 32, "resize") for p in pictures])).permute(0, 3, 1, 2) / 255
    pooled, tokens = (output.detach().contiguous() for output in backbone.outputs(pixels))
    write_as_released(tmp_path, backbone, pictures[:5], {"cls": pooled[:5], "mean": tokens[:5].mean(1)})
    write_as_released(
        tmp_path, backbone, pictures[5:], {"cls": pooled[5:].relu(), "mean": tokens[5:].mean(1)}
    )
    first = encoder(tmp_path, private_copy(backbone))
    found = first.features(pictures)
    assert torch.equal(found[:5], pooled[:5]) and first.store.encoded_images == 3
    torch.testing.assert_close(found, pooled, atol=1e-3, rtol=0)
    monkeypatch.setattr(store, "Pass", None)  # The verdicts are kept.
    assert torch.equal(encoder(tmp_path, backbone).features(pictures), found)


def test_an_audit_finds_one_spoilt_piece_and_the_store_heals(tmp_path):
    spoiler = encoder(tmp_path, toy())
    spoiler.fill(PICTURES[:9])
    encoder(tmp_path, toy()).audit(PICTURES, "cls", 0)
    wrong = {"cls": right(toy(), PICTURES[9:]) * 1.01, "mean": torch.zeros(3, 32)}
    spoiler._shelf("cls", 0).add([picture.digest for picture in PICTURES[9:]], wrong)
    auditing = encoder(tmp_path, toy())
    auditing.store.audits = True
    with pytest.raises(UserError, match=r"1 of 2 stored pieces .* disagree with fresh"):
        auditing.with_backbone(toy()).features(PICTURES)
    assert_right(tmp_path, toy())


def test_a_random_encoder_leaves_the_methods_random_state_alone(tmp_path):
    backbone = toy()
    backbone.network.register_forward_hook(lambda _, __, output: output + torch.rand(1))
    before = torch.get_rng_state()
    encoder(tmp_path, backbone).prepare([PICTURES])
    assert torch.equal(before, torch.get_rng_state())
    assert not encoder(tmp_path, backbone).missing(PICTURES)


@pytest.mark.skipif(not store.has_bfloat16(torch.device("cpu")), reason="needs a processor with bfloat16")
def test_bfloat16_has_features_of_its_own_close_to_float32(tmp_path):
    exact = encoder(tmp_path, toy_vit()).features(PICTURES)
    rough = encoder(tmp_path, toy_vit(), "bfloat16").features(PICTURES)
    assert rough.dtype == torch.float32 and 1e-4 < (rough - exact).norm() / exact.norm() < 0.03
    encoder(tmp_path, toy_vit(), "bfloat16").audit(PICTURES)


def test_bfloat16_is_refused_before_the_work_on_a_processor_without_it(run, tmp_path, monkeypatch):
    monkeypatch.setattr(store, "has_bfloat16", lambda device: False)
    with pytest.raises(UserError, match="no bfloat16"):
        run("ncm", precision="bfloat16")
    assert not list(tmp_path.glob("cache/features/*"))


class Doubled(Backbone):
    """Its feature is twice the frozen one, by either route."""

    def encode(self, normalised):
        pooled, tokens = super().encode(normalised)
        return 2 * pooled, tokens

    def outputs_given(self, pixels, query):
        return 2 * query, query[:, None]


@pytest.mark.parametrize("view", [0, 1])
def test_a_backbone_that_takes_queries_gets_each_images_own(tmp_path, view):
    frozen, plain = encoder(tmp_path, toy()), toy()
    queried = frozen.with_backbone(Doubled(plain.name, plain.network, plain.size))
    found = queried.features(PICTURES[::-1], view=view)
    assert torch.equal(found, 2 * frozen.features(PICTURES[::-1], view=view))
    queried.audit(PICTURES, view=view)


def test_pixels_of_a_methods_own_get_the_stores_features_and_leave_nothing(tmp_path):
    pixels = torch.tensor(np.stack([render(picture, 16, "resize") for picture in PICTURES])) / 255
    found = encoder(tmp_path, toy_vit()).of_pixels(pixels.permute(0, 3, 1, 2))
    torch.testing.assert_close(found, right(toy_vit()), atol=1e-4, rtol=0)
    assert not list(tmp_path.rglob("*.safetensors"))
