"""NCCL's collectives on CPU tensors, by the names of their operators and arguments.

Gloo lacks some of NCCL's types, reductions and uneven shapes. So all of them are made of two things
that it always has: an exchange of bytes between all ranks, and a reduction of wide numbers.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from softwarp.pytorch import private, tensors

Parts = Sequence[Tensor | None]
"""What goes to, or comes from, each rank."""

_REDUCED_AS = {
    torch.bool: torch.uint8,
    torch.float16: torch.float32,
    torch.bfloat16: torch.float32,
    torch.float8_e4m3fn: torch.float32,
    torch.float8_e5m2: torch.float32,
}


def _in_memory_order(tensor: Tensor) -> Tensor:
    """NCCL sees a tensor as a run of memory, whatever its shape."""
    return tensor.permute(tensors.memory_order(tensor))


def _bytes_of(tensor: Tensor) -> Tensor:
    return _in_memory_order(tensor).flatten().contiguous().view(torch.uint8)


def _store_bytes(data: Tensor, tensor: Tensor) -> None:
    target = _in_memory_order(tensor)
    if tensor.numel():
        target.copy_(data.clone().view(tensor.dtype).view(target.shape))


class Ranks:
    """The members of a group, as one of them sees them."""

    def __init__(self, backend: Any) -> None:
        self.backend = backend
        self.rank: int = backend.rank()
        self.size: int = backend.size()

    def only(self, rank: int, tensor: Tensor) -> Parts:
        """A part for one rank, and none for the others."""
        if not 0 <= rank < self.size:
            raise ValueError(f"invalid root rank: {rank}")
        return [tensor if each == rank else None for each in range(self.size)]

    def at_root(self, root: int, make_parts: Callable[[], Parts]) -> Parts:
        """Some parts on the root, and none on the others."""
        return make_parts() if self.rank == root else [None] * self.size

    def split(self, whole: Tensor, part: Tensor) -> list[Tensor]:
        """The equal parts of a tensor that holds one like `part` for each rank."""
        if whole.dtype != part.dtype:
            raise TypeError("output tensor must have the same type as input tensor")
        if whole.numel() != part.numel() * self.size:
            raise ValueError(
                f"a tensor of {whole.numel()} elements does not hold one of {part.numel()} for "
                f"each of {self.size} ranks"
            )
        return list(_in_memory_order(whole).view(self.size, part.numel()))

    def exchange(self, outgoing: Parts, incoming: Parts) -> None:
        """Sends each rank its part, and receives each rank's."""
        if not len(outgoing) == len(incoming) == self.size:
            raise ValueError(f"Expected a list with one tensor for each of {self.size} ranks")
        nothing = torch.empty(0, dtype=torch.uint8)
        sent = [
            nothing if part is None or not part.numel() else _bytes_of(part) for part in outgoing
        ]
        sent_sizes = [len(part) for part in sent]
        received_sizes = [0 if part is None else part.nbytes for part in incoming]
        self._agree(sent_sizes, received_sizes)
        received = torch.empty(sum(received_sizes), dtype=torch.uint8)
        self._all_to_all(received, torch.cat(sent), received_sizes, sent_sizes)
        for part, data in zip(incoming, received.split_with_sizes(received_sizes), strict=True):
            if part is not None:
                _store_bytes(data, part)

    def _all_to_all(self, *arguments: Tensor | list[int]) -> None:
        self.backend.alltoall_base(*arguments, private.AllToAllOptions()).wait()

    def _agree(self, sent_sizes: list[int], received_sizes: list[int]) -> None:
        """Fails on all ranks if their sizes differ. NCCL would hang, and Gloo would abort."""
        table = torch.zeros(2, self.size, self.size, dtype=torch.int64)
        table[0, self.rank, :] = torch.tensor(sent_sizes)
        table[1, :, self.rank] = torch.tensor(received_sizes)
        self._all_reduce(table, dist.ReduceOp.SUM)
        for sender, receiver in (table[0] != table[1]).nonzero().tolist():
            sent, expected = table[:, sender, receiver].tolist()
            raise RuntimeError(
                f"The ranks of a collective disagree: rank {sender} sends {sent} bytes to rank "
                f"{receiver}, which expects {expected}"
            )

    def _all_reduce(self, values: Tensor, kind: Any) -> None:
        options = private.AllreduceOptions()
        options.reduceOp = kind
        self.backend.allreduce([values], options).wait()

    def reduced(self, tensor: Tensor, boxed_reduction: Any) -> Tensor:
        """The reduction of a tensor over all ranks, flat and in memory order."""
        kind, factor = private.unbox_reduction(boxed_reduction)
        values = _in_memory_order(tensor).flatten()
        values = values.to(_REDUCED_AS.get(tensor.dtype, tensor.dtype), copy=True)
        if kind == dist.ReduceOp.PREMUL_SUM:
            if factor is None:
                raise NotImplementedError("softwarp needs a newer PyTorch for ReduceOp.PREMUL_SUM")
            values *= tensors.host_view(factor) if isinstance(factor, Tensor) else factor
        is_sum = kind in (dist.ReduceOp.SUM, dist.ReduceOp.AVG, dist.ReduceOp.PREMUL_SUM)
        self._agree([tensor.nbytes] * self.size, [tensor.nbytes] * self.size)
        if tensor.dtype == torch.bool and is_sum:
            self._all_reduce(values, dist.ReduceOp.MAX)
        else:
            self._all_reduce(values, dist.ReduceOp.SUM if is_sum else kind)
        if kind == dist.ReduceOp.AVG:
            values.div_(self.size, rounding_mode=None if tensor.is_floating_point() else "trunc")
        return values


