"""The plumbing between CUDA tensors and CPU kernels."""

import concurrent.futures
import ctypes
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten


def ramp(*shape, **options):
    return torch.arange(1.0, torch.Size(shape).numel() + 1, device="cuda", **options).view(shape)


def test_writes_through_a_view_reach_its_base():
    base = ramp(3, 4)
    base[1:, 1].mul_(10)
    assert base[:, 1].tolist() == [2, 60, 100]
    assert base._version == 1


def test_overlapping_operands_are_refused():
    x = ramp(8)
    with pytest.raises(RuntimeError, match="single memory location"):
        x[1:].add_(x[:-1])


@pytest.mark.filterwarnings("ignore:An output with one or more elements was resized")
@pytest.mark.parametrize("size", [0, 1, 6, 50])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_outputs_are_resized(size, dtype):
    x = ramp(2, 3, dtype=dtype)
    for compute in (
        lambda **out: torch.add(x, 1, **out),
        lambda **out: torch.mm(x.t(), x, **out),
        lambda **out: torch.softmax(x, 1, **out),
    ):
        out = torch.empty(size, dtype=dtype, device="cuda")
        assert compute(out=out) is out
        assert_close(out, compute())


def test_a_resized_output_warns():
    with pytest.warns(UserWarning, match="was resized"):
        torch.neg(ramp(5), out=ramp(1))


def test_several_outputs_keep_their_places():
    values = torch.empty(0, device="cuda")
    indices = torch.empty(0, dtype=torch.int64, device="cuda")
    torch.max(ramp(2, 3), 1, out=(values, indices))
    assert values.tolist() == [3, 6]
    assert indices.tolist() == [2, 2]


def test_a_result_never_shares_memory_with_an_argument():
    mean = ramp(3)
    _, saved, _ = torch.native_batch_norm(ramp(2, 3), None, None, mean, ramp(3), False, 0.1, 1e-5)
    assert torch.equal(saved, mean)
    assert saved.data_ptr() != mean.data_ptr()


