"""Gives each implementation a process, so that their LLVMs never meet and a crash costs one kernel."""

from __future__ import annotations

import multiprocessing
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

from devices import Device
from workload import Output, Workload

FORK = multiprocessing.get_context("fork")
Suite = dict[Path, Workload]


class Failure(Exception):
    """An implementation raised, crashed, hung or gave a wrong result."""


class Steps:
    """What a worker can be asked to do. Times are in seconds."""

    def __init__(self, device: Device, suite: Suite) -> None:
        self._device = device
        self._suite = suite

    def first_launch(self, source: Path) -> float:
        self._device.release()
        workload = self._suite[source]
        data = [a.initial if isinstance(a, Output) else a for a in workload.args]
        args = [self._device.upload(d) if isinstance(d, np.ndarray) else d for d in data]
        self._outputs = [(a, buffer) for a, buffer in zip(workload.args, args) if isinstance(a, Output)]
        start = time.perf_counter()
        self._device.compile(source, workload, args)
        self._device.launch()
        return time.perf_counter() - start

    def launch(self, count: int = 1) -> float:
        start = time.perf_counter()
        for _ in range(count):
            self._device.launch()
        return (time.perf_counter() - start) / count

    def verify(self) -> None:
        """Launches once more from the initial data, so that the code checked is the code timed."""
        for output, buffer in self._outputs:
            self._device.write(buffer, output.initial)
        self._device.launch()
        for output, buffer in self._outputs:
            if problem := output.mismatch(self._device.read(buffer, output.initial)):
                raise Failure(problem)


class Worker:
    def __init__(self, open_device: Callable[[], Device], suite: Suite, timeout: float) -> None:
        self._open_device = open_device
        self._suite = suite
        self._timeout = timeout
        self._process: multiprocessing.process.BaseProcess | None = None

    def ask(self, step: Callable[..., Any], *args: object) -> Any:
        """Runs a method of `Steps` in the process, which is replaced after a failure."""
        if self._process is None:
            self._pipe, theirs = FORK.Pipe()
            self._process = FORK.Process(target=self._serve, args=(theirs,), daemon=True)
            self._process.start()
            theirs.close()
        try:
            self._pipe.send((step, args))
            answered = self._pipe.poll(self._timeout)
            answer = self._pipe.recv() if answered else Failure(f"no answer in {self._timeout:g} s")
        except (EOFError, ConnectionError):
            self._process.join()
            answer = Failure(f"the process died with status {self._process.exitcode}")
        if isinstance(answer, Failure):
            self.stop()
            raise answer
        return answer

    def stop(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.join()
            self._process = None

    def _serve(self, pipe: Connection) -> None:
        self._pipe.close()
        steps = None
        while True:
            step, args = pipe.recv()
            try:
                steps = steps or Steps(self._open_device(), self._suite)
                pipe.send(step(steps, *args))
            except Exception as error:  # noqa: BLE001 - whatever goes wrong costs this kernel only
                pipe.send(Failure(str(error) or repr(error)))
