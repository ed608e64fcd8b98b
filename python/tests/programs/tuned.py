"""Autotuned kernels, of which one is wrong in its second configuration."""

import torch
import triton
import triton.language as tl

CONFIGS = [triton.Config({"SIZE": size}) for size in (64, 256, 32)]


@triton.autotune(CONFIGS, key=["n"], cache_results=True)
@triton.jit
def forgets_the_tail(x, y, n, SIZE: tl.constexpr):
    for step in range(n // SIZE):
        i = step * SIZE + tl.arange(0, SIZE)
        tl.store(y + i, tl.load(x + i) + 1)


@triton.autotune(CONFIGS, key=["n"], reset_to_zero=["total"], restore_value=["x"])
@triton.jit
def sums_and_negates(x, total, n, SIZE: tl.constexpr):
    i = tl.program_id(0) * SIZE + tl.arange(0, SIZE)
    values = tl.load(x + i, mask=i < n, other=0.0)
    tl.atomic_add(total, tl.sum(values))
    tl.store(x + i, -values, mask=i < n)


torch.manual_seed(0)
x = torch.randn(320, device="cuda")
y = torch.empty_like(x)
forgets_the_tail[(1,)](x, y, 320)
torch.testing.assert_close(y, x + 1)

negated = x.clone()
total = torch.zeros((), device="cuda")
sums_and_negates[lambda meta: (triton.cdiv(320, meta["SIZE"]),)](negated, total, 320)
torch.testing.assert_close([negated, total], [-x, x.sum()])
print("chose", forgets_the_tail.best_config.kwargs["SIZE"])
