"""Pictures through a frozen backbone: fast, and the same bits whatever else is in the batch."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from copy import copy
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from ..data.picture import Picture
from ..data.views import Framing, render
from .backbone import Backbone
from .kernels import FrozenKernels
from .numerics import usual_numerics
from .settings import Precision

Features = dict[str, Tensor]
Batch = Sequence[Picture]
T = TypeVar("T")
MOST_STREAMS = 4


def batch_size(backbone: Backbone) -> int:
    """Powers of two. On a CPU, about four 224-pixel images keep activations in the cache."""
    if backbone.mean.is_cuda:
        return 64
    return 4 if backbone.size > 64 else 32


def decoding_threads() -> int:
    """A GPU leaves all the process's cores free to feed it, whatever torch's own thread count."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(16, cores if torch.cuda.is_initialized() else torch.get_num_threads())


def rendered(
    batches: Iterable[Batch], size: int, framing: Framing, view: int
) -> Iterator[tuple[Batch, Tensor]]:
    """Each batch with its uint8 pixels [B, 3, size, size], decoded ahead in threads."""
    workers = decoding_threads()
    with ThreadPoolExecutor(workers) as pool:
        yield from _ahead(pool, lambda batch: _pixels(batch, size, framing, view), batches, workers)


def _pixels(batch: Batch, size: int, framing: Framing, view: int) -> Tensor:
    pixels = np.stack([render(picture, size, framing, view) for picture in batch])
    return torch.from_numpy(pixels).permute(0, 3, 1, 2)


def _ahead(
    pool: ThreadPoolExecutor, work: Callable[[Batch], T], batches: Iterable[Batch], depth: int
) -> Iterator[tuple[Batch, T]]:
    """As `pool.map`, which would take all the batches at once."""
    started: deque[tuple[Batch, Future[T]]] = deque()
    for batch in batches:
        started.append((batch, pool.submit(work, batch)))
        if len(started) > depth:
            ready, outcome = started.popleft()
            yield ready, outcome.result()
    for ready, outcome in started:
        yield ready, outcome.result()


class Pass:
    """A backbone made ready to encode batch after batch. Its weights must not change meanwhile."""

    def __init__(self, backbone: Backbone, precision: Precision, all_tokens: bool, untouched: bool) -> None:
        self._backbone, self._all_tokens, self._casts = backbone, all_tokens, precision == "bfloat16"
        self._kernels = FrozenKernels(backbone, untouched) if backbone.mean.is_cpu else None
        # A plugin's own forward pass may not be safe to run in several threads.
        shares = untouched and backbone.mean.is_cpu and torch.backends.openmp.is_available()
        self._streams = streams_for(torch.get_num_threads()) if shares else 1

    @contextmanager
    def over(
        self, batches: Iterable[Batch], framing: Framing, view: int, queries: Mapping[bytes, Tensor]
    ) -> Iterator[Iterator[tuple[Batch, Features]]]:
        """Each batch with its features, in order. `queries` are by digest, if the backbone takes any."""
        size, threads = self._backbone.size, torch.get_num_threads()

        def encoded(batch: Batch, pixels: Tensor) -> Features:
            return self(pixels, torch.stack([queries[p.digest] for p in batch]) if queries else None)

        with undisturbed(self._backbone.mean.device):
            if self._streams == 1:
                yield ((b, encoded(b, pixels)) for b, pixels in rendered(batches, size, framing, view))
                return
            pool = ThreadPoolExecutor(self._streams, "", _use_threads, (threads // self._streams,))
            try:
                yield _ahead(
                    pool, lambda b: encoded(b, _pixels(b, size, framing, view)), batches, 2 * self._streams
                )
            finally:
                pool.shutdown(cancel_futures=True)
                torch.set_num_threads(threads)  # What new threads start with.

    @torch.no_grad()
    def __call__(self, pixels: Tensor, query: Tensor | None = None) -> Features:
        """From pixels up to 255. Float32, on the backbone's device."""
        backbone, device = self._backbone, self._backbone.mean.device
        padded = self._padded(pixels).div_(255)
        with torch.autocast(device.type, torch.bfloat16, self._casts), copy(self._kernels) or nullcontext():
            outputs = (
                backbone.outputs(padded)
                if query is None
                else backbone.outputs_given(padded, self._padded(query))
            )
        pooled, tokens = (output.float() for output in outputs)
        features = {"all": tokens} if self._all_tokens else {"cls": pooled, "mean": tokens.mean(1)}
        return {name: value[: len(pixels)].clone() for name, value in features.items()}

    def _padded(self, rows: Tensor) -> Tensor:
        """Kernels are chosen by shape, so a short batch is padded to keep every bit the same."""
        padded = self._backbone.mean.new_zeros(batch_size(self._backbone), *rows.shape[1:])
        padded[: len(rows)] = rows.to(padded.device)
        return padded


def streams_for(threads: int) -> int:
    """Threads that each encode a batch of their own never wait for each other, but do share Python's lock."""
    return max(range(1, MOST_STREAMS + 1), key=lambda streams: (threads - threads % streams, streams))


def _use_threads(count: int) -> None:
    torch.get_num_threads()  # torch sets a thread's count on its first use, which must not come later.
    torch.set_num_threads(count)


@contextmanager
def undisturbed(device: torch.device) -> Iterator[None]:
    """No switch and no random state of the method's reaches in, and nothing reaches out."""
    gpus = [device] if device.type == "cuda" else []
    with usual_numerics(), torch.no_grad(), torch.random.fork_rng(gpus, device_type="cuda"):
        for generator in (torch.default_generator, *(torch.cuda.default_generators[g.index] for g in gpus)):
            generator.manual_seed(0)
        yield
