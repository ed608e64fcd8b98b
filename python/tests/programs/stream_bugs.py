"""Missing waits in PyTorch. Each case runs with its wait, and then without at a marked line."""

import torch
import triton
import triton.language as tl


@triton.jit
def increment(x, SIZE: tl.constexpr):
    i = tl.arange(0, SIZE)
    tl.store(x + i, tl.load(x + i) + 1)


side = torch.cuda.Stream()
main = torch.cuda.current_stream()


def fresh():
    torch.cuda.synchronize()
    x = torch.ones(128, device="cuda")
    torch.cuda.synchronize()
    return x


def made_on_the_side(x):
    with torch.cuda.stream(side):
        # The temporary is freed, which on a GPU waits for nothing.
        return x * 2 + 1


y = made_on_the_side(fresh())
main.wait_stream(side)
assert y.sum().item() == 3 * 128
y = made_on_the_side(fresh())
y.sum()  # race

# A kernel on the side, after an operator.
x = fresh().mul_(2)
side.wait_stream(main)
with torch.cuda.stream(side):
    increment[(1,)](x, 128)
x = fresh().mul_(2)
with torch.cuda.stream(side):
    increment[(1,)](x, 128)  # race

# Two streams may share a tensor, and what the host has fetched is behind it.
x = fresh()
with torch.cuda.stream(side):
    x[0::2] = 5
x[1::2] = 7
y = made_on_the_side(fresh())
with torch.cuda.stream(side):
    y[0].item()
y.add_(1)

# The allocator reuses pinned blocks, but not while a copy needs them.
for step in range(80):
    torch.full((256,), step).pin_memory().to("cuda", non_blocking=True)

result = fresh().to("cpu", non_blocking=True)
main.synchronize()
assert result.sum() == 128
result = fresh().to("cpu", non_blocking=True)  # race
result.sum()

# A graph's operators are in the stream that replays it.
x = fresh()
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    y = x.cos()
with torch.cuda.stream(side):
    graph.replay()
main.wait_stream(side)
y.max()
torch.cuda.synchronize()
with torch.cuda.stream(side):
    graph.replay()
y.min()  # race
