"""Telling the checker of work that is done on the host in a GPU's place, out of its sight."""

from __future__ import annotations

import contextlib
import enum
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from types import FrameType
from typing import TYPE_CHECKING, Any

from softwarp import driver, hooks

if TYPE_CHECKING:
    from torch import Tensor

_LIBRARIES = frozenset({"contextlib", "softwarp", "torch", "triton"})
"""The packages whose frames a finding does not show."""


class Use(enum.IntEnum):
    """How an operator touches a tensor. A partial use is of some elements, chosen by data."""

    READ = 0
    WRITE = 1
    PARTIAL_READ = 2
    PARTIAL_WRITE = 3


@functools.cache
def is_enabled() -> bool:
    """Whether kernels are checked: under `--check`, `--leaks`, or `--report` alone."""
    return driver.is_checking()


def mark_written(tensors: Iterable[Tensor]) -> None:
    """Declares that an operator has written these tensors' elements, but not the gaps between them.

    A tensor may be a CUDA tensor or a CPU view of one, and one outside device memory is passed
    over. A host function may call this.
    """
    for tensor in tensors:
        driver.mark_written(tensor.data_ptr(), tensor.element_size(), tensor.shape, tensor.stride())


def declare_operator(name: str, stream: int, uses: Iterable[tuple[Use, Tensor]]) -> None:
    """Declares an operator that has just run, in a raw stream or in a graph's host function."""
    words: list[int] = []
    for use, tensor in uses:
        words += (use, tensor.data_ptr(), tensor.element_size(), tensor.dim())
        words += (*tensor.shape, *tensor.stride())
    driver.declare_operator(name, stream, words)


@contextlib.contextmanager
def open_memory() -> Iterator[None]:
    """Lets any thread touch device memory, which is otherwise a finding."""
    token = driver.open_memory()
    try:
        yield
    finally:
        driver.close_memory(token)


@contextlib.contextmanager
def in_place_of_gpu() -> Iterator[None]:
    """Opens memory, and has this thread's waits order nothing: a GPU would only queue the work."""
    if not is_enabled():
        yield
        return
    token = driver.hide_waits()
    try:
        with open_memory(), _called_from_python():
            yield
    finally:
        driver.show_waits(token)


def name_python_lines() -> None:
    """Has findings show the line that launched a Triton kernel."""

    def launch(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        with _called_from_python():
            return original(*args, **kwargs)

    hooks.wrap(hooks.Target("triton.runtime.jit", "JITFunction.run"), launch)


class _Thread(threading.local):
    has_caller = False


_thread = _Thread()


@contextlib.contextmanager
def _called_from_python() -> Iterator[None]:
    """Has this thread's calls of CUDA count as made at the program's current line."""
    frame = None if _thread.has_caller else _program_frame()
    if frame is None:
        yield
        return
    driver.set_caller(os.fsencode(frame.f_code.co_filename), frame.f_lineno, frame.f_code.co_name)
    _thread.has_caller = True
    try:
        yield
    finally:
        _thread.has_caller = False
        driver.set_caller(b"", 0, "")


def _program_frame() -> FrameType | None:
    """The innermost frame that is the program's own."""

    def search(frame: FrameType | None) -> FrameType | None:
        while frame and str(frame.f_globals.get("__name__")).partition(".")[0] in _LIBRARIES:
            frame = frame.f_back
        return frame

    # Autograd's threads have none. The main thread is then likely to be in `backward`.
    own = search(sys._getframe())
    return own or search(sys._current_frames().get(threading.main_thread().ident or 0))
