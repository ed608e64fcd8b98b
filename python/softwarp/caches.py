"""Keeping what compilers make for softwarp apart from what they make for a GPU.

A cubin that was cached on a GPU holds no PTX for softwarp to run, and the configurations that are
chosen here would be slow there.
"""

from __future__ import annotations

import atexit
import os
import shutil
import sys
import tempfile
from pathlib import Path

import torch

import softwarp
from softwarp.autotune import Mode

_PREFIX = "for-softwarp"
"""How the name of each of our folders starts, by which a child process knows one."""

_REMOTE_CACHES = (
    "TORCHINDUCTOR_AUTOGRAD_REMOTE_CACHE",
    "TORCHINDUCTOR_AUTOTUNE_REMOTE_CACHE",
    "TORCHINDUCTOR_BUNDLED_AUTOTUNE_REMOTE_CACHE",
    "TORCHINDUCTOR_FX_GRAPH_REMOTE_CACHE",
)


def separate(mode: Mode) -> None:
    """Gives each compiler a cache of its own: within the one that the user named, or softwarp's."""
    _move("TRITON_CACHE_DIR", "triton", _PREFIX)
    _move("TILELANG_CACHE_DIR", "tilelang", _PREFIX)
    # In a folder that it is given, PyTorch keeps no versions apart.
    versions = f"{sys.implementation.cache_tag}-torch-{torch.__version__}"
    _move("TORCH_EXTENSIONS_DIR", "extensions", f"{_PREFIX}-{versions}")
    _move_inductor(mode)
    for variable in _REMOTE_CACHES:
        if variable in os.environ:
            os.environ[variable] = "0"


def _move_inductor(mode: Mode) -> None:
    """Inductor caches its autotuner's choices with its code, so each mode has a folder."""
    variable = "TORCHINDUCTOR_CACHE_DIR"
    name = f"{_PREFIX}-{mode.value}"
    if mode is not Mode.ALL:
        _move(variable, "inductor", name)
    elif not Path(os.environ.get(variable, "")).name.startswith(name):
        # A cached choice would skip the comparison, so this folder lasts for one run.
        folder = tempfile.mkdtemp(prefix=f"{name}-")
        os.environ[variable] = folder
        atexit.register(_remove, folder, os.getpid())


def _remove(folder: str, owner: int) -> None:
    # A forked child has its parent's exit handlers.
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


def _move(variable: str, tool: str, name: str) -> None:
    parent = Path(os.environ.get(variable) or softwarp.folder().parent / tool).absolute()
    if parent.name.startswith(_PREFIX):
        parent = parent.parent
    os.environ[variable] = str(parent / name)
