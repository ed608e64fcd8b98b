"""Telling the checker what PyTorch's operators write. They run on the host, out of its sight."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import TYPE_CHECKING

from softwarp import driver

if TYPE_CHECKING:
    from torch import Tensor


@functools.cache
def is_enabled() -> bool:
    """Whether kernels are checked: under `--check`, `--leaks`, or `--report` alone."""
    return driver.is_checking()


def mark_written(tensors: Iterable[Tensor]) -> None:
    """Declares that an operator has written these tensors' elements, but not the gaps between them.

    A tensor may be a CUDA tensor or a CPU view of one, and one outside device memory is passed
    over. A host function may call this.
    """
    for tensor in tensors:
        driver.mark_written(tensor.data_ptr(), tensor.element_size(), tensor.shape, tensor.stride())
