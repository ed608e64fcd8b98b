"""`torch.cuda.jiterator`."""

import pytest
import torch
from torch.cuda.jiterator import _create_jit_fn, _create_multi_output_jit_fn


@pytest.mark.parametrize("dtype", [torch.float16, torch.float64, torch.int32])
def test_operands_are_broadcast_and_promoted(dtype):
    function = _create_jit_fn("template <typename T> T f(T x, T y, T k) { return x + k * y; }", k=1)
    x = torch.arange(200, device="cuda").to(dtype)[::2, None]
    y = torch.tensor([1, 2, 3], dtype=torch.int8, device="cuda")
    torch.testing.assert_close(function(x, y, k=3), x + 3 * y)


def test_several_outputs():
    code = "template <typename T> void f(T x, T& a, T& b) { a = ::sin(x); b = ::cos(x); }"
    x = torch.linspace(0, 3, 9, device="cuda")
    torch.testing.assert_close(_create_multi_output_jit_fn(code, 2)(x), (x.sin(), x.cos()))


def test_errors_say_what_is_wrong():
    function = _create_jit_fn("template <typename T> T f(T x) { return missing; }")
    with pytest.raises(RuntimeError, match='identifier "missing" is undefined'):
        function(torch.ones(2, device="cuda"))
    with pytest.raises(RuntimeError, match="to be a GPU"):
        function(torch.ones(2))
    with pytest.raises(NotImplementedError, match=r"jiterator on torch\.complex64"):
        function(torch.ones(2, dtype=torch.complex64, device="cuda"))
