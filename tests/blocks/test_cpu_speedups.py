"""What makes training faster on a CPU changes no result."""

import os
import platform

import psutil
import pytest
import torch

from fscil_bench.features.kernels import PlainAttention
from fscil_bench.features.toys import toy_vit
from fscil_bench.support.memory import keeping_all_blocks


def test_plain_attention_in_bfloat16_has_float32s_gradient():
    vit, pixels = toy_vit(), torch.rand(4, 3, 16, 16, generator=torch.manual_seed(0), requires_grad=True)
    [exact] = torch.autograd.grad(vit(pixels)[:, 0].sum(), pixels)
    with torch.autocast("cpu", torch.bfloat16), PlainAttention():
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
