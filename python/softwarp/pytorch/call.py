"""One call of an operator: its arguments as the host sees them, and its results on the device."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from softwarp import checking
from softwarp.pytorch import stream, tensors
from softwarp.pytorch.signature import Args, Kwargs, Signature
from softwarp.pytorch.tensors import CPU, Convert, map_tensors, tensors_in

Compute = Callable[..., Any]
"""Does an operator's work: it takes and gives CPU tensors, as the schema says."""


def mark_written(written: list[Tensor]) -> None:
    """Tells the checker of an operator's work. Every write from the host passes through here."""
    parts = [part for tensor in written for part in tensors.dense_parts(tensor)]
    checking.mark_written(parts)


@functools.cache
def _cuda_device(index: int) -> torch.device:
    return torch.device("cuda", index)


class HostArguments:
    """A call's arguments, with a CPU tensor in the place of each CUDA tensor."""

    __slots__ = ("_convert", "args", "kwargs", "pairs")

    def __init__(self, convert: Convert, args: Args, kwargs: Kwargs) -> None:
        self._convert = convert
        self.pairs: dict[int, Tensor] = {}
        """The stand-in of each argument, by the argument's `id`."""
        self.args: Args = tuple([map_tensors(self.stand_in, value) for value in args])
        self.kwargs: Kwargs = {}
        for name, value in kwargs.items():
            self.kwargs[name] = CPU if name == "device" else map_tensors(self.stand_in, value)

    def stand_in(self, tensor: Tensor) -> Tensor:
        """The CPU tensor for an argument. One that is passed twice has just one."""
        host = self.pairs.get(id(tensor))
        if host is None:
            host = self.pairs[id(tensor)] = self._convert(tensor)
        return host


class Call:
    """An operator with its arguments, on the current stream of the current device."""

    __slots__ = ("args", "device", "kwargs", "raw_stream", "signature", "written")

    def __init__(
        self, signature: Signature, args: Args, kwargs: Kwargs, device: int, raw_stream: int
    ) -> None:
        self.signature = signature
        self.args = args
        self.kwargs = kwargs
        self.device = _cuda_device(device)
        self.raw_stream = raw_stream
        self.written = signature.written(args, kwargs)

    def needs_data(self) -> bool:
        """Whether the host needs the arguments' data, to size or give the result."""
        packet = self.signature.packet
        if packet == "index":
            return any(it.dtype in (torch.bool, torch.uint8) for it in tensors_in(self.args[1]))
        if packet == "repeat_interleave":
            return self.kwargs.get("output_size") is None
        tags = self.signature.tags
        return torch.Tag.dynamic_output_shape in tags or torch.Tag.data_dependent_output in tags

    def run(self, compute: Compute) -> Any:
        """Waits for the stream, does the work, and gives the operator's result."""
        stream.synchronize(self.raw_stream)
        host, result = self._compute(compute)
        for tensor in self.written:
            self._write_back(host.stand_in(tensor), tensor)
        result = self.on_device(result, host, self._upload)
        if checking.is_enabled():
            written = {id(tensor): tensor for tensor in self.written + tensors_in(result)}
            mark_written(list(written.values()))
        return result

    def on_device(self, result: Any, host: HostArguments, make_fresh: Convert) -> Any:
        """A result with each written argument for its stand-in, and other tensors made afresh."""
        if not self.written:
            return map_tensors(make_fresh, result)
        arguments = {id(host.stand_in(tensor)): tensor for tensor in self.written}

        def convert(tensor: Tensor) -> Tensor:
            argument = arguments.get(id(tensor))
            return make_fresh(tensor) if argument is None else argument

        return map_tensors(convert, result)

    def _compute(self, compute: Compute) -> tuple[HostArguments, Any]:
        if not self.written:
            host = HostArguments(tensors.read_only_view, self.args, self.kwargs)
            return host, compute(*host.args, **host.kwargs)
        if all(map(Tensor.numel, self.written)):
            host = HostArguments(tensors.host_view, self.args, self.kwargs)
            try:
                return host, compute(*host.args, **host.kwargs)
            except RuntimeError as error:
                if "not resizable" not in str(error):
                    raise

        # An output has to grow, which a view cannot. Operators resize before they write, so
        # nothing has changed yet: work on copies of the outputs.
        written = {id(tensor) for tensor in self.written}

        def view_or_copy(tensor: Tensor) -> Tensor:
            view = tensors.host_view(tensor)
            return view.clone() if id(tensor) in written else view

        host = HostArguments(view_or_copy, self.args, self.kwargs)
        return host, compute(*host.args, **host.kwargs)

    def _write_back(self, host: Tensor, tensor: Tensor) -> None:
        """Brings an argument up to date, if the operator reshaped or moved its stand-in."""
        if host is tensor:
            return
        if not tensors.is_dense(tensor):
            self._write_back_parts(host, tensor)
            return
        has_moved = host.data_ptr() != tensor.data_ptr()
        if host.shape != tensor.shape or host.stride() != tensor.stride():
            reshape_like(host, tensor, has_moved)
        if has_moved:
            stream.synchronize(self.raw_stream)
            tensors.host_view(tensor).copy_(host)

    def _write_back_parts(self, host: Tensor, tensor: Tensor) -> None:
        def placement(whole: Tensor) -> list[tuple[int, torch.Size]]:
            return [(part.data_ptr(), part.shape) for part in tensors.dense_parts(whole)]

        if placement(host) == placement(tensor) and (host.is_nested or host.shape == tensor.shape):
            return
        result = self._upload(host)
        if tensor.layout is torch.sparse_coo:
            # A COO tensor may not shrink while it has entries.
            tensor.sparse_resize_and_clear_(result.shape, result.sparse_dim(), result.dense_dim())
        elif not tensor.is_nested:
            tensor.resize_as_sparse_(result)
        tensor.copy_(result)

    def _upload(self, host: Tensor) -> Tensor:
        """A copy of a result in device memory, the only memory that kernels may touch."""
        if not tensors.is_dense(host):
            return tensors.map_parts(self._upload, host)
        tensor = tensors.allocate_like(host, self.device)
        # The allocator reuses a block as soon as it is freed, trusting to the stream's order.
        # Another thread may have just launched a kernel on this one.
        stream.synchronize(self.raw_stream)
        tensors.copy_bytes(host, tensor)
        return tensor


def reshape_like(host: Tensor, tensor: Tensor, has_moved: bool) -> None:
    """Gives an output the shape that the operator gave its stand-in."""
    if not has_moved:
        tensor.as_strided_(host.shape, host.stride())
    elif host.shape != tensor.shape:
        tensor.resize_(host.shape)
        if tensors.is_packed(host):
            tensor.as_strided_(host.shape, host.stride())
