"""`torch.compile` at its most tuned, on generated kernels and on one of the user's."""

import torch
import triton
import triton.language as tl


@triton.autotune([triton.Config({"SIZE": size}) for size in (64, 256)], key=[])
@triton.jit
def forgets_the_tail(x, y, n, SIZE: tl.constexpr):
    for step in range(n // SIZE):
        i = step * SIZE + tl.arange(0, SIZE)
        tl.store(y + i, tl.load(x + i) + 1)


def model(x, weight):
    sums = (x @ weight).relu().sum(0)
    result = torch.zeros_like(sums)
    forgets_the_tail[(1,)](sums, result, 320)
    return result


x = torch.randn(48, 32, device="cuda")
weight = torch.randn(32, 320, device="cuda")
result = torch.compile(model, mode="max-autotune-no-cudagraphs")(x, weight)
torch.testing.assert_close(result, (x @ weight).relu().sum(0) + 1, rtol=1e-4, atol=1e-4)
print("right")
