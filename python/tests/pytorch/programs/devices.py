"""One process with two devices."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

first = torch.arange(4.0, device="cuda:0")
second = first.to("cuda:1") * 2
assert second.device == torch.device("cuda:1")
assert torch.cuda.current_device() == 0
assert second.tolist() == [0, 2, 4, 6]
for mixed in (
    lambda: first + second,
    lambda: first * second[1],
    lambda: torch.cat([first, second]),
):
    with pytest.raises(RuntimeError, match="cuda:1 and cuda:0"):
        mixed()
assert [each.device.index for each in torch._foreach_neg([first, second])] == [0, 1]

# Each device has a generator of its own.
torch.manual_seed(0)
assert torch.rand(3, device="cuda:0").tolist() == torch.rand(3, device="cuda:1").tolist()

with torch.cuda.device(1):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.Stream()):
        total = second.sum()
graph.replay()
assert total.item() == 12

model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1)).cuda()
x = torch.randn(6, 3, device="cuda")
want = torch.autograd.grad(model(x).sum(), list(model.parameters()))
assert_close(torch.autograd.grad(nn.DataParallel(model)(x).sum(), list(model.parameters())), want)
print("done")
