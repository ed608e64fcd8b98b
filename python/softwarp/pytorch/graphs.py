"""Operators in CUDA graphs.

A captured operator becomes a host node, which runs the CPU kernel on the same addresses at each
replay. Its results must be allocated during the capture, before any data exists, so the kernel is
rehearsed once on blank arguments. That tells their shapes and strides, how many random numbers it
draws, and whether the arguments are valid.

`CUDAGraph.replay` is made to wait for the graph. A host node needs the GIL, so it would never end
if the program went on to wait for the stream while holding that, as C++ extensions do.
"""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import softwarp
from softwarp import checking
from softwarp.pytorch import ordering, private, random, stream, tensors
from softwarp.pytorch.call import Call, Compute, HostArguments, mark_written, reshape_like
from softwarp.pytorch.random.philox import Philox
from softwarp.pytorch.tensors import tensors_in


class Node:
    """An operator in a graph. It holds views, so the allocator may reuse memory as on a GPU."""

    def __init__(self, call: Call, kernel: Compute, results: list[Tensor]) -> None:
        self._signature = call.signature
        self.device = call.device.index
        self._kernel = kernel
        # Nothing that is kept may lead to the call's CUDA tensors.
        keep = functools.partial(_captured, is_copy=call.signature.packet == "copy_")
        self._host = HostArguments(keep, call.args, call.kwargs)
        self._results = [tensors.host_view(result) for result in results]
        self.generator: torch.Generator | None = None
        self.increment = 0
        """How far each replay moves the generator's offset."""
        self._philox: Philox | None = None
        self._is_awaited = False
        self.error: Exception | None = None
        self._callback = stream.add_host_function(call.raw_stream, _weakly(self))

    def prepare(self) -> None:
        """Readies the node for a replay. It may not call CUDA when it runs, as generators do."""
        self._is_awaited = True
        if self.generator is not None:
            self._philox = random.reserve(self.generator, self.increment)

    def run(self) -> None:
        """Does the work, on whichever thread the driver chose."""
        with (
            private.without_torch_function(),
            private.without_torch_dispatch(),
            private.without_autocast(),
            torch.inference_mode(),
        ):
            try:
                self._compute()
            except Exception as error:
                # Nothing can be raised through the driver.
                self.error = error
                if not self._is_awaited:
                    softwarp.say(f"{self._signature.name} failed in a CUDA graph: {error}")
        self._is_awaited = False

    def _compute(self) -> None:
        args = self._host.args
        kwargs = self._host.kwargs
        leading = () if self._philox is None else (self._philox,)
        result = self._kernel(*leading, *args, **kwargs)
        written = self._signature.written(args, kwargs)
        for view, fresh in zip(self._results, _fresh(result, written), strict=True):
            if fresh.shape != view.shape:
                raise _not_capturable(self._signature.name, "its result's shape depends on data")
            if fresh.stride() == view.stride():
                tensors.copy_bytes(fresh, view)
            else:
                view.copy_(fresh)
        if checking.is_enabled():
            mark_written(written + self._results)
            arguments = tensors_in([*args, *kwargs.values()])
            ordering.declare(self._signature.name, 0, arguments, written + self._results)


private.hide_from_dynamo(Node.run)

_nodes: weakref.WeakKeyDictionary[torch.cuda.CUDAGraph, list[Node]] = weakref.WeakKeyDictionary()
_capturing: dict[int, list[Node]] = {}
"""The nodes of the capture that is open on each device."""
_foreign_nodes: list[Node] = []
"""Nodes of captures that `torch.cuda.CUDAGraph` did not begin. Nothing tells when those die."""


def record(call: Call, kernel: Compute, generator: torch.Generator | None) -> Any:
    """Adds a call to the graph that its stream is capturing, and gives its future results."""
    nodes = _capturing.get(call.device.index, _foreign_nodes)
    _check_capturable(call)
    philox = Philox(seed=0, offset=0)
    rehearsed = kernel if generator is None else functools.partial(kernel, philox)
    host, result = _rehearse(call, rehearsed)
    if philox.offset and nodes is _foreign_nodes:
        raise _not_capturable(call.signature.name, "only torch.cuda.CUDAGraph can seed its replays")

    for tensor in call.written:
        reshape_like(host.stand_in(tensor), tensor, has_moved=True)
    result = call.on_device(result, host, lambda fresh: tensors.allocate_like(fresh, call.device))
    node_kernel = kernel if philox.offset else rehearsed
    node = Node(call, node_kernel, _fresh(result, call.written))
    if generator is not None and philox.offset:
        # The generator may be given another state later. The graph keeps to this one.
        node.generator = generator.graphsafe_get_state()
        node.increment = philox.offset
    nodes.append(node)
    return result


