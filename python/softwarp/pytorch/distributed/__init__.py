"""`torch.distributed` on CUDA tensors, with Gloo in the place of NCCL.

A group that is asked for as `nccl` keeps that name, but its ranks talk through Gloo's sockets, so
they may be on one machine or several. Every collective, from Python or from C++, reaches the
dispatcher as an operator of `c10d`. Its kernel here waits for the stream and runs the collective on
CPU views, to its end. Only sends and receives go on in the background, since both sides of an
exchange may start with a send.
"""

from __future__ import annotations

import contextlib
import datetime
import functools
import os
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import softwarp
from softwarp import checking
from softwarp.pytorch import ordering, private, stream, tensors
from softwarp.pytorch.call import HostArguments, mark_written
from softwarp.pytorch.distributed import local
from softwarp.pytorch.distributed.collectives import COLLECTIVES, Ranks
from softwarp.pytorch.tensors import tensors_in


def install() -> None:
    """Puts Gloo behind the name of NCCL, and replaces the collectives of CUDA tensors."""
    private.substitute_backends(lambda name: "gloo" if name.startswith("nccl") else name)
    private.hide_from_dynamo(_run)
    names = [name for name in private.operators_of("CUDA") if name.startswith("c10d::")]
    kernels = [(name, functools.partial(_run, name, private.cuda_kernel(name))) for name in names]
    private.replace_kernels("c10d", "CUDA", kernels)
    _allow_timeouts()
    local.install()


def _run(name: str, original: private.Overload, /, *args: Any) -> Any:
    with private.without_torch_function(), private.without_autocast(), checking.in_place_of_gpu():
        schema = _schema(name)
        named = {
            parameter.name: value for parameter, value in zip(schema.parameters, args, strict=False)
        }
        operands = tensors_in(args)
        short_name = name.partition("::")[2]
        if short_name == "check_for_nan":
            return private.overload(name)(args[0].cpu())

        backend, is_nccl = private.unbox_group(named["process_group"])
        if not isinstance(backend, private.GLOO_BACKENDS):
            # Such as the `fake` back end, which moves no data.
            return original(*args)
        _check(name, operands, is_nccl)
        for device in {tensor.get_device() for tensor in operands}:
            stream.synchronize_device(device)

        future: torch.futures.Future[list[Tensor]] = torch.futures.Future()
        # Each operator's first argument is what it writes, and what its `Work` gives.
        results = tensors_in(args[0])
        host = HostArguments(tensors.host_view, (), named)
        ranks = Ranks(backend)
        if short_name in ("send", "recv_"):
            _in_background(COLLECTIVES[short_name](ranks, **host.kwargs), future, results)
        elif short_name in COLLECTIVES:
            COLLECTIVES[short_name](ranks, **host.kwargs)
            future.set_result(results)
        else:
            raise NotImplementedError(f"softwarp does not support {name} on CUDA tensors")
        if checking.is_enabled():
            _declare(name, operands, [] if short_name == "send" else results)
        work = private.boxed_work(future)
        return work if len(schema.returns) == 1 else (args[0], work)


_schema = functools.cache(private.schema)


def _declare(name: str, operands: list[Tensor], written: list[Tensor]) -> None:
    """Tells the checker of a collective, as an operation that reads its operands in their stream.

    NCCL writes in a stream of its own, which `Work.wait` joins to whichever stream is current then.
    That is not followed here, so the writes race with nothing.
    """
    mark_written(written)
    results = {id(tensor) for tensor in written}
    for tensor in operands:
        if id(tensor) not in results:
            with torch.cuda.device(tensor.device):
                raw_stream = private.current_raw_stream(tensor.get_device())
                ordering.declare(name, raw_stream, [tensor], [])


def _check(name: str, operands: list[Tensor], is_nccl: bool) -> None:
    if private.is_capturing():
        raise NotImplementedError(f"softwarp cannot capture {name} in a CUDA graph")
    for tensor in operands:
        if not tensors.is_dense(tensor):
            raise NotImplementedError(f"softwarp does not support {name} on sparse CUDA tensors")
        if not tensor.is_cuda:
            raise ValueError("Tensors must be CUDA and dense")
        if is_nccl and not tensors.is_packed(tensor):
            raise ValueError("Tensors must be contiguous")


def _in_background(
    finish: Callable[[], None], future: torch.futures.Future[list[Tensor]], results: list[Tensor]
) -> None:
    """Sees a transfer to its end. The thread keeps the tensors alive, even if nobody waits."""

    # The transfer touches device memory until it ends.
    transfer = contextlib.ExitStack()
    transfer.enter_context(checking.open_memory())

    def wait() -> None:
        try:
            with transfer:
                finish()
        except RuntimeError as error:
            # The `Work` cannot carry an error. NCCL's watchdog ends the process too.
            softwarp.say(f"a transfer between ranks failed: {error}")
            os._exit(1)
        future.set_result(results)

    threading.Thread(target=wait, name="softwarp-transfer", daemon=True).start()


def _allow_timeouts() -> None:
    """Gives `Work.wait` its timeout back, which the `Work` of a future lacks."""
    work_class: Any = torch.distributed.Work
    plain_wait = work_class.wait

    def wait(work: Any, timeout: datetime.timedelta = datetime.timedelta(0)) -> bool:
        try:
            return bool(plain_wait(work, timeout))
        except RuntimeError as error:
            if "with finite timeout not implemented" not in str(error):
                raise
        done = threading.Event()
        work.get_future().add_done_callback(lambda _: done.set())
        if not done.wait(timeout.total_seconds()):
            raise RuntimeError(f"Operation timed out after {timeout}")
        return True

    work_class.wait = wait
