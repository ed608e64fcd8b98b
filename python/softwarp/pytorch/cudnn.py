"""The places where PyTorch starts cuDNN without going through the dispatcher.

cuDNN stays enabled, so programs choose the back ends and layouts that they would on a GPU, and its
operators have kernels like any other. Only the recurrent layers ask it for their weights' layout
before they reach one. They take PyTorch's own path, of products and fused cells.
"""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any

import torch

from softwarp.pytorch import private

_RECURRENT_LAYERS = [
    f"aten::{layer}.{form}"
    for layer in ("lstm", "gru", "rnn_tanh", "rnn_relu")
    for form in ("input", "data")
]

_lock = threading.RLock()
"""The switch is global, so threads must not restore it for each other."""


@contextlib.contextmanager
def _without_cudnn() -> Iterator[None]:
    with _lock:
        was_enabled = torch.backends.cudnn.enabled
        private.enable_cudnn(False)
        try:
            yield
        finally:
            private.enable_cudnn(was_enabled)


def _recurrent_layer(name: str, /, *args: Any, **kwargs: Any) -> Any:
    with _without_cudnn(), private.without_torch_function():
        return private.call_composite(name, *args, **kwargs)


def install() -> None:
    """Keeps cuDNN from being started."""
    private.hide_from_dynamo(_recurrent_layer)
    layers = [(name, functools.partial(_recurrent_layer, name)) for name in _RECURRENT_LAYERS]
    # Inference mode skips the first key.
    for key in ("AutogradCUDA", "CUDA"):
        private.replace_kernels("aten", key, layers)
    private.replace_cudnn_reserve_size(lambda _input, _training: 0)
