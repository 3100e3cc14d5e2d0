"""What makes training faster on a CPU changes no result."""

import os
import platform

import psutil
import pytest
import torch

from fscil_bench.blocks.steps import Stepper
from fscil_bench.features.kernels import has_bfloat16, plain_attention
from fscil_bench.features.toys import toy_vit
from fscil_bench.support.memory import keeping_all_blocks


def test_plain_attention_in_bfloat16_has_float32s_gradient():
    vit, pixels = toy_vit(), torch.rand(4, 3, 16, 16, generator=torch.manual_seed(0), requires_grad=True)
    [exact] = torch.autograd.grad(vit(pixels)[:, 0].sum(), pixels)
    with torch.autocast("cpu", torch.bfloat16), plain_attention():
        features = vit(pixels)
    [rough] = torch.autograd.grad(features[:, 0].sum(), pixels)
    assert (rough - exact).norm() < 0.05 * exact.norm()


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Only glibc is told to keep memory.")
def test_freed_memory_is_kept_during_training_and_given_back_after():
    process, size = psutil.Process(os.getpid()), 400 << 20
    with keeping_all_blocks(torch.device("cpu")):
        block = torch.ones(size, dtype=torch.uint8)
        full = process.memory_info().rss
        del block
        assert process.memory_info().rss > full - size / 2
    assert process.memory_info().rss < full - size / 2


@pytest.mark.skipif(not has_bfloat16(torch.device("cpu")), reason="The processor has no bfloat16.")
@pytest.mark.parametrize(
    ("flags", "mixed"),
    [
        ({}, False),
        ({"precision": "bfloat16"}, True),
        ({"precision": "bfloat16", "train_precision": "float32"}, False),
    ],
)
def test_the_runs_precision_trains_the_backbone_and_no_head(run, monkeypatch, flags, mixed):
    seen, step = {}, Stepper.step

    def noting(self, batch, rows, moment):
        seen[batch.ndim] = self._mixed
        return step(self, batch, rows, moment)

    monkeypatch.setattr(Stepper, "step", noting)
    run("smp", backbone="toy-vit", image_budget=32, later_epochs=1, draws=8, **flags)
    assert seen == {4: mixed, 2: False}
