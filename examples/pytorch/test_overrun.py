"""A kernel with a bug that its test misses, on a GPU too. `softwarp exec --check` finds it."""

import torch
import triton
import triton.language as tl


@triton.jit
def double(x, y, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + i, mask=i < n)
    tl.store(y + i, 2 * values)


def test_double():
    x = torch.randn(1000, device="cuda")
    y = torch.empty_like(x)
    double[(triton.cdiv(1000, 128),)](x, y, 1000, 128)
    torch.testing.assert_close(y, 2 * x)
