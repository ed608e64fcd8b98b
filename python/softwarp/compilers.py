"""Making Triton and nvcc keep the PTX in what they build, since that is what softwarp runs."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Callable
from pathlib import Path

import softwarp
from softwarp import hooks
from softwarp.pytorch import private


def wrap_ptxas() -> None:
    """Has Triton assemble through softwarp's command, which adds the PTX to each cubin."""
    for name in ("ptxas", "ptxas-blackwell"):
        key = name.upper().replace("-", "_")
        wrapper = softwarp.folder() / name
        chosen = os.environ.get(f"TRITON_{key}_PATH")
        if chosen and _is_wrapper(Path(chosen)):
            # A parent process has been here, and has left the real one's path.
            real = os.environ.get(f"SOFTWARP_{key}")
        else:
            real = chosen
        # Triton too falls back on its own copy.
        its_own = hooks.installed_file("triton", f"backends/nvidia/bin/{name}")
        real = (real and shutil.which(real)) or its_own
        if real is not None:
            os.environ[f"SOFTWARP_{key}"] = real
            os.environ[f"TRITON_{key}_PATH"] = str(wrapper)


def _is_wrapper(path: Path) -> bool:
    return path.resolve().with_name("softwarp-libcuda").exists()


def prepare_extensions() -> None:
    """Makes `torch.utils.cpp_extension` build what softwarp can run, with any nvcc at hand."""
    hooks.wrap(private.EXTENSION_ARCHITECTURE_FLAGS, _flags_with_ptx)
    has_toolkit = (
        "CUDA_HOME" in os.environ
        or "CUDA_PATH" in os.environ
        or shutil.which("nvcc") is not None
        or Path("/usr/local/cuda").exists()
    )
    # PyTorch does not look for the nvcc that pip installs.
    if not has_toolkit and (nvcc := hooks.installed_file("nvidia", "cu13/bin/nvcc")):
        os.environ["CUDA_HOME"] = str(Path(nvcc).parents[1])


def _flags_with_ptx(
    original: Callable[[list[str] | None], list[str]], cflags: list[str] | None = None
) -> list[str]:
    """PyTorch's flags for the architectures, and those for the PTX of each that is named.

    They come from `TORCH_CUDA_ARCH_LIST`, unless the extension's own `cflags` name some.
    """
    flags = original(cflags)
    named = re.findall(r"arch=(compute_\w+),\s*code=", " ".join([*flags, *(cflags or [])]))
    with_ptx = [f"-gencode=arch={name},code={name}" for name in named]
    # `-lineinfo` gives findings their lines. It also keeps the PTX within each cubin, which serves
    # for the other ways to ask for machine code alone, such as `-arch=native`.
    return list(dict.fromkeys([*flags, *with_ptx, "-lineinfo"]))
