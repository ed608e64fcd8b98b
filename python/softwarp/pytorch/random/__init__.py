"""PyTorch's seeded CUDA random streams, as an H100 draws them.

Tests are often tuned to one seed, so another stream of equal quality would fail them. A CUDA
generator is a seed and an offset into Philox's stream. Each operator here takes those as its first
argument, gives each element the number that the GPU's thread would, and moves the offset as far.
"""

from __future__ import annotations

import threading
from typing import Any

import torch

from softwarp.pytorch.call import Compute
from softwarp.pytorch.random.philox import Philox
from softwarp.pytorch.signature import Args, Kwargs, Signature

_lock = threading.Lock()
"""Held from reading a generator's offset to moving it."""


def generator_of_call(
    signature: Signature, args: Args, kwargs: Kwargs, device: int
) -> torch.Generator | None:
    """The generator that a call draws from, or `None` if the operator is not random."""
    if not signature.is_random:
        return None
    generator: torch.Generator | None = signature.argument("generator", args, kwargs)
    if generator is None:
        return torch.cuda.default_generators[device]
    if generator.device.type != "cuda":
        raise RuntimeError(
            f"Expected a 'cuda' device type for generator but found '{generator.device.type}'"
        )
    return generator


def draw_from(generator: torch.Generator, kernel: Compute, /, *args: Any, **kwargs: Any) -> Any:
    """Runs a random operator, and moves the generator past the numbers that it used."""
    with _lock:
        philox = Philox(generator.initial_seed(), generator.get_offset())
        result = kernel(philox, *args, **kwargs)
        generator.set_offset(philox.offset)
    return result


def reserve(generator: torch.Generator, increment: int) -> Philox:
    """Sets aside the numbers of an operator that will run later."""
    with _lock:
        philox = Philox(generator.initial_seed(), generator.get_offset())
        generator.set_offset(philox.offset + increment)
    return philox
