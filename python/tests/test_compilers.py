"""Triton, Inductor and extensions, with no setting from the user."""

import ctypes
import os
import subprocess
from pathlib import Path

import pytest
import torch
import triton
import triton.language as tl
from torch.utils import cpp_extension

from softwarp import caches
from softwarp.autotune import Mode

FILL = 'extern "C" __global__ void fill(int* y) { y[threadIdx.x] = 7; }'


@triton.jit
def product(a, b, c, SIZE: tl.constexpr):
    at = tl.arange(0, SIZE)[:, None] * SIZE + tl.arange(0, SIZE)[None, :]
    tl.store(c + at, tl.dot(tl.load(a + at), tl.load(b + at)))


@pytest.mark.parametrize("without_lines", ["0", "1"])
def test_a_triton_kernel_runs_and_still_has_its_machine_code(monkeypatch, tmp_path, without_lines):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("TRITON_DISABLE_LINE_INFO", without_lines)
    a, b = torch.randn(2, 32, 32, device="cuda", dtype=torch.float16)
    c = torch.empty(32, 32, device="cuda")
    kernel = triton.jit(product.fn)[(1,)](a, b, c, 32)
    torch.testing.assert_close(c, a.float() @ b.float(), rtol=1e-3, atol=1e-3)
    assert "HMMA" in kernel.asm["sass"]


def test_the_errors_of_ptxas_get_through():
    @triton.jit
    def wrong(y):
        tl.store(y, tl.inline_asm_elementwise("nonsense $0;", "=r", [], tl.int32, True, 1))

    with pytest.raises(triton.runtime.errors.PTXASError, match="nonsense"):
        wrong[(1,)](torch.empty(1, device="cuda", dtype=torch.int32))


def test_tritons_cache_keys_differ_from_a_gpus():
    """They cover this text."""
    wrapped, real = (
        subprocess.check_output([os.environ[variable], "--version"], text=True)
        for variable in ("TRITON_PTXAS_PATH", "SOFTWARP_PTXAS")
    )
    assert wrapped.startswith(real) and "softwarp" in wrapped[len(real) :]


def test_caches_lie_within_the_users_and_stay_put_in_a_child(monkeypatch, tmp_path):
    variables = ["TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TORCH_EXTENSIONS_DIR"]
    for variable in variables:
        monkeypatch.setenv(variable, str(tmp_path))

    def folders(mode):
        caches.separate(mode)
        return [Path(os.environ[variable]) for variable in variables]

    first = folders(Mode.FIRST)
    assert [folder.parent for folder in first] == [tmp_path] * 3
    assert folders(Mode.FIRST) == first
    assert [a == b for a, b in zip(folders(Mode.REAL), first, strict=True)] == [True, False, True]


@pytest.mark.parametrize("form", ["-cubin", "-fatbin"])
def test_machine_code_runs_if_it_was_built_with_its_lines(monkeypatch, tmp_path, capfd, form):
    # As for a build outside `exec`, which would add the lines by itself.
    monkeypatch.delenv("PTXAS_FLAGS")
    driver = ctypes.CDLL("libcuda.so.1")
    y = torch.zeros(4, device="cuda", dtype=torch.int32)
    module = ctypes.c_void_p()
    (tmp_path / "fill.cu").write_text(FILL)

    def load(*flags):
        nvcc = Path(cpp_extension.CUDA_HOME, "bin/nvcc")
        target = "-gencode=arch=compute_80,code=sm_80"
        subprocess.check_call([nvcc, form, target, *flags, "fill.cu", "-o", "code"], cwd=tmp_path)
        return driver.cuModuleLoadData(ctypes.byref(module), (tmp_path / "code").read_bytes())

    assert load() == 209
    assert "machine code" in capfd.readouterr().err
    assert load("-lineinfo") == 0
    function = ctypes.c_void_p()
    assert driver.cuModuleGetFunction(ctypes.byref(function), module, b"fill") == 0
    arguments = ctypes.pointer(ctypes.pointer(ctypes.c_void_p(y.data_ptr())))
    assert driver.cuLaunchKernel(function, 1, 1, 1, 4, 1, 1, 0, None, arguments, None) == 0
    assert y.tolist() == [7] * 4


@pytest.mark.parametrize(
    ("architectures", "flags"),
    [("8.0;8.6", []), ("8.0", ["-gencode", "arch=compute_90,code=sm_90"])],
)
def test_an_extension_for_machine_code_alone_runs(monkeypatch, tmp_path, architectures, flags):
    """It has none of PyTorch's headers, which take a minute to compile."""
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", architectures)
    source = tmp_path / "fill.cu"
    source.write_text(FILL + '\nextern "C" void launch(int* y) { fill<<<1, 4>>>(y); }')
    name = f"fill{len(flags)}"
    options = {"build_directory": str(tmp_path), "is_python_module": False}
    cpp_extension.load(name, [str(source)], extra_cuda_cflags=flags, **options)
    y = torch.zeros(4, device="cuda", dtype=torch.int32)
    ctypes.CDLL(tmp_path / f"{name}.so").launch(ctypes.c_void_p(y.data_ptr()))
    assert y.tolist() == [7] * 4


@pytest.mark.slow
def test_an_extension_calls_pytorchs_operators(tmp_path):
    declaration = "torch::Tensor eights()"
    source = f"""{FILL}
        {declaration} {{
            auto y = torch::zeros({{4}}, torch::dtype(torch::kInt32).device(torch::kCUDA));
            fill<<<1, 4>>>(y.data_ptr<int>());
            return y + 1;
        }}"""
    extension = cpp_extension.load_inline(
        "eights", f"{declaration};", source, functions=["eights"], build_directory=str(tmp_path)
    )
    assert extension.eights().tolist() == [8] * 4


def test_advice_on_nvidias_library_is_not_to_link_it_again(run):
    program = """if True:
        import ctypes, torch
        ctypes.CDLL("libcublas.so.13").cublasCreate_v2(ctypes.byref(ctypes.c_void_p()))
    """
    advice = run("", "-c", program).stderr
    assert "libcublas" in advice and "a PyTorch operator" in advice and "Link it" not in advice