def _store(values: Tensor, tensor: Tensor) -> None:
    target = _in_memory_order(tensor)
    target.copy_(values.view(target.shape))


COLLECTIVES: dict[str, Callable[..., Any]] = {}


def _collective(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        COLLECTIVES.update(dict.fromkeys(names, function))
        return function

    return register


@_collective("allreduce_", "allreduce_coalesced_")
def _all_reduce(ranks: Ranks, tensors: list[Tensor], reduce_op: Any, **_: Any) -> None:
    for tensor in tensors:
        _store(ranks.reduced(tensor, reduce_op), tensor)


@_collective("reduce_")
def _reduce(ranks: Ranks, tensors: list[Tensor], reduce_op: Any, root_rank: int, **_: Any) -> None:
    values = ranks.reduced(tensors[0], reduce_op)
    if ranks.rank == root_rank:
        _store(values, tensors[0])


@_collective("reduce_scatter_")
def _reduce_scatter(
    ranks: Ranks,
    output_tensors: list[Tensor],
    input_tensors: list[list[Tensor]],
    reduce_op: Any,
    **_: Any,
) -> None:
    parts = [ranks.reduced(part, reduce_op) for part in input_tensors[0]]
    _store(parts[ranks.rank], output_tensors[0])


@_collective("_reduce_scatter_base_")
def _reduce_scatter_single(
    ranks: Ranks, output_tensor: Tensor, input_tensor: Tensor, reduce_op: Any, **_: Any
) -> None:
    _reduce_scatter(ranks, [output_tensor], [ranks.split(input_tensor, output_tensor)], reduce_op)


@_collective("reduce_scatter_tensor_coalesced_")
def _reduce_scatter_each(
    ranks: Ranks, outputs: list[Tensor], inputs: list[Tensor], reduce_op: Any, **_: Any
) -> None:
    for output, whole in zip(outputs, inputs, strict=True):
        _reduce_scatter_single(ranks, output, whole, reduce_op)


@_collective("broadcast_")
def _broadcast(ranks: Ranks, tensors: list[Tensor], root_rank: int, **_: Any) -> None:
    outgoing = ranks.at_root(root_rank, lambda: [tensors[0]] * ranks.size)
    ranks.exchange(outgoing, ranks.only(root_rank, tensors[0]))


@_collective("allgather_")
def _all_gather(
    ranks: Ranks, output_tensors: list[list[Tensor]], input_tensors: list[Tensor], **_: Any
) -> None:
    ranks.exchange([input_tensors[0]] * ranks.size, output_tensors[0])


@_collective("_allgather_base_")
def _all_gather_single(ranks: Ranks, output_tensor: Tensor, input_tensor: Tensor, **_: Any) -> None:
    ranks.exchange([input_tensor] * ranks.size, ranks.split(output_tensor, input_tensor))


@_collective("allgather_into_tensor_coalesced_")
def _all_gather_each(ranks: Ranks, outputs: list[Tensor], inputs: list[Tensor], **_: Any) -> None:
    for whole, part in zip(outputs, inputs, strict=True):
        _all_gather_single(ranks, whole, part)


@_collective("gather_")
def _gather(
    ranks: Ranks,
    output_tensors: list[list[Tensor]],
    input_tensors: list[Tensor],
    root_rank: int,
    **_: Any,
) -> None:
    incoming = ranks.at_root(root_rank, lambda: output_tensors[0])
    ranks.exchange(ranks.only(root_rank, input_tensors[0]), incoming)


@_collective("gather_into_tensor_")
def _gather_single(
    ranks: Ranks, output_tensor: Tensor, input_tensor: Tensor, root_rank: int, **_: Any
) -> None:
    incoming = ranks.at_root(root_rank, lambda: ranks.split(output_tensor, input_tensor))
    ranks.exchange(ranks.only(root_rank, input_tensor), incoming)


@_collective("scatter_")
def _scatter(
    ranks: Ranks,
    output_tensors: list[Tensor],
    input_tensors: list[list[Tensor]],
    root_rank: int,
    **_: Any,
) -> None:
    outgoing = ranks.at_root(root_rank, lambda: input_tensors[0])
    ranks.exchange(outgoing, ranks.only(root_rank, output_tensors[0]))


@_collective("alltoall_")
def _all_to_all(
    ranks: Ranks, output_tensors: list[Tensor], input_tensors: list[Tensor], **_: Any
) -> None:
    ranks.exchange(input_tensors, output_tensors)


@_collective("alltoall_base_")
def _all_to_all_single(
    ranks: Ranks,
    output: Tensor,
    input: Tensor,
    output_split_sizes: list[int],
    input_split_sizes: list[int],
    **_: Any,
) -> None:
    def split(whole: Tensor, sizes: list[int]) -> Parts:
        if not sizes and len(whole) % ranks.size:
            raise RuntimeError("Tensor's dim 0 does not divide equally across group size")
        return whole.split_with_sizes(sizes or [len(whole) // ranks.size] * ranks.size)

    ranks.exchange(split(input, input_split_sizes), split(output, output_split_sizes))


@_collective("barrier")
def _barrier(ranks: Ranks, **_: Any) -> None:
    ranks.exchange([None] * ranks.size, [None] * ranks.size)


@_collective("send")
def _send(ranks: Ranks, tensors: list[Tensor], dst: int, **_: Any) -> Callable[[], None]:
    """Starts a send, and gives what waits for it. NCCL matches transfers by order, not by tag."""
    work = ranks.backend.send([_bytes_of(tensors[0]).clone()], dst, 0)
    wait: Callable[[], None] = work.wait
    return wait


@_collective("recv_")
def _receive(ranks: Ranks, tensors: list[Tensor], src: int, **_: Any) -> Callable[[], None]:
    data = torch.empty(tensors[0].nbytes, dtype=torch.uint8)
    work = ranks.backend.recv([data], src, 0)

    def wait() -> None:
        work.wait()
        with torch.inference_mode():
            _store_bytes(data, tensors[0])

    return wait
