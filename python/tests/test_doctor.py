"""What `softwarp doctor` says of PyTorch, Triton, nvcc and llvmlite."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import triton

from softwarp import hooks


def doctor(**variables):
    command = ["softwarp", "doctor", "--json"]
    printed = subprocess.check_output(command, env=os.environ | variables)
    return {item["name"]: (item["found"], item["detail"]) for item in json.loads(printed)["items"]}


def test_it_finds_what_this_environment_has():
    nvcc = hooks.installed_file("nvidia", "cu13/bin/nvcc")
    items = doctor(CUDACXX=nvcc)
    assert items["PyTorch"][0] and items["PyTorch"][1].startswith(torch.__version__)
    assert items["Triton"] == (True, triton.__version__)
    assert items["nvcc"][0] and items["nvcc"][1].endswith(nvcc)


@pytest.mark.parametrize(
    ("version", "cuda", "remedy"),
    [
        ("2.16.0+cpu", None, "built without CUDA"),
        ("2.16.0+cu128", "12.8", "Install one for CUDA 13"),
        ("2.9.1+cu130", "13.0", "install a PyTorch from 2.11"),
    ],
)
def test_a_pytorch_that_cannot_work_gets_its_remedy(tmp_path, version, cuda, remedy):
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch/__init__.py").touch()
    (tmp_path / "torch/version.py").write_text(f"__version__ = {version!r}\ncuda = {cuda!r}")
    found, detail = doctor(PYTHONPATH=str(tmp_path))["PyTorch"]
    assert not found and remedy in detail


def test_missing_compilers_get_their_remedies(tmp_path):
    (tmp_path / "python3").write_text(f'#!/bin/sh\nexec "{sys.executable}" "$@"')
    (tmp_path / "python3").chmod(0o755)
    (tmp_path / "softwarp").symlink_to(Path(os.environ["SOFTWARP_LIBRARIES"], "ptxas").resolve())
    items = doctor(PATH=str(tmp_path), CC="cc")
    assert items["Triton"] == (False, f"{triton.__version__} needs a C compiler; `apt install gcc`")
    assert not items["nvcc"][0] and items["nvcc"][1].endswith("cu13/bin to PATH")


def test_llvmlite_compiles_a_kernel():
    library = hooks.installed_file("llvmlite", "binding/libllvmlite.so")
    assert doctor(SOFTWARP_LLVM=library, CUDA_CACHE_DISABLE="1")["LLVM"] == (True, library)


def test_an_llvmlite_that_does_not_load_gives_the_cause(tmp_path):
    library = tmp_path / "llvmlite/binding/libllvmlite.so"
    library.parent.mkdir(parents=True)
    library.with_name("__init__.py").write_text("llvm_version_info = (15, 0, 7)")
    found, detail = doctor(SOFTWARP_LLVM=str(library))["LLVM"]
    assert not found and "pip install --upgrade llvmlite" in detail
