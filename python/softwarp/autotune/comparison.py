"""Running a kernel's configurations on the same inputs, and reporting those that disagree."""

from __future__ import annotations

import ctypes
import inspect
import linecache
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor

from softwarp import checking, driver

_TOLERANCES = {torch.float64: 1e-9, torch.float32: 2e-3, torch.float16: 1e-2, torch.bfloat16: 4e-2}
"""How far outputs may differ, as a share of their size. Configurations sum in different orders,
and round partial results to the narrowest type in use, which for float32 may be TF32."""
_FLOAT8_TOLERANCE = 0.25


class Kernel(NamedTuple):
    """What a finding says of the kernel."""

    name: str
    file: str
    line: int

    @classmethod
    def of(cls, function: Callable[..., Any]) -> Kernel:
        """The kernel that a Python function defines."""
        code = inspect.unwrap(function).__code__
        return cls(function.__name__, code.co_filename, code.co_firstlineno)


class Snapshot:
    """The bytes of some tensors' storages at one moment.

    They are moved behind PyTorch's back, lest autograd take the tensors for modified.
    """

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        torch.cuda.synchronize()
        self._tensors = tensors
        self._copies: dict[int, torch.UntypedStorage] = {}
        for tensor in tensors.values():
            storage = tensor.untyped_storage()
            if storage.data_ptr() not in self._copies:
                copy = torch.UntypedStorage(storage.nbytes(), device="cpu")
                with checking.open_memory():
                    ctypes.memmove(copy.data_ptr(), storage.data_ptr(), copy.nbytes())
                self._copies[storage.data_ptr()] = copy

    def restore(self) -> None:
        """Puts the bytes back."""
        torch.cuda.synchronize()
        with checking.open_memory():
            for address, copy in self._copies.items():
                ctypes.memmove(address, copy.data_ptr(), copy.nbytes())

    def __getitem__(self, name: str) -> Tensor:
        """What a tensor held, on the CPU."""
        tensor = self._tensors[name]
        copy = self._copies[tensor.untyped_storage().data_ptr()]
        view = torch.empty(0, dtype=tensor.dtype, device="cpu")
        return view.set_(copy, tensor.storage_offset(), tensor.shape, tensor.stride())


class Comparison:
    """One round of autotuning. The first configuration's outputs are the reference."""

    def __init__(self, kernel: Kernel, arguments: Mapping[str, object]) -> None:
        self._kernel = kernel
        self._tensors = {
            name: tensor
            for key, value in arguments.items()
            for name, tensor in _tensors(key, value)
        }
        self._inputs = Snapshot(self._tensors)
        self._reference: tuple[str, Snapshot] | None = None
        self._disagreements: list[str] = []

    @contextmanager
    def on_first_inputs(self) -> Iterator[None]:
        """Runs the block on the tensors as they were at the start, and then undoes its writes."""
        current = Snapshot(self._tensors)
        self._inputs.restore()
        try:
            yield
        finally:
            current.restore()

    def add(self, configuration: str) -> None:
        """Takes what the tensors hold now as the outputs of a configuration."""
        outputs = Snapshot(self._tensors)
        if self._reference is None:
            self._reference = (configuration, outputs)
            return
        _, reference = self._reference
        dtypes = {tensor.dtype for tensor in self._tensors.values() if tensor.is_floating_point()}
        tolerance = max((_TOLERANCES.get(each, _FLOAT8_TOLERANCE) for each in dtypes), default=0.0)
        for name in self._tensors:
            if found := _difference(self._inputs[name], reference[name], outputs[name], tolerance):
                self._disagreements.append(f"with ({configuration}), `{name}` {found}")
                break

    def report(self) -> None:
        """Makes a finding of the disagreements, if there are any."""
        if self._reference is None or not self._disagreements:
            return
        first, _ = self._reference
        opening = f"the outputs depend on the configuration: the first is ({first})"
        message = "; ".join([opening, *self._disagreements])
        name, file, line = self._kernel
        driver.report_autotune(name, message, file, line, linecache.getline(file, line).strip())


def _tensors(name: str, value: object) -> Iterator[tuple[str, Tensor]]:
    """The CUDA tensors in one of a kernel's arguments."""
    if isinstance(value, Tensor):
        if value.is_cuda:
            yield name, value
    elif isinstance(value, tuple | list):
        for index, item in enumerate(value):
            yield from _tensors(f"{name}[{index}]", item)
    else:
        # Triton's tensor descriptors, and what `triton.reinterpret` gives.
        base = getattr(value, "base", None)
        if isinstance(base, Tensor):
            yield from _tensors(name, base)


def _difference(before: Tensor, expected: Tensor, actual: Tensor, tolerance: float) -> str | None:
    """How two runs' values of one tensor differ, if by more than rounding explains."""
    wrong = ~_same_bits(expected, actual)
    if not wrong.any():
        return None
    if expected.is_floating_point():
        # Elements that the kernel did not write may hold anything, so they do not set the scale.
        written = ~_same_bits(before, expected)
        expected = expected.double()
        actual = actual.double()
        values = expected[written & expected.isfinite()]
        scale = values.square().mean().sqrt().item() if values.numel() else 0.0
        wrong &= ~actual.isclose(expected, rtol=tolerance, atol=tolerance * scale, equal_nan=True)
        if not wrong.any():
            return None
    index = wrong.nonzero()[0].tolist()
    return (
        f"differs in {int(wrong.sum())} of {wrong.numel()} elements, and at {index} is "
        f"{actual[tuple(index)].item():.7g} rather than {expected[tuple(index)].item():.7g}"
    )


def _same_bits(left: Tensor, right: Tensor) -> Tensor:
    """For each element, whether its bytes are equal. So a NaN equals its own copy."""

    def as_bytes(tensor: Tensor) -> Tensor:
        flat = torch.empty(tensor.numel(), dtype=tensor.dtype, device="cpu")
        flat.view(tensor.shape).copy_(tensor)
        return flat.view(torch.uint8).view(*tensor.shape, tensor.element_size())

    return (as_bytes(left) == as_bytes(right)).all(-1)
