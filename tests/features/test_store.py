import errno
import json
import os
import shutil
import signal
import time

import pytest
import torch

from fscil_bench import UserError
from fscil_bench.data.views import render
from fscil_bench.features import loading, timm_backbone
from fscil_bench.features.encoding import Pass
from fscil_bench.features.settings import BackboneSettings
from fscil_bench.features.store import Encoder, Store
from fscil_bench.features.toys import toy
from helpers import TINY, assert_refused, digit_data, finish, start

DIGITS_USED = 481 + 30 + 596
SLOW_PLUGIN = """
import time
from fscil_bench import hookimpl
from fscil_bench.features.toys import toy

def slow():
    backbone = toy()
    backbone.network.register_forward_hook(lambda *_: time.sleep(0.04))
    return backbone

@hookimpl
def register_backbones():
    return {"slow": slow}
"""


@pytest.fixture
def pictures():
    return digit_data().train.pictures[:300]


def encoder(folder, backbone=None, framing="resize"):
    return Encoder(backbone or toy(), framing, Store(folder))


def pieces(folder):
    return sorted(folder.glob("**/features/*/*.safetensors"))


def test_a_first_run_encodes_each_image_once_and_a_second_none(run):
    first, second = run("ncm"), run("ncm")
    assert (first.cost.backbone_images, second.cost.backbone_images) == (DIGITS_USED, 0)
    assert first.outcome() == second.outcome()


def test_features_are_timms_own_and_do_not_depend_on_their_batch(tmp_path, pictures):
    backbone, some = loading.load(TINY, BackboneSettings(), {}, 0), pictures[:7]
    together = encoder(tmp_path / "a", backbone).features(some)
    apart = encoder(tmp_path / "b", backbone)
    apart.fill(some[5:2:-1])
    assert torch.equal(together, apart.features(some))
    pixels = torch.stack([torch.tensor(render(picture, 224, "resize")) for picture in some]).permute(
        0, 3, 1, 2
    )
    tokens = backbone.network.forward_features(pixels / 127.5 - 1).detach()
    for kind, expected in {"cls": tokens[:, 0], "mean": tokens.mean(1), "all": tokens}.items():
        torch.testing.assert_close(apart.features(some, kind), expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    "name", ["scratch:resnet10t", "scratch:test_vit", "scratch:swin_tiny_patch4_window7_224"]
)
def test_other_architectures_give_tokens_of_their_width(tmp_path, pictures, name):
    backbone = timm_backbone.load(name)
    assert encoder(tmp_path, backbone).features(pictures[:2], "mean").shape == (2, backbone.width)


def test_the_key_holds_all_that_determines_a_feature(tmp_path, pictures):
    encoder(tmp_path).fill(pictures)
    retrained, renormalised = toy(), toy()
    retrained.network.weight.data[0, 0, 0, 0] += 1
    renormalised.mean[0] = 0
    assert not encoder(tmp_path).missing(pictures, "mean")
    assert encoder(tmp_path).missing(pictures, view=1)
    assert encoder(tmp_path).missing(pictures, "all")
    assert encoder(tmp_path, framing="crop").missing(pictures)
    assert encoder(tmp_path, retrained).missing(pictures)
    assert encoder(tmp_path, renormalised).missing(pictures)


@pytest.mark.parametrize(
    "damage", [lambda b: b[:100], lambda b: b"", lambda b: b[:3000] + b"abcd" + b[3004:]]
)
def test_a_damaged_piece_is_encoded_again(tmp_path, pictures, damage):
    sound = encoder(tmp_path).features(pictures)
    piece = pieces(tmp_path)[0]
    piece.write_bytes(damage(piece.read_bytes()))
    again = encoder(tmp_path)
    assert torch.equal(again.features(pictures), sound)
    assert 0 < again.store.encoded_images < len(pictures)
    assert not encoder(tmp_path).missing(pictures)


def test_encoding_leaves_the_random_state_alone(tmp_path, pictures):
    frozen = encoder(tmp_path)
    before = torch.get_rng_state()
    frozen.fill(pictures, view=1)
    assert torch.equal(before, torch.get_rng_state())


def test_ctrl_c_keeps_what_is_encoded(cli, run, monkeypatch):
    real, calls = Pass.__call__, []

    def interrupted(self, pixels, query):
        if len(calls) == 6:
            raise KeyboardInterrupt
        calls.append(len(pixels))
        return real(self, pixels, query)

    with monkeypatch.context() as patch:
        patch.setattr(Pass, "__call__", interrupted)
        assert_refused(cli("run", "--method", "ncm", "--dataset", "digits", "--backbone", "toy"), "Stopped")
    assert run("ncm").cost.backbone_images == DIGITS_USED - sum(calls)


def test_a_killed_fill_resumes_and_two_processes_share_a_store(tmp_path, run):
    (tmp_path / "slow.py").write_text(SLOW_PLUGIN)
    command = [
        "run",
        "--method",
        "ncm",
        "--dataset",
        "digits",
        "--backbone",
        "slow",
        "--plugin",
        "slow.py",
        "--json",
    ]
    killed = start(*command)
    while not pieces(tmp_path / "cache") and killed.poll() is None:
        time.sleep(0.01)
    killed.send_signal(signal.SIGKILL)
    killed.communicate()
    results = [json.loads(finish(process)) for process in [start(*command), start(*command)]]
    assert all(result["cost"]["backbone_images"] < DIGITS_USED for result in results)
    assert sum(result["cost"]["backbone_images"] for result in results) > 0
    assert results[0]["sessions"] == results[1]["sessions"] == run("ncm").outcome()["sessions"]


def test_a_full_disk_is_named_and_leaves_no_partial_file(tmp_path, pictures, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(UserError, match="No space left"):
        encoder(tmp_path).fill(pictures)
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_free_space_is_checked_before_encoding(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: shutil._ntuple_diskusage(0, 0, 1000))
    outcome = cli(
        "run", "--method", "lgp-cag2g", "--tokens", "all", "--dataset", "digits", "--backbone", "toy"
    )
    assert_refused(outcome, "The features need", "--cache-dir")
    assert not pieces(tmp_path)


def test_cache_shows_and_frees_only_its_own_files(cli, run, tmp_path):
    run("ncm")
    mine = tmp_path / "cache" / "features" / "notes.txt"
    mine.write_text("mine")
    assert "toy" in cli("cache").stdout
    assert_refused(cli("cache", "--clear", "toi"), "Did you mean 'toy'")
    assert "Freed" in cli("cache", "--clear", "toy").stdout and not pieces(tmp_path)
    assert cli("cache", "--clear", "all").exit_code == 0
    assert mine.exists() and not pieces(tmp_path)


def test_batches_encoded_side_by_side_give_the_same_features(tmp_path, pictures):
    threads = 3
    backbone, before = loading.load(TINY, BackboneSettings(input_size=16), {}, 0), torch.get_num_threads()
    right = encoder(tmp_path / "a", backbone).features(pictures[:100])
    torch.set_num_threads(threads)
    try:
        torch.testing.assert_close(
            encoder(tmp_path, backbone).features(pictures[:100]), right, atol=1e-4, rtol=0
        )
        assert torch.get_num_threads() == threads
    finally:
        torch.set_num_threads(before)
