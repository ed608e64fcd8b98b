"""Under `--check`, the order that an operator would have on a GPU.

Here each one waits for its stream and runs at once. There it is only queued, so the checker is told
of it as an operation of the stream, and of a wait only where the host would have had to make one.
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from softwarp import checking, driver
from softwarp.checking import Use
from softwarp.pytorch import devices, private, stream, tensors
from softwarp.pytorch.call import Call
from softwarp.pytorch.signature import packet_of
from softwarp.pytorch.tensors import tensors_in

_INDEXING = frozenset(
    """
    index index_select gather take embedding _embedding_bag _embedding_bag_forward_only
    masked_select _index_put_impl_ index_add_ index_copy_ index_fill_ index_reduce_ masked_fill_
    masked_scatter_ put_ scatter_ scatter_add_ scatter_reduce_ embedding_renorm_
    """.split()
)
"""These touch only some elements of their first argument."""

_MAX_STAGED_BYTES = 256 << 20
_MAX_STAGED_COUNT = 64

_staged: collections.deque[torch.UntypedStorage] = collections.deque()
"""The pinned memory of the latest asynchronous copies, which the allocator may not yet reuse."""


def run(call: Call, work: Callable[[], Any]) -> Any:
    """Does a call's `work`, and tells the checker of it."""
    arguments = tensors_in([*call.args, *call.kwargs.values()])
    is_copy = call.signature.packet in devices.COPIES
    others = {tensor.get_device() for tensor in arguments} - {call.device.index, -1}
    # A copy between devices is ordered both ways against the current stream of each.
    peers = [torch.cuda.current_stream(other) for other in others] if is_copy else []
    with checking.in_place_of_gpu():
        for peer in peers:
            torch.cuda.current_stream().wait_stream(peer)
        result = work()
        # Any other operator takes a CPU tensor's value before it returns.
        touched = arguments if is_copy else [tensor for tensor in arguments if tensor.is_cuda]
        written = call.written + tensors_in(result)
        declare(call.signature.name, call.raw_stream, touched, written)
        for peer in peers:
            peer.wait_stream(torch.cuda.current_stream())

    if _makes_host_wait(call, arguments):
        stream.synchronize(call.raw_stream)
    elif is_copy:
        _keep_from_reuse(tensor for tensor in arguments if not tensor.is_cuda)
    return result


def declare(name: str, raw_stream: int, arguments: list[Tensor], written: list[Tensor]) -> None:
    """Declares what an operator has touched. It has read the arguments that it has not written."""
    uses = {id(tensor): (Use.READ, tensor) for tensor in arguments}
    uses |= {id(tensor): (Use.WRITE, tensor) for tensor in written}
    if arguments and packet_of(name) in _INDEXING:
        use, first = uses[id(arguments[0])]
        uses[id(first)] = (Use.PARTIAL_READ if use is Use.READ else Use.PARTIAL_WRITE, first)
    parts = [
        (use, part)
        for use, tensor in uses.values()
        if not private.is_zero_tensor(tensor)
        for part in tensors.dense_parts(tensor)
    ]
    checking.declare_operator(name, raw_stream, parts)


def _makes_host_wait(call: Call, arguments: list[Tensor]) -> bool:
    """Whether PyTorch waits for the stream on a GPU. In doubt it does, which invents no race."""
    signature = call.signature
    if signature.packet in devices.COPIES:
        if all(tensor.is_cuda for tensor in arguments):
            return False
        is_blocking = not signature.argument("non_blocking", call.args, call.kwargs)
        return is_blocking or any(not it.is_cuda and not it.is_pinned() for it in call.written)
    if signature.packet == "_index_put_impl_":
        return any(not it.is_cuda or it.dtype == torch.bool for it in tensors_in(call.args[1]))
    return (
        call.needs_data()
        or signature.packet.lstrip("_").startswith("linalg_")
        or not all(map(tensors.is_dense, arguments))
    )


def _keep_from_reuse(host_tensors: Iterable[Tensor]) -> None:
    """Stands in for the event by which PyTorch's copy keeps a pinned block from being reused."""
    _staged.extend(tensor.untyped_storage() for tensor in host_tensors if tensor.is_pinned())
    while len(_staged) > _MAX_STAGED_COUNT or (
        len(_staged) > 1 and sum(storage.nbytes() for storage in list(_staged)) > _MAX_STAGED_BYTES
    ):
        oldest = _staged.popleft()
        driver.forget_accesses(oldest.data_ptr(), oldest.nbytes())
