"""More of `exact`: the rarer matrix forms, and fusing across basic blocks and among rival products."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product

from case import Case
from cases._forms import spellings
from cases.exact import EFFECT, OTHER_SUM, PRODUCT, SECOND, SUM, fusing, mma, wmma

SCALED = "mul.T %t, %a, 0.7;"
"""A product with a constant factor, which may leave its basic block."""
SHAPES = {
    "constant factor, sum in a branch": f"{SCALED} @%p bra skip; {EFFECT} {SUM} skip:",
    "constant factor, sum after a branch": f"{SCALED} @%p bra skip; {EFFECT} skip: {SUM}",
    "constant factor, sums in both arms": f"{SCALED} @%p bra other; {EFFECT} {SUM} bra join; other: {OTHER_SUM} join:",
    "constant factor, stored in a branch": f"{SCALED} {SUM} @%p bra skip; {EFFECT} mov.B %g, %t; skip:",
    "constant factor before a loop": f"{SCALED} more: {SUM} neg.T %c, %d; AGAIN",
    "across a guarded store": f"{PRODUCT} @%p st.volatile.shared.u32 [cell], %index; {SUM}",
    "across a division": f"{PRODUCT} div.rn.T %g, %e, %f; {SUM}",
    "across a fence": f"{PRODUCT} membar.cta; {SUM}",
    "rivals that meet first": f"{PRODUCT} {SECOND} add.T %d, %t, %u; {OTHER_SUM} add.T %u, %u, %h; xor.B %g, %g, %u;",
    "rivals that meet last": f"{PRODUCT} {SECOND} {OTHER_SUM} add.T %d, %u, %h; xor.B %g, %g, %d; add.T %d, %t, %u;",
}
SINGLE_SHAPES = {
    "reciprocal beside a product": f"rcp.approx.T %u, %e; {PRODUCT} add.T %d, %u, %t;",
    "quotient by a constant": f"div.full.T %t, %a, 0.7; {SUM} div.approx.T %g, %a, 3.0;",
    "functions of constants": "ex2.approx.T %d, 0.7; mov.T %u, 1.3; lg2.approx.T %g, %u;",
}


def cases() -> Iterator[Case]:
    halves = "{f16.f16.f16.f16,f32.f16.f16.f32}"
    sparse = f"m16n8k16.{halves} m16n8k32.f16.f16.f16.f16 m16n8k8.f32.tf32.tf32.f32 m16n8k64.f32.{{e4m3.e4m3,e5m2.e4m3}}.f32"
    dense = "m8n8k4.f32.f16.f16.f16 m16n8k16.f16.e4m3.e4m3.f16"
    whole = f"{{m32n8k16,m8n32k16}}.{halves} m8n32k16.f32.bf16.bf16.f32 m16n16k16.{{f32.f16.f16.f16,f16.f16.f16.f32}}"
    for data in ("wide", "cancelling", "underflowing"):
        for pattern, is_sparse in ((sparse, True), (dense, False)):
            for form in spellings(pattern):
                shape, kinds = form.split(".", 1)
                yield mma(shape, kinds, is_sparse, data)
        for form in spellings(whole):
            shape, kinds = form.split(".", 1)
            yield wmma(shape, kinds, data)
    for kind, (name, shape) in product(("f32", "f64"), SHAPES.items()):
        yield fusing(kind, name, shape)
    for name, shape in SINGLE_SHAPES.items():
        yield fusing("f32", name, shape)
