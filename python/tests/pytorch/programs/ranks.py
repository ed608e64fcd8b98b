"""A job of two ranks for `torchrun`, each with a device of its own."""

import datetime
import os

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Shard, distribute_tensor
from torch.testing import assert_close

RANK = int(os.environ["RANK"])
OTHER = 1 - RANK
DEVICE = torch.device("cuda", int(os.environ["LOCAL_RANK"]))


def values(*numbers, dtype=torch.float32):
    return torch.tensor(numbers, device=DEVICE).to(dtype)


def check_reductions():
    for dtype in (torch.bfloat16, torch.float64, torch.int32):
        for reduction, want in [("SUM", 8), ("AVG", 4), ("MAX", 6), ("PRODUCT", 12)]:
            x = values(2 + 4 * RANK, dtype=dtype)
            dist.all_reduce(x, getattr(dist.ReduceOp, reduction))
            assert x.item() == want
    x = values(1 + RANK)
    [result] = dist.all_reduce(x, async_op=True).get_future().wait()
    assert result.device == DEVICE
    assert dist.reduce(x, dst=1, async_op=True).wait(datetime.timedelta(seconds=60))
    assert x.item() == [3, 6][RANK]
    dist.reduce_scatter_tensor(x, values(1, 10 + RANK))
    assert x.item() == [2, 21][RANK]


def check_movements():
    x = values(RANK + 1, dtype=torch.float8_e4m3fn)
    dist.broadcast(x, src=1)
    assert x.item() == 2
    stacked = values([0], [0], dtype=torch.int16)
    dist.all_gather_into_tensor(stacked, values(RANK + 5, dtype=torch.int16))
    assert stacked.tolist() == [[5], [6]]
    uneven = [values(0), values(0, 0)]
    dist.all_gather(uneven, values(*[7] * (RANK + 1)))
    assert torch.cat(uneven).tolist() == [7, 7, 7]

    x = values(0)
    dist.scatter(x, [values(3), values(4)] if RANK == 0 else None)
    gathered = [values(0), values(0)]
    dist.gather(x, gathered if RANK == 1 else None, dst=1)
    assert torch.cat(gathered).tolist() == [[0, 0], [3, 4]][RANK]
    received = values(*[0] * (2 + 2 * RANK))
    dist.all_to_all_single(received, values(1, 2, 3) + 10 * RANK, [1 + RANK] * 2, [1, 2])
    assert received.tolist() == [[1, 11], [2, 3, 12, 13]][RANK]
    objects = [None, None]
    dist.all_gather_object(objects, {"rank": RANK})
    assert objects == [{"rank": 0}, {"rank": 1}]

    # Both ranks send first.
    send = dist.P2POp(dist.isend, values(RANK + 20), OTHER)
    for work in dist.batch_isend_irecv([send, dist.P2POp(dist.irecv, x, OTHER)]):
        work.wait()
    assert x.item() == OTHER + 20


def check_refusals():
    with pytest.raises(RuntimeError, match="device type cpu"):
        dist.all_reduce(torch.ones(1))
    with pytest.raises(ValueError, match="must be contiguous"):
        dist.all_reduce(values(1, 2, 3)[::2])
    with pytest.raises(RuntimeError, match="rank 0 sends 4 bytes to rank 1, which expects 8"):
        dist.all_reduce(values(*[1] * (RANK + 1)))


def check_groups():
    alone = [dist.new_group([rank]) for rank in range(2)][RANK]
    assert dist.get_backend() == dist.get_backend(alone) == "nccl"
    for group, want in [(alone, 1), (dist.new_group(backend="gloo"), 2)]:
        x = values(1)
        dist.all_reduce(x, group=group)
        assert x.item() == want
    mesh = init_device_mesh("cuda", (1, 2), mesh_dim_names=("replicas", "shards"))["shards"]
    whole = torch.arange(24.0, device=DEVICE).view(4, 6)
    by_columns = distribute_tensor(whole, mesh, [Shard(0)]).redistribute(placements=[Shard(1)])
    assert_close((by_columns @ by_columns.t()).full_tensor(), whole @ whole.t())


def losses(wrap=None, normalization=nn.BatchNorm1d):
    """Of the whole batch, at each step. With a wrapper, each rank sees half of the batch."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 8), normalization(8), nn.Tanh(), nn.Linear(8, 3)).to(DEVICE)
    x = torch.randn(16, 4, device=DEVICE)
    labels = torch.randint(3, (16,), device=DEVICE)
    if wrap is not None:
        model = wrap(nn.SyncBatchNorm.convert_sync_batchnorm(model))
        x = x.chunk(2)[RANK]
        labels = labels.chunk(2)[RANK]
    optimizer = torch.optim.SGD(model.parameters(), lr=0.3, momentum=0.9)
    found = []
    for _ in range(5):
        loss = F.cross_entropy(model(x), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        found.append(loss.detach())
    found = torch.stack(found)
    if wrap is not None:
        dist.all_reduce(found, dist.ReduceOp.AVG)
    return found


def check_training():
    want = losses()
    assert want[-1] < 0.9 * want[0]
    assert_close(losses(nn.parallel.DistributedDataParallel), want)
    assert_close(losses(fully_shard), want)


torch.cuda.set_device(DEVICE)
dist.init_process_group("nccl", device_id=DEVICE, timeout=datetime.timedelta(seconds=120))
check_reductions()
check_movements()
check_refusals()
check_groups()
check_training()
dist.barrier()
dist.destroy_process_group()
print(f"rank {RANK} is done")
