"""CPU tensors on the memory of CUDA tensors, and CUDA copies of CPU tensors."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from softwarp.pytorch import private

CPU = torch.device("cpu")

Convert = Callable[[Tensor], Tensor]


def map_tensors(convert: Convert, value: Any) -> Any:
    """An argument or result, with each tensor in it converted."""
    if isinstance(value, Tensor):
        return convert(value)
    if isinstance(value, list):
        return [map_tensors(convert, item) for item in value]
    if isinstance(value, tuple):
        return tuple(map_tensors(convert, item) for item in value)
    return value


def tensors_in(value: Any) -> list[Tensor]:
    """The tensors of an argument or result, in order."""
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, (list, tuple)):
        return [tensor for item in value for tensor in tensors_in(item)]
    return []


def is_dense(tensor: Tensor) -> bool:
    """Whether a tensor is of the ordinary kind, with one shape and one stride for each axis."""
    return tensor.layout is torch.strided and not tensor.is_nested and not tensor.is_quantized


def dense_parts(tensor: Tensor) -> list[Tensor]:
    """The ordinary tensors that hold a tensor's data."""
    if is_dense(tensor):
        return [tensor]
    if tensor.is_quantized:
        raise NotImplementedError("softwarp does not support quantized CUDA tensors")
    if tensor.is_nested:
        return [tensor.values()]
    if tensor.layout is torch.sparse_coo:
        return [private.coo_indices(tensor), private.coo_values(tensor)]
    if tensor.layout in (torch.sparse_csr, torch.sparse_bsr):
        return [tensor.crow_indices(), tensor.col_indices(), tensor.values()]
    if tensor.layout in (torch.sparse_csc, torch.sparse_bsc):
        return [tensor.ccol_indices(), tensor.row_indices(), tensor.values()]
    raise NotImplementedError(f"softwarp does not support CUDA tensors of layout {tensor.layout}")


def map_parts(convert: Convert, tensor: Tensor) -> Tensor:
    """A sparse or nested tensor like the given one, made of its converted parts."""
    parts = [convert(part) for part in dense_parts(tensor)]
    if tensor.is_nested:
        return private.nested_from_buffer(*parts, *private.nested_layout(tensor))
    if tensor.layout is torch.sparse_coo:
        indices, values = parts
        return torch.sparse_coo_tensor(
            indices,
            values,
            tensor.shape,
            is_coalesced=tensor.is_coalesced(),
            check_invariants=False,
        )
    compressed, plain, values = parts
    return torch.sparse_compressed_tensor(
        compressed,
        plain,
        values,
        tensor.shape,
        layout=tensor.layout,
        device=values.device,
        check_invariants=False,
    )


def span(tensor: Tensor) -> int:
    """The number of elements from a dense tensor's first to its last, gaps included."""
    if tensor.is_contiguous() or tensor.numel() == 0:
        return tensor.numel()
    axes = zip(tensor.shape, tensor.stride(), strict=True)
    return 1 + sum((size - 1) * stride for size, stride in axes)


def copy_lazy_bits(source: Tensor, target: Tensor) -> None:
    """Marks `target` as conjugated or negated, if `source` is."""
    if source.is_conj():
        private.set_conjugate_bit(target, True)
    if source.is_neg():
        private.set_negative_bit(target, True)


class HostViews:
    """Makes CPU tensors on the memory of CUDA tensors. They do not keep that memory alive.

    Tensors that share a storage get views that share one, so PyTorch still finds their overlaps.
    """

    __slots__ = ("_storages",)

    def __init__(self) -> None:
        self._storages: dict[int, torch.UntypedStorage] = {}

    def view(self, tensor: Tensor) -> Tensor:
        """The view of a CUDA tensor. A CPU tensor is its own."""
        if not tensor.is_cuda:
            return tensor
        if not is_dense(tensor):
            return map_parts(self.view, tensor)
        if private.is_zero_tensor(tensor):
            return torch.zeros(tensor.shape, dtype=tensor.dtype)
        storage = tensor.untyped_storage()
        address = storage.data_ptr()
        if not address:
            return _without_memory(tensor)
        shared = self._storages.get(address)
        if shared is None or shared.nbytes() < storage.nbytes():
            shared = private.storage_at(address, CPU, storage.nbytes())
            self._storages[address] = shared
        view = torch.empty(0, dtype=tensor.dtype)
        view.set_(shared, tensor.storage_offset(), tensor.shape, tensor.stride())
        copy_lazy_bits(tensor, view)
        return view


def _without_memory(tensor: Tensor) -> Tensor:
    if tensor.numel():
        raise RuntimeError(
            f"The CUDA tensor of shape {list(tensor.shape)} has no memory: its storage was resized "
            "to 0 bytes"
        )
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype)


def host_view(tensor: Tensor) -> Tensor:
    """The CPU view of one CUDA tensor."""
    return HostViews().view(tensor)


def allocate_like(host: Tensor, device: torch.device) -> Tensor:
    """An unwritten CUDA tensor, with the shape and strides of a dense CPU tensor."""
    tensor = torch.empty_strided(host.shape, host.stride(), dtype=host.dtype, device=device)
    copy_lazy_bits(host, tensor)
    return tensor


def copy_bytes(host: Tensor, tensor: Tensor) -> None:
    """Fills a result of `allocate_like`."""
    ctypes.memmove(tensor.data_ptr(), host.data_ptr(), span(host) * host.element_size())


def blank_like(tensor: Tensor, value: int) -> Tensor:
    """A CPU tensor with the shape, strides and alignment of a dense one, and one value all over."""
    offset = tensor.data_ptr() % 64 // tensor.element_size()
    memory = torch.full((offset + span(tensor),), value, dtype=tensor.dtype)
    blank = memory.as_strided(tensor.shape, tensor.stride(), offset)
    copy_lazy_bits(tensor, blank)
    return blank


def memory_order(tensor: Tensor) -> list[int]:
    """The axes from the largest stride to the smallest, as elementwise kernels walk them."""
    strides = tensor.stride()
    return sorted(range(tensor.dim()), key=lambda axis: -strides[axis])


def is_packed(tensor: Tensor) -> bool:
    """Whether a tensor's elements fill their span, in any order, with no gap or overlap."""
    return tensor.permute(memory_order(tensor)).is_contiguous()
