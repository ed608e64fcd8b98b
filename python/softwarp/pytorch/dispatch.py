"""The kernel that PyTorch's dispatcher calls for an operator on CUDA tensors."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from softwarp import checking
from softwarp.pytorch import devices, graphs, ordering, private, random, stream
from softwarp.pytorch.call import Call, Compute
from softwarp.pytorch.signature import Args, Kwargs, Signature
from softwarp.pytorch.tensors import tensors_in


class Operator:
    """One overload. There are over a thousand, so each is studied only when it is first called."""

    def __init__(self, name: str, choose_kernel: Callable[[Signature], Compute]) -> None:
        self._name = name
        self._choose_kernel = choose_kernel

    @functools.cached_property
    def _signature(self) -> Signature:
        return Signature(self._name)

    @functools.cached_property
    def _kernel(self) -> Compute:
        return self._choose_kernel(self._signature)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Runs the operator, or records it if the stream is being captured."""
        # A default device or the CPU's autocast would change what the CPU kernel does.
        with private.without_torch_function(), private.without_autocast():
            signature = self._signature
            if signature.is_foreach and _is_list_of_several_devices(args):
                return self._call_for_each(args, kwargs)
            device = devices.device_of_call(signature, args, kwargs)
            if device == private.current_device():
                return self._run(args, kwargs, device)
            with torch.cuda.device(device):
                return self._run(args, kwargs, device)

    def _run(self, args: Args, kwargs: Kwargs, device: int) -> Any:
        signature = self._signature
        kernel = self._kernel
        raw_stream = private.current_raw_stream(device)
        call = Call(signature, signature.wrap_numbers(args), kwargs, device, raw_stream)
        generator = random.generator_of_call(signature, args, kwargs, device)
        # The default stream, which is 0, cannot be captured.
        if raw_stream and private.is_capturing():
            with checking.in_place_of_gpu():
                return graphs.record(call, kernel, generator)
        if generator is not None:
            kernel = functools.partial(random.draw_from, generator, kernel)
        if checking.is_enabled():
            return ordering.run(call, functools.partial(_run_now, call, kernel))
        return _run_now(call, kernel)

    def _call_for_each(self, args: Args, kwargs: Kwargs) -> Any:
        """Runs a `_foreach` operator one element at a time, each on its own device."""
        results: list[torch.Tensor] = []
        for index in range(len(args[0])):
            single = [[value[index]] if isinstance(value, list) else value for value in args]
            results += self._signature.operator(*single, **kwargs) or []
        return results or None


def _run_now(call: Call, kernel: Compute) -> Any:
    if call.signature.packet in devices.COPIES:
        used = {tensor.get_device() for tensor in tensors_in(call.args)}
        for other in used - {call.device.index, -1}:
            stream.synchronize_device(other)
    return call.run(kernel)


def _is_list_of_several_devices(args: Args) -> bool:
    return isinstance(args[0], list) and len({tensor.get_device() for tensor in args[0]}) > 1


private.hide_from_dynamo(Operator.__call__)
