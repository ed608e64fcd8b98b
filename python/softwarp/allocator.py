"""Giving each tensor its own bounds under `--check`.

PyTorch's caching allocator cuts tensors from large blocks and reuses them. The checker would see
no overrun from one tensor into the next, no use after free, and old values as written.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from softwarp import driver, hooks
from softwarp.pytorch import private


def give_each_tensor_an_allocation() -> None:
    """Turns the caching allocator off, except where a CUDA graph needs it."""
    driver.note_tensors_are_freed()
    private.when_cuda_starts(lambda: private.enable_caching_allocator(False))
    hooks.wrap(hooks.Target("torch.cuda", "CUDAGraph.capture_begin"), _begin_capture)
    hooks.wrap(hooks.Target("torch.cuda", "CUDAGraph.capture_end"), _end_capture)
    hooks.wrap(private.INDUCTOR_GRAPH_RECORDER, _without_graphs)


def _begin_capture(
    original: Callable[..., None],
    graph: torch.cuda.CUDAGraph,
    pool: object = None,
    capture_error_mode: str = "global",
    *args: Any,
    **kwargs: Any,
) -> None:
    # A graph's tensors must outlive their Python objects, which is what its pool is for. An older
    # tensor may die during the capture, and only the relaxed mode allows the `cudaFree`.
    original(graph, pool, "relaxed", *args, **kwargs)
    private.enable_caching_allocator(True)


def _end_capture(original: Callable[..., None], graph: torch.cuda.CUDAGraph) -> None:
    private.enable_caching_allocator(False)
    original(graph)


def _without_graphs(original: object, model: object, *args: object, **kwargs: object) -> object:
    """`mode="reduce-overhead"` launches the same kernels without graphs, and so without a pool."""
    return model
