"""Telling the checker what PyTorch's operators do, which it cannot see: they run on the host."""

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


def operator_ran(name: str, stream: int, read: Iterable[Tensor], written: Iterable[Tensor]) -> None:
    """Declares what an operator has just read and written, as work of the raw CUDA `stream`.

    Only the tensors' elements count, not the gaps between them. A tensor may be a CUDA tensor or a
    CPU view of one, and one outside device memory is passed over. A host function may call this.
    """
    for tensor in read:
        driver.declare_access(name, stream, _elements(tensor), is_write=False)
    for tensor in written:
        driver.declare_access(name, stream, _elements(tensor), is_write=True)


def _elements(tensor: Tensor) -> driver.Elements:
    return driver.Elements(tensor.data_ptr(), tensor.element_size(), tensor.shape, tensor.stride())
