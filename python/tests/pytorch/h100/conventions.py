"""Operators that only a GPU has, or whose results or refusals are not the CPU's."""

import math
from functools import partial

import torch
import torch.nn.functional as F

aten = torch.ops.aten
HALF = torch.float16
FP8 = torch.float8_e4m3fn

CASES = {}


def add(name, function, *args):
    assert name not in CASES
    CASES[name] = partial(function, *args)


def data(*shape, dtype=torch.float32):
    """Numbers from -1 to 1 that are the same everywhere, and differ with the shape."""
    steps = torch.arange(math.prod(shape), dtype=torch.float64, device="cpu")
    values = (steps * steps * 0.37 + steps * 1.3 + sum(shape)).sin()
    return values.view(shape).to(dtype).cuda()


def half(*shape):
    return data(*shape, dtype=HALF)


def ints(*values, dtype=torch.int32):
    return torch.tensor(values, dtype=dtype)


def with_gradients(function, *inputs):
    """The results, then the gradients of the inputs for the first of them."""
    inputs = [each.requires_grad_() for each in inputs]
    results = function(*inputs)
    results = list(results) if isinstance(results, (tuple, list)) else [results]
    seed = data(*results[0].shape, dtype=results[0].dtype)
    return results + list(torch.autograd.grad(results[0], inputs, seed))


def differentiated(name, function, make_inputs):
    add(name, lambda: with_gradients(function, *make_inputs()))


# Half precision.
differentiated("softmax to float", lambda x: x.softmax(1, torch.float32), lambda: [half(4, 9)])
differentiated(
    "log_softmax to float", lambda x: x.log_softmax(1, torch.float32), lambda: [half(4, 9)]
)
differentiated(
    "layer norm",
    lambda x, w, b: aten.native_layer_norm(x, [8], w, b, 1e-5),
    lambda: [half(3, 5, 8), half(8), half(8)],
)
differentiated(
    "rms norm", lambda x, w: aten._fused_rms_norm(x, [8], w, None), lambda: [half(3, 5, 8), half(8)]
)
differentiated(
    "group norm",
    lambda x, w, b: aten.native_group_norm(x, w, b, 3, 4, 5, 2, 1e-5),
    lambda: [half(3, 4, 5), half(4), half(4)],
)
differentiated("weight norm", aten._weight_norm_interface, lambda: [half(4, 6), half(4, 1)])
differentiated("log sigmoid", aten.log_sigmoid_forward, lambda: [data(5, 3).t()])
for training in (False, True):
    for name in ("native_batch_norm", "cudnn_batch_norm"):
        add(
            f"{name} {training}",
            lambda name=name, training=training: getattr(aten, name)(
                half(6, 4, 5), data(4), data(4), data(4), data(4).abs(), training, 0.1, 1e-5
            )[:3],
        )
    differentiated(
        f"batch norm {training}",
        lambda x, w, b, t=training: F.batch_norm(x, data(4), data(4).abs(), w, b, t),
        lambda: [half(6, 4, 5, 2), data(4), data(4)],
    )
for mode in range(3):
    differentiated(
        f"embedding bag {mode}",
        lambda w, m=mode: aten._embedding_bag(w, ints(1, 2, 0, 4, 1), ints(0, 2), False, m)[:1],
        lambda: [data(5, 4)],
    )
add("add a number", lambda: half(50) + 1000.3)
add("long sum", lambda: (half(1, 4096).abs() @ half(4096, 1).abs(), half(5000).abs().sum()))
for dtype in (HALF, torch.bfloat16):
    add(
        f"mm to float {dtype}",
        lambda d=dtype: torch.mm(data(5, 8, dtype=d), data(8, 3, dtype=d), torch.float32),
    )
add(
    "baddbmm to float",
    lambda: torch.baddbmm(half(2, 5, 3), half(2, 5, 8), half(2, 8, 3), torch.float32),
)
add("rfft", lambda: torch.fft.rfft(half(3, 16)))
add("irfft", lambda: torch.fft.irfft(torch.fft.rfft(half(3, 16))))
add("fft of a size that half lacks", lambda: torch.fft.fft(half(12)))
add("fft2", lambda: torch.fft.fft2(data(3, 4, 6)))

# Conversions of floats that the integer cannot hold.
for dtype in (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64):
    for source in (HALF, torch.float32, torch.float64):
        add(
            f"{source} to {dtype}",
            lambda s=source, d=dtype: torch.tensor(
                [math.nan, math.inf, -math.inf, 3e9, -3e9, 1e19, 40_000, 300.7, -200.7], dtype=s
            ).to(d),
        )
