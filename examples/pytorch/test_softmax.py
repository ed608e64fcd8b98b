"""A Triton kernel and its tests, as they would be written for a GPU."""

import pytest
import torch
import triton
import triton.language as tl


@triton.jit
def softmax_kernel(x, y, columns, WIDTH: tl.constexpr):
    i = tl.arange(0, WIDTH)
    at = tl.program_id(0) * columns + i
    row = tl.load(x + at, mask=i < columns, other=-float("inf")).to(tl.float32)
    powers = tl.exp(row - tl.max(row, 0))
    tl.store(y + at, powers / tl.sum(powers, 0), mask=i < columns)


def softmax(x):
    rows, columns = x.shape
    y = torch.empty_like(x)
    softmax_kernel[(rows,)](x, y, columns, triton.next_power_of_2(columns))
    return y


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_softmax(dtype):
    x = torch.randn(200, 781, device="cuda", dtype=dtype)
    torch.testing.assert_close(softmax(x), torch.softmax(x, 1))
