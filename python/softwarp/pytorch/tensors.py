"""CPU tensors on the memory of CUDA tensors, and CUDA copies of CPU tensors."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from softwarp.pytorch import private

CPU = torch.device("cpu")

_REMEMBERED = 4096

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


def host_view(tensor: Tensor) -> Tensor:
    """A CPU tensor on the memory of a CUDA tensor, which it does not keep alive.

    Tensors that share a storage get views that share one, so PyTorch still finds their overlaps.
    A CPU tensor is its own view.
    """
    return _view(tensor, _make_view)


def read_only_view(tensor: Tensor) -> Tensor:
    """As `host_view`, for a caller that will not change even the view's shape."""
    return _view(tensor, _remembered_view)


def _view(tensor: Tensor, make: Callable[..., Tensor]) -> Tensor:
    if not tensor.is_cuda:
        return tensor
    if not is_dense(tensor):
        return map_parts(host_view, tensor)
    if private.is_zero_tensor(tensor):
        # Autograd's zeros, which have no memory.
        return torch.zeros(tensor.shape, dtype=tensor.dtype)
    storage = tensor.untyped_storage()
    return make(
        (storage.data_ptr(), storage.nbytes()),
        (tensor.storage_offset(), tensor.shape, tensor.stride()),
        tensor.dtype,
        tensor.is_conj(),
        tensor.is_neg(),
    )


def _make_view(
    memory: tuple[int, int],
    layout: tuple[int, torch.Size, tuple[int, ...]],
    dtype: torch.dtype,
    is_conjugate: bool,
    is_negative: bool,
) -> Tensor:
    address, size = memory
    offset, shape, strides = layout
    if address:
        view = torch.empty(0, dtype=dtype).set_(_storage(address, size), offset, shape, strides)
    elif shape.numel():
        raise RuntimeError(
            f"The CUDA tensor of shape {list(shape)} has no memory: its storage was resized to 0"
        )
    else:
        view = torch.empty_strided(shape, strides, dtype=dtype)
    if is_conjugate:
        private.set_conjugate_bit(view, True)
    if is_negative:
        private.set_negative_bit(view, True)
    return view


# A view is a function of its arguments alone, and the allocator gives out the same addresses again
# and again. Making one costs more than a small operator does.
_remembered_view = functools.lru_cache(_REMEMBERED)(_make_view)


@functools.lru_cache(_REMEMBERED)
def _storage(address: int, size: int) -> torch.UntypedStorage:
    return private.storage_at(address, CPU, size)


def allocate_like(host: Tensor, device: torch.device) -> Tensor:
    """An unwritten CUDA tensor, with the shape and strides of a dense CPU tensor."""
    tensor = torch.empty_strided(host.shape, host.stride(), dtype=host.dtype, device=device)
    copy_lazy_bits(host, tensor)
    return tensor


def copy_bytes(host: Tensor, tensor: Tensor) -> None:
    """Fills a result of `allocate_like`."""
    size = host.nbytes if host.is_contiguous() else span(host) * host.element_size()
    ctypes.memmove(tensor.data_ptr(), host.data_ptr(), size)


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
