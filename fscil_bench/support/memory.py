"""Stops glibc from handing each batch's activations back to the system, to be faulted in again."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch

TRIM_THRESHOLD, MMAP_THRESHOLD, MMAP_MAX = -1, -3, -4  # From mallopt(3).


def keep_small_blocks() -> None:
    """glibc keeps up to twice the largest block freed so far, if that is under 32 MB."""
    torch.empty(31 << 20, dtype=torch.uint8, device="cpu")


@contextmanager
def keeping_all_blocks(device: torch.device) -> Iterator[None]:
    """For training on a CPU, whose batches are larger. The memory goes back at the end."""
    if device.type != "cpu" or platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(MMAP_MAX, 0)
    libc.mallopt(TRIM_THRESHOLD, -1)
    try:
        yield
    finally:  # The thresholds no longer adjust themselves, so they get the values that they would rise to.
        libc.mallopt(MMAP_MAX, 65536)
        libc.mallopt(MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(TRIM_THRESHOLD, 64 << 20)
        libc.malloc_trim(0)
