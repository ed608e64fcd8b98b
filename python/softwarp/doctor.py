"""The part of `softwarp doctor` that looks at a Python environment. It prints its items as JSON.

It imports none of the packages that it looks for, which would take seconds.
"""

import importlib.metadata
import json
import os
import re
import runpy
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from softwarp import hooks, releases

Outcome = tuple[bool, str]
"""Whether something is ready for use, and what was found or else the remedy."""


def pytorch() -> Outcome:
    """Looks for a PyTorch of a supported release, built for the right CUDA."""
    file = hooks.installed_file("torch", "version.py")
    if file is None:
        return False, f"not in {sys.executable}; for its tests, `pip install torch`"
    built = runpy.run_path(file)
    version = built["__version__"]
    if problem := releases.wrong_cuda(built.get("cuda")):
        return False, f"{version}: {problem}"
    release = tuple(int(number) for number in re.findall(r"\d+", version)[:2])
    if not releases.OLDEST_TORCH <= release <= releases.NEWEST_TORCH:
        return False, f"{version} is not tested; install {releases.SUPPORTED_TORCH}"
    return True, f"{version}, for CUDA {built['cuda']}, in {sys.executable}"


def triton() -> Outcome:
    """Looks for Triton, and for what it builds its launchers with."""
    distributions = importlib.metadata.distributions
    # PyTorch's nightly builds bring it under the second name.
    found = [*distributions(name="triton"), *distributions(name="pytorch-triton")]
    if not found:
        return False, f"not in {sys.executable}; `pip install torch` brings it"
    version = found[0].version
    if not any(shutil.which(name) for name in (os.environ.get("CC", "gcc"), "clang")):
        return False, f"{version} needs a C compiler; `apt install gcc`"
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        return False, f"{version} needs Python's headers; `apt install python3-dev`"
    return True, version


def nvcc() -> Outcome:
    """Looks for an nvcc that builds can use."""
    program = shutil.which(os.environ.get("CUDACXX", "nvcc"))
    if program is None:
        if from_pip := hooks.installed_file("nvidia", "cu13/bin/nvcc"):
            return False, f"only PyTorch's extensions find it; add {Path(from_pip).parent} to PATH"
        return False, (
            "not on PATH; to build CUDA C++, which needs no GPU, "
            "`pip install 'cuda-toolkit[nvcc,cccl]==13.*'`"
        )
    said = subprocess.run([program, "--version"], capture_output=True, text=True).stdout
    release = re.search(r"release ((\d+)\.\d+)", said)
    if release is None:
        return False, f"{program} does not run; install it again"
    if release[2] not in ("12", "13"):
        return False, f"{release[1]} makes programs for a runtime that softwarp lacks; use 12 or 13"
    if shutil.which("g++") is None and shutil.which("clang++") is None:
        return False, f"{release[1]} needs a C++ compiler; `apt install g++`"
    return True, f"{release[1]}, {program}"


if __name__ == "__main__":
    json.dump([pytorch(), triton(), nvcc()], sys.stdout)