def _rehearse(call: Call, kernel: Compute) -> tuple[HostArguments, Any]:
    def on_blanks(value: int) -> tuple[HostArguments, Any]:
        def blank(tensor: Tensor) -> Tensor:
            return tensors.blank_like(tensor, value) if tensor.is_cuda else tensor.clone()

        host = HostArguments(blank, call.args, call.kwargs)
        return host, kernel(*host.args, **host.kwargs)

    # Zero is always an index, but not a divisor or a weight.
    with contextlib.suppress(RuntimeError):
        return on_blanks(0)
    return on_blanks(1)


def _check_capturable(call: Call) -> None:
    """Refuses what a GPU cannot capture either, as the host would have to wait for the device."""
    signature = call.signature
    arguments = tensors_in([*call.args, *call.kwargs.values()])
    if not all(tensors.is_dense(tensor) for tensor in arguments):
        raise _not_capturable(signature.name, "softwarp captures no sparse or nested tensors")
    if signature.packet == "copy_":
        if any(not tensor.is_cuda and not tensor.is_pinned() for tensor in arguments):
            raise RuntimeError(
                "Cannot copy between CPU and CUDA tensors during CUDA graph capture unless the CPU "
                "tensor is pinned. Please use tensor.pin_memory() or allocate the tensor with "
                "pin_memory=True."
            )
    elif call.needs_data():
        raise _not_capturable(signature.name, "the host needs its data, to size or give the result")


def _not_capturable(name: str, reason: str) -> RuntimeError:
    return RuntimeError(f"{name}: operation not permitted when stream is capturing: {reason}")


def _captured(tensor: Tensor, is_copy: bool) -> Tensor:
    """What a node keeps of an argument. A GPU takes a CPU tensor by value, except in a copy."""
    if tensor.is_cuda:
        return tensors.host_view(tensor)
    return tensor.detach() if is_copy else tensor.detach().clone()


def _fresh(result: Any, written: list[Tensor]) -> list[Tensor]:
    arguments = {id(tensor) for tensor in written}
    return [tensor for tensor in tensors_in(result) if id(tensor) not in arguments]


def _weakly(node: Node) -> Callable[[], None]:
    """Runs a node without keeping it alive, so that it goes with its graph."""
    reference = weakref.ref(node)

    def run() -> None:
        node = reference()
        assert node is not None, "a CUDA graph was launched after its torch.cuda.CUDAGraph died"
        node.run()

    return run


def install() -> None:
    """Hooks into `torch.cuda.CUDAGraph`."""
    graph_class: Any = torch.cuda.CUDAGraph
    begin = graph_class.capture_begin
    end = graph_class.capture_end
    launch = graph_class.replay

    @functools.wraps(begin)
    def capture_begin(graph: torch.cuda.CUDAGraph, *args: Any, **kwargs: Any) -> None:
        begin(graph, *args, **kwargs)
        _nodes[graph] = []
        _capturing[private.current_device()] = _nodes[graph]

    @functools.wraps(end)
    def capture_end(graph: torch.cuda.CUDAGraph) -> None:
        for device, nodes in list(_capturing.items()):
            if nodes is _nodes.get(graph):
                del _capturing[device]
        end(graph)

    @functools.wraps(launch)
    def replay(graph: torch.cuda.CUDAGraph) -> None:
        nodes = _nodes.get(graph)
        if not nodes:
            launch(graph)
            return
        with torch.cuda.device(nodes[0].device), checking.in_place_of_gpu():
            for node in nodes:
                node.prepare()
            launch(graph)
            stream.synchronize_device(nodes[0].device)
        _raise_first_error(nodes)

    graph_class.capture_begin = capture_begin
    graph_class.capture_end = capture_end
    graph_class.replay = replay


def _raise_first_error(nodes: list[Node]) -> None:
    errors = [node.error for node in nodes if node.error is not None]
    for node in nodes:
        node.error = None
    if errors:
        raise errors[0]