def test_results_have_the_strides_of_their_operands():
    x = ramp(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    assert (x + 1).stride() == x.stride()


def test_lazy_conjugates_and_negations_count():
    z = torch.tensor([[1 + 2j, 3 - 1j]], device="cuda")
    assert (z.conj() @ z.t()).item() == 15
    assert z.conj().imag.clone().tolist() == [[-2, 1]]


def test_numbers_promote_as_numbers():
    half = ramp(3, dtype=torch.float16)
    assert torch.where(half > 1, half, 0.5).dtype == torch.float16
    assert torch.xlogy(half[0], 2.0).dtype == torch.float16
    assert torch.copysign(half.int(), -1.0).dtype == torch.float32
    assert (half.int() << 2).tolist() == [4, 8, 12]


def test_the_programs_modes_do_not_reach_the_cpu_kernels():
    class Log(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            seen.append(operator)
            return operator(*args, **(kwargs or {}))

    seen = []
    x = ramp(3, 3) + 0.001
    want = (x.cpu() @ x.cpu()).cuda()
    with torch.device("cuda"), torch.autocast("cpu"), Log():
        got = x @ x
    assert seen == [aten.mm.default]
    assert torch.equal(got, want)


def test_the_default_type_does_not_reach_the_kernels():
    def compute():
        torch.manual_seed(3)
        x = torch.randn(1, 2, 8, 8, dtype=torch.float32, device="cuda")
        return F.dropout(F.scaled_dot_product_attention(x, x, x, dropout_p=0.2))

    want = compute()
    torch.set_default_dtype(torch.bfloat16)
    try:
        assert torch.equal(compute(), want)
    finally:
        torch.set_default_dtype(torch.float32)


def test_inference_mode():
    outside = ramp(3)
    with torch.inference_mode():
        inside = outside * 2
        outside.add_(inside)
    assert inside.is_inference()
    assert outside.tolist() == [3, 6, 9]


def test_an_operator_waits_for_its_stream():
    fill = ctypes.CDLL("libcudart.so.13").cudaMemsetAsync
    fill.argtypes = [ctypes.c_void_p, ctypes.c_int, ctypes.c_size_t, ctypes.c_void_p]
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        x = torch.zeros(1 << 24, dtype=torch.uint8, device="cuda")
        assert fill(x.data_ptr(), 2, len(x), stream.cuda_stream) == 0
        assert x[-1:].sum().item() == 2


def test_operators_that_skip_the_dispatcher():
    assert torch.ldexp(ramp(2), ramp(2).int()).tolist() == [2, 8]
    assert ramp(2).ldexp_(ramp(2).long()).tolist() == [2, 8]
    assert_close(torch.kaiser_window(5, device="cuda").cpu(), torch.kaiser_window(5))
    torch.cuda._sleep(1000)
    torch.cuda.synchronize()


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this PyTorch has no TorchScript")
def test_torchscript_does_not_fuse():
    x = ramp(9)
    traced = torch.jit.trace(lambda x: (x * 2 + 1).sin() * x, x)
    # The fuser starts after some runs.
    for _ in range(4):
        assert_close(traced(x), (x * 2 + 1).sin() * x)


def test_threads_draw_different_numbers():
    torch.manual_seed(0)
    want = sorted(torch.rand((), device="cuda").item() for _ in range(40))
    torch.manual_seed(0)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        got = sorted(pool.map(lambda _: torch.rand((), device="cuda").item(), range(40)))
    assert got == want


def test_drawing_leaves_the_cpu_generator_alone():
    state = torch.get_rng_state()
    weights = torch.rand(5, device="cuda")
    torch.randperm(5, device="cuda")
    torch.multinomial(weights, 2)
    torch.poisson(weights * 500)
    torch.normal(weights, weights)
    assert torch.equal(torch.get_rng_state(), state)


def test_large_poisson_rates_have_the_right_moments():
    torch.manual_seed(0)
    variance, mean = torch.var_mean(torch.poisson(torch.full((4000,), 900.0, device="cuda")))
    assert mean.item() == pytest.approx(900, abs=2)
    assert variance.item() == pytest.approx(900, rel=0.1)


@pytest.mark.parametrize(
    "draw",
    [
        lambda x: x.uniform_(2, 1),
        lambda x: x.normal_(0, -1),
        lambda x: x.bernoulli_(1.5),
        lambda x: x.random_(3, 3),
        lambda x: x.long().normal_(),
        lambda x: x[:1].expand(3).uniform_(),
        lambda x: x.neg().multinomial(1),
    ],
)
def test_bad_draws_are_refused_and_use_no_numbers(draw):
    x = ramp(3)
    state = torch.cuda.get_rng_state()
    with pytest.raises(RuntimeError):
        draw(x)
    assert torch.equal(torch.cuda.get_rng_state(), state)


def test_a_tensor_whose_storage_was_freed_is_refused():
    x = ramp(3)
    x.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="has no memory"):
        x + 1


def test_an_operator_without_a_cpu_kernel_is_refused_by_name():
    with pytest.raises(NotImplementedError, match="does not support aten::_cslt_compress"):
        aten._cslt_compress(ramp(32, 32).half())


@pytest.mark.filterwarnings("ignore")
def test_quantized_tensors_are_refused_by_name():
    with pytest.raises(NotImplementedError, match="quantized CUDA tensors"):
        torch.quantize_per_tensor(ramp(3), 0.1, 0, torch.qint8)
    with pytest.raises(NotImplementedError, match="quantized CUDA tensors"):
        torch.quantize_per_tensor(torch.ones(3), 0.1, 0, torch.qint8).cuda()


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc])
def test_sparse_tensors(layout):
    dense = ramp(3, 4).triu()
    sparse = dense.to_sparse(layout=layout)
    assert sparse.is_cuda
    assert_close(sparse @ ramp(4, 2), dense @ ramp(4, 2))
    assert_close(sparse.neg_().to_dense(), -dense)
    if layout != torch.sparse_csc:
        sparse += ramp(3, 4).tril(-1).to_sparse(layout=layout)
        assert_close(sparse.to_dense(), ramp(3, 4).tril(-1) - dense)


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize("layout", [torch.strided, torch.jagged])
def test_nested_tensors(layout):
    parts = [ramp(2, 4), ramp(3, 4)]
    nested = torch.nested.nested_tensor(parts, layout=layout)
    result = F.linear(nested, ramp(5, 4)).relu_() * 2
    assert_close(list(result.unbind()), [F.linear(part, ramp(5, 4)) * 2 for part in parts])
    assert torch.nested.to_padded_tensor(nested, -1.0)[0, 2].tolist() == [-1] * 4


def test_a_pytorch_whose_names_have_moved_gets_one_message():
    program = """
import os
os.environ["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"
import torch, softwarp.pytorch
del torch._C._construct_storage_from_data_pointer
print(softwarp.pytorch.install(), torch.ones(2).sum().item())
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "False 2.0\n"
    [message] = done.stderr.splitlines()
    assert f"PyTorch {torch.__version__} is not supported" in message
    assert "_construct_storage_from_data_pointer" in message