for dtype in (torch.uint8, torch.int32, torch.int64):
    for name in ("floor_divide", "remainder", "fmod"):
        add(
            f"{name} by zero {dtype}",
            lambda name=name, d=dtype: getattr(torch, name)(
                ints(7, 0, 9, dtype=d), ints(0, 0, 2, dtype=d)
            ),
        )

# Convolutions.
for name, arrange in [
    ("plain", lambda x: x),
    ("channels last", lambda x: x.contiguous(memory_format=torch.channels_last)),
]:
    for groups in (1, 4):
        differentiated(
            f"conv {name} {groups}",
            lambda x, w, b, g=groups: F.conv2d(x, w, b, groups=g),
            lambda a=arrange, g=groups: [a(half(2, 4, 6, 6)), half(8, 4 // g, 3, 3), half(8)],
        )
differentiated(
    "conv1d transposed input", F.conv1d, lambda: [half(2, 9, 4).transpose(1, 2), half(6, 4, 3)]
)
differentiated(
    "grid sample",
    partial(F.grid_sample, align_corners=True),
    lambda: [data(2, 3, 4, 5), data(2, 3, 3, 2)],
)

# Recurrent cells.
differentiated(
    "lstm cell",
    aten._thnn_fused_lstm_cell,
    lambda: [data(3, 20), data(3, 20) * 0.5, data(3, 5), data(20), data(20) * 2],
)
differentiated(
    "gru cell",
    aten._thnn_fused_gru_cell,
    lambda: [data(3, 15), data(3, 15) * 0.5, data(3, 5), data(15), data(15) * 2],
)


def synchronised_batch_norm():
    x = data(6, 4, 5)
    weight = data(4)
    running = [data(4), data(4).abs()]
    means, scales = zip(*[torch.batch_norm_stats(part, 1e-5) for part in x.split(4)], strict=True)
    counts = torch.tensor([20.0, 10.0])
    mean, scale = torch.batch_norm_gather_stats_with_counts(
        x, torch.stack(means), torch.stack(scales), *running, 0.1, 1e-5, counts
    )
    output = torch.batch_norm_elemt(x, weight, weight, mean, scale, 1e-5)
    sums = torch.batch_norm_backward_reduce(x.cos(), x, mean, scale, weight, True, True, True)
    gradient = torch.batch_norm_backward_elemt(
        x.cos(), x, mean, scale, weight, *sums[:2], counts.int()
    )
    return mean, scale, running, output, sums, gradient


add("synchronised batch norm", synchronised_batch_norm)


# Attention. The generator's state in the results is unwritten memory when there is no dropout.
def heads_first(queries=24, keys=40, heads=4, dtype=HALF):
    return [
        data(2, queries, 4, 16, dtype=dtype).transpose(1, 2),
        data(2, heads, keys, 16, dtype=dtype),
        data(2, keys, heads, 16, dtype=dtype).transpose(1, 2),
    ]


def packed():
    return [half(30, 4, 16), half(41, 4, 16), half(41, 4, 16).cos()]


for causal in (False, True):
    for dropout in (0.0, 0.25):
        differentiated(
            f"flash {causal} {dropout}",
            lambda *qkv, c=causal, p=dropout: aten._scaled_dot_product_flash_attention(*qkv, p, c)[
                :2
            ],
            partial(heads_first, heads=2),
        )
        differentiated(
            f"efficient {causal} {dropout}",
            lambda q, k, v, bias, c=causal, p=dropout: aten._scaled_dot_product_efficient_attention(
                q, k, v, bias, True, p, c, scale=0.4
            )[:2],
            lambda: [*heads_first(32, 48, dtype=torch.float32), data(2, 4, 32, 48)],
        )
    differentiated(
        f"cudnn {causal}",
        lambda *qkv, c=causal: aten._scaled_dot_product_cudnn_attention(*qkv, None, True, 0.0, c)[
            :2
        ],
        heads_first,
    )
    differentiated(
        f"flash packed {causal}",
        lambda *qkv, c=causal: aten._flash_attention_forward(
            *qkv, ints(0, 10, 30), ints(0, 16, 41), 20, 25, 0.0, c, False
        )[:2],
        packed,
    )
for mask_type in range(3):
    differentiated(
        f"efficient packed {mask_type}",
        lambda *qkv, m=mask_type: aten._efficient_attention_forward(
            *[each[None] for each in qkv],
            None,
            ints(0, 10, 30),
            ints(0, 16, 41),
            20,
            25,
            0.0,
            m,
            True,
        )[:1],
        packed,
    )
differentiated(
    "flash window",
    lambda *qkv: aten._flash_attention_forward(
        *qkv, None, None, 24, 40, 0.0, False, False, window_size_left=5, window_size_right=2
    )[:2],
    lambda: [each.transpose(1, 2) for each in heads_first()],
)
add(
    "efficient window",
    lambda: aten._efficient_attention_forward(
        *[each.transpose(1, 2) for each in heads_first()], *[None] * 5, 0.0, 2, window_size=5
    )[0],
)
add(
    "flash with queries that see nothing",
    lambda: aten._scaled_dot_product_flash_attention(*heads_first(40, 8), 0.0, True)[:2],
)
add(
    "efficient with queries that see nothing",
    lambda: aten._scaled_dot_product_efficient_attention(
        *heads_first(32, 48), half(2, 4, 32, 48) * 0 - math.inf, True
    )[:2],
)
add(
    "cudnn dropout's offset",
    lambda: aten._scaled_dot_product_cudnn_attention(*heads_first(), None, True, 0.5)[1],
)
add(
    "flash in float",
    lambda: aten._scaled_dot_product_flash_attention(*heads_first(dtype=torch.float32)),
)


# Scaled products.
def scaled_mm(left_scale, right_scale, inner=32, columns=48, **options):
    left = data(256, inner, dtype=FP8)
    right = data(columns, inner, dtype=FP8).t()
    options.setdefault("out_dtype", torch.bfloat16)
    return torch._scaled_mm(left, right, left_scale, right_scale, **options)


def scale(*shape):
    return data(*shape) + 2


def by_recipe(left_scale, left_recipe, right_scale, right_recipe):
    left = data(256, 512, dtype=FP8)
    right = data(384, 512, dtype=FP8).t()
    recipes = F.ScalingType
    return F.scaled_mm(
        left,
        right,
        left_scale,
        getattr(recipes, left_recipe),
        right_scale,
        getattr(recipes, right_recipe),
    )


add("fp8 by tensor", lambda: scaled_mm(scale(), scale(1), bias=data(48, dtype=torch.bfloat16)))
add("fp8 by row", lambda: scaled_mm(scale(256, 1), scale(1, 48)))
add("fp8 result", lambda: scaled_mm(scale() * 90, scale(), out_dtype=FP8))
add(
    "fp8 result's scale",
    lambda: scaled_mm(scale(), scale(), scale_result=scale() * 2, out_dtype=FP8),
)
add("fp8 by block", lambda: scaled_mm(scale(4, 256).t(), scale(3, 4).t(), 512, 384))
add("fp8 by strip", lambda: scaled_mm(scale(4, 256).t(), scale(4, 384), 512, 384))
add("fp8 of a bad size", lambda: scaled_mm(scale(), scale(), columns=40))
add("fp8 in rows", lambda: torch._scaled_mm(*[data(32, 32, dtype=FP8)] * 2, scale(), scale()))
add("recipe by row", lambda: by_recipe(scale(256, 1), "RowWise", scale(1, 384), "RowWise"))
STRIP = "BlockWise1x128"
BLOCK = "BlockWise128x128"
add("recipe strips", lambda: by_recipe(scale(4, 256).t(), STRIP, scale(4, 384).t(), STRIP))
add("recipe strip, block", lambda: by_recipe(scale(4, 256).t(), STRIP, scale(3, 4).t(), BLOCK))
add("recipe block, strip", lambda: by_recipe(scale(2, 4).t(), BLOCK, scale(4, 384).t(), STRIP))
add(
    "grouped",
    lambda: torch._grouped_mm(
        data(48, 32, dtype=torch.bfloat16), data(2, 16, 32, dtype=torch.bfloat16).mT, ints(16, 48)
    ),
)
add(
    "fp8 grouped",
    lambda: torch._scaled_grouped_mm(
        data(48, 32, dtype=FP8),
        data(2, 16, 32, dtype=FP8).mT,
        scale(48),
        scale(2, 16),
        ints(16, 48),
        out_dtype=torch.bfloat16,
    ),
)
add(
    "int4",
    lambda: aten._weight_int4pack_mm(
        data(3, 128, dtype=torch.bfloat16),
        aten._convert_weight_to_int4pack((data(16, 64) * 127 + 128).byte(), 4),
        32,
        data(4, 16, 2, dtype=torch.bfloat16),
    ),
)
add("int8", lambda: torch._int_mm((data(24, 16) * 99).char(), (data(8, 16) * 99).char().t()))
add("int8 with few rows", lambda: torch._int_mm(data(8, 16).char(), data(8, 16).char().t()))

# Linear algebra.
add("lu without pivots", lambda: torch.linalg.lu(data(2, 4, 5) + torch.eye(4, 5) * 3, pivot=False))
add(
    "lu_factor without pivots",
    lambda: torch.linalg.lu_factor_ex(data(4, 4) + torch.eye(4) * 3, pivot=False),
)
add("svd", lambda: [each.abs() for each in torch.linalg.svd(data(2, 4, 4))])
add("cholesky in half", lambda: torch.linalg.cholesky(torch.eye(3, dtype=HALF)))

# Refusals, and their close neighbours that are allowed.
HOST = {"device": "cpu"}
for name, case in {
    "integer mm": lambda: data(3, 3).long() @ data(3, 3).long(),
    "integer bmm": lambda: data(2, 3, 3).int() @ data(2, 3, 3).int(),
    "integer mv": lambda: data(3, 3).long() @ data(3).long(),
    "integer dot": lambda: data(3).long() @ data(3).long(),
    "integer conv": lambda: F.conv2d(data(1, 1, 3, 3).long(), data(1, 1, 2, 2).long()),
    "mm of two types": lambda: half(3, 3) @ data(3, 3),
    "mm of two half types": lambda: half(3, 3) @ data(3, 3).bfloat16(),
    "conv of two types": lambda: F.conv2d(half(1, 1, 3, 3), data(1, 1, 2, 2)),
    "layer norm of two types": lambda: F.layer_norm(half(3, 8), [8], data(8), data(8)),
    "group norm of two types": lambda: F.group_norm(half(3, 8, 2), 2, data(8), data(8)),
    "rms norm of two types": lambda: F.rms_norm(half(3, 8), [8], data(8)),
    "host vector": lambda: data(3) + torch.ones(3, **HOST),
    "host scalar": lambda: data(3) + torch.ones((), **HOST),
    "host scalar first": lambda: torch.ones((), **HOST) - data(3),
    "device scalar and host vector": lambda: data() + torch.ones(3, **HOST),
    "host scalar in place": lambda: torch.ones((), **HOST).add_(data()),
    "host scalar stacked": lambda: torch.stack([data(), torch.ones((), **HOST)]),
    "host scalar in where": lambda: torch.where(data(3) > 0, data(3), torch.ones((), **HOST)),
    "host scalar as fill": lambda: data(3).masked_fill(data(3) > 0, torch.ones((), **HOST)),
    "host scalar as bound": lambda: data(3).clamp(torch.zeros((), **HOST)),
    "host scalar as index": lambda: data(3).index_select(0, torch.tensor(1, **HOST)),
    "host index": lambda: data(3)[torch.tensor([2, 0], **HOST)],
    "host mask": lambda: data(2)[torch.tensor([True, False], **HOST)],
    "host index in a put": lambda: data(3).index_put((torch.tensor([2], **HOST),), data(1)),
    "host values in a put": lambda: data(3).index_put((ints(2, 1),), torch.ones(2, **HOST)),
    "device index of host": lambda: torch.ones(3, **HOST)[ints(2, 0)],
    "host embedding index": lambda: F.embedding(torch.tensor([1], **HOST), data(3, 2)),
    "host gather index": lambda: data(3).gather(0, torch.tensor([1], **HOST)),
    "host cat": lambda: torch.cat([data(3), torch.ones(3, **HOST)]),
    "empty host cat": lambda: torch.cat([data(3), torch.ones(0, **HOST)]),
    "host output": lambda: torch.neg(data(3), out=torch.ones(3, **HOST)),
    "host equal": lambda: torch.equal(data(3), torch.ones(3, **HOST)),
    "host generator": lambda: torch.rand(3, generator=torch.Generator("cpu")),
    "foreach on both": lambda: torch._foreach_neg([data(3), torch.ones(3, **HOST)]),
    "foreach across": lambda: torch._foreach_add([data(3)], [torch.ones(3, **HOST)]),
}.items():
    add(name, case)
