"""Seeded draws. The default device is the GPU."""

from functools import partial

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
INTEGERS = (torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
SMALL = 1000
LARGE = 1_200_000
"""More than an H100's threads can serve with one block of Philox each."""

CASES = {}


def add(name, function, *args, **kwargs):
    assert name not in CASES
    CASES[name] = partial(function, *args, **kwargs)


def in_place(method, dtype, size, *args):
    return getattr(torch.empty(size, dtype=dtype), method)(*args)


def ramp(low, high, size=SMALL, dtype=torch.float32):
    return torch.linspace(low, high, size, dtype=torch.float64, device="cpu").to("cuda", dtype)


for dtype in FLOATS:
    for method, args in [
        ("uniform_", (-1.3, 2.7)),
        ("normal_", (1.5, 0.3)),
        ("log_normal_", (0.1, 0.5)),
        ("exponential_", (1.5,)),
        ("cauchy_", (0.5, 2.0)),
        ("geometric_", (0.2,)),
        ("bernoulli_", (0.3,)),
    ]:
        add(f"{method} {dtype}", in_place, method, dtype, SMALL, *args)
for dtype in (torch.float32, torch.float64, torch.complex64):
    add(f"large rand {dtype}", torch.rand, LARGE, dtype=dtype)
    add(f"large randn {dtype}", torch.randn, LARGE // 2, dtype=dtype)
for dtype in INTEGERS + FLOATS:
    add(f"random_ {dtype}", in_place, "random_", dtype, SMALL)
    add(f"random_ from {dtype}", in_place, "random_", dtype, SMALL, 0, None)
    add(f"random_ to {dtype}", in_place, "random_", dtype, SMALL, 2)
for low, high in [(-5, 50_000), (0, 2**28 - 1), (0, 2**28), (-7, 2**62 + 9), (-(2**63), 2**63 - 1)]:
    add(f"randint {low} {high}", torch.randint, low, high, (SMALL,))
add("randint large", torch.randint, 2**40, (LARGE,))
add("random_ of all 64 bits", in_place, "random_", torch.int64, SMALL, -(2**63), None)
add("geometric_ int", in_place, "geometric_", torch.int32, SMALL, 0.4)
add("bernoulli_ large", in_place, "bernoulli_", torch.bool, LARGE, 0.7)
add("empty", torch.randn, 0)
add("scalar", torch.randn, ())

LAYOUTS = {
    "transposed": lambda dtype: torch.ones(30, 40, dtype=dtype).t(),
    "odd transposed": lambda dtype: torch.ones(31, 41, dtype=dtype).t(),
    "sliced": lambda dtype: torch.ones(30, 80, dtype=dtype)[:, ::2],
    "permuted slice": lambda dtype: torch.ones(6, 20, 9, dtype=dtype)[:, 1::2].permute(2, 0, 1),
    "unaligned": lambda dtype: torch.ones(SMALL + 2, dtype=dtype)[2:],
}
for name, make in LAYOUTS.items():
    add(f"normal_ {name}", lambda make=make: make(torch.float32).normal_())
    add(f"bernoulli {name}", lambda make=make: make(torch.float32).mul_(0.4).bernoulli().bool())
    add(
        f"bernoulli_ {name}",
        lambda make=make: make(torch.bool).bernoulli_(make(torch.float32).mul_(0.4)),
    )
    for dtype in (torch.float16, torch.float32):
        add(
            f"dropout {name} {dtype}", lambda m=make, d=dtype: torch.native_dropout(m(d), 0.3, True)
        )


def dropout(size, dtype):
    return torch.native_dropout(torch.ones(size, dtype=dtype), 0.4, True)


for dtype in FLOATS:
    for size in (SMALL, SMALL + 1, SMALL + 2, SMALL + 4):
        add(f"dropout {size} {dtype}", dropout, size, dtype)
add("large dropout float32", dropout, LARGE, torch.float32)
add("large dropout odd", dropout, LARGE + 1, torch.float32)
add("large dropout of pairs", dropout, LARGE + 2, torch.float32)
add("large dropout of eights", dropout, LARGE * 2, torch.bfloat16)
add("dropout in place", lambda: F.dropout(torch.ones(SMALL), 0.3, inplace=True) != 0)
add("dropout2d", lambda: F.dropout2d(torch.ones(9, 50, 2, 2), 0.3) != 0)
add("alpha_dropout", lambda: F.alpha_dropout(ramp(-1, 1), 0.3, training=True))
add("gumbel_softmax", lambda: F.gumbel_softmax(ramp(-1, 1, 40).view(4, 10)))
for dtype in (torch.float32, torch.float64):
    add(f"rrelu {dtype}", lambda d=dtype: F.rrelu(ramp(-2, 1, dtype=d), training=True))
    add(f"bernoulli {dtype}", lambda d=dtype: torch.bernoulli(ramp(0, 1, 1001, d)).bool())
    add(f"gamma {dtype}", lambda d=dtype: torch._standard_gamma(ramp(0.1, 4, dtype=d)))
    add(f"poisson {dtype}", lambda d=dtype: torch.poisson(ramp(0, 60, 200, d)).long())
add("dirichlet", lambda: torch._sample_dirichlet(ramp(0.3, 3).view(-1, 5)))
add("binomial", lambda: torch.binomial(ramp(0, 99, 1500).round(), ramp(1, 0, 1500)).long())
add("normal of means", lambda: torch.normal(ramp(0, 9), 2.0))
add("normal of deviations", lambda: torch.normal(1.0, ramp(0, 9)))
add("normal of both", lambda: torch.normal(ramp(0, 9, 20)[:, None], ramp(0, 2, 50)))
add("trunc_normal_ seed", lambda: torch.empty(SMALL).uniform_(-0.95, 0.95).erfinv_())
add(
    "own generator", lambda: torch.rand(9, generator=torch.Generator("cuda").manual_seed(2**64 - 5))
)

for size in (0, 1, 2, 5, 17, SMALL, 30_000, 31_000, 300_000):
    add(f"randperm {size}", torch.randperm, size)
add("randperm int16", torch.randperm, 100, dtype=torch.int16)
add("randperm with ties", lambda: torch.stack([torch.randperm(4) for _ in range(60)]))
for samples, replacement in [(1, False), (1, True), (5, False), (5, True), (300, True)]:
    for shape in [(60,), (6, 10)]:
        add(
            f"multinomial {shape} {samples} {replacement}",
            lambda s=shape, n=samples, r=replacement: ramp(0, 3, 60).view(s).multinomial(n, r),
        )


def attention_mask(backend, queries, keys):
    """With equal scores, and an identity for the values, the output shows what was kept."""
    query = torch.zeros(2, 3, queries, keys, dtype=torch.float16)
    value = torch.eye(keys, dtype=torch.float16).expand(2, 3, keys, keys).contiguous()
    with sdpa_kernel(backend):
        output = F.scaled_dot_product_attention(query, value, value, dropout_p=0.3)
    return (output != 0).contiguous()


for backend in (SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH):
    for queries, keys in [(16, 32), (150, 72), (70, 136)]:
        add(f"{backend.name} {queries} {keys}", attention_mask, backend, queries, keys)


def replays():
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        drawn = torch.rand(SMALL) + F.dropout(torch.randn(SMALL), 0.5)
    results = []
    for _ in range(2):
        graph.replay()
        results += [drawn.clone(), torch.rand(3)]
    return results


add("graph replays", replays)
