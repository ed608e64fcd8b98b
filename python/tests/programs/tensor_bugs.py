"""Triton kernels on PyTorch's tensors. Each bug's line ends with the kind of its finding."""

import torch
import triton
import triton.language as tl


@triton.jit
def double(x, y, n, SIZE: tl.constexpr):
    i = tl.arange(0, SIZE)
    tl.store(y + i, 2 * tl.load(x + i, mask=i < n), mask=i < n)


@triton.jit
def fill_unmasked(y, SIZE: tl.constexpr):
    tl.store(y + tl.arange(0, SIZE), 1.0)  # out-of-bounds


@triton.jit
def double_gaps(x, y, SIZE: tl.constexpr):
    i = tl.arange(0, SIZE)
    value = tl.load(x + i)  # uninitialised
    tl.store(y + i, 2 * value)


@triton.jit
def fill_late(address, SIZE: tl.constexpr):
    y = address.to(tl.pointer_type(tl.float32))
    tl.store(y + tl.arange(0, SIZE), 1.0)  # use-after-free


def empty(n):
    return torch.empty(n, device="cuda")


def doubled(x):
    y = torch.empty_like(x)
    double[(1,)](x, y, x.numel(), 128)
    return y


# What operators write counts as written: fresh results, in place, through `out=` and in parts.
x = torch.randn(100, device="cuda")
halves = empty(100)
halves[0::2] = 1
halves[1::2] = 2
for written in (x, x.sin(), empty(100).fill_(3), torch.add(x, 1, out=empty(100)), halves):
    torch.testing.assert_close(doubled(written), 2 * written)

# So it does in a graph, even one in whose capture an older tensor dies.
doomed = empty(5)
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    del doomed
    result = doubled(x.cos())
graph.replay()
torch.testing.assert_close(result, 2 * x.cos())

fill_unmasked[(1,)](empty(127), 128)
gaps = empty(128)
gaps[::2] = 1
double_gaps[(1,)](gaps, empty(128), 128)
fill_late[(1,)](empty(128).data_ptr(), 128)
torch.cuda.synchronize()
