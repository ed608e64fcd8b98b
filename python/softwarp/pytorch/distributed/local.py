"""NCCL between the devices of one process, as `nn.DataParallel` uses it. Copies do the same."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NoReturn

import torch
import torch.cuda.nccl
from torch import Tensor

from softwarp.pytorch import private


def _copy_to(tensor: Tensor, device: int) -> Tensor:
    return tensor if tensor.get_device() == device else tensor.detach().to(f"cuda:{device}")


def _broadcast(tensor: Tensor, devices: Sequence[int]) -> list[Tensor]:
    return [_copy_to(tensor, device) for device in devices]


def _broadcast_into(tensor: Tensor, outputs: Sequence[Tensor]) -> list[Tensor]:
    for output in outputs:
        if not output.is_cuda or output.shape != tensor.shape:
            raise RuntimeError(
                f"Expected all output tensors to be CUDA tensors of shape {list(tensor.shape)}"
            )
    return [output.copy_(tensor) for output in outputs]


def _broadcast_all(
    tensors: Sequence[Tensor], devices: Sequence[int], _buffer_size: int
) -> list[list[Tensor]]:
    if any(tensor.get_device() != devices[0] for tensor in tensors):
        raise RuntimeError(f"All tensors must be on devices[0]: {devices[0]}")
    return [[_copy_to(tensor, device) for tensor in tensors] for device in devices]


def _refuse(name: str, /, *_args: Any, **_kwargs: Any) -> NoReturn:
    raise NotImplementedError(
        f"softwarp does not support torch.cuda.nccl.{name}. Use torch.distributed or "
        "torch.cuda.comm."
    )


def install() -> None:
    """Keeps `torch.cuda.comm` from starting NCCL."""
    private.replace_broadcasts(_broadcast, _broadcast_into, _broadcast_all)
    nccl: Any = torch.cuda.nccl
    nccl.is_available = lambda _tensors: False
    for name in ("init_rank", "all_reduce", "reduce", "broadcast", "all_gather", "reduce_scatter"):
        setattr(nccl, name, functools.partial(_refuse, name))
