"""Legal PTX spelled in ways that have broken other parsers. Each kernel writes a few words to `out`."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from case import Case, Outputs, Random
from cuda import Gpu

MODERN = ".version 8.4\n.target sm_80\n.address_size 64\n"
FERMI = ".version 2.3\n.target sm_20\n.address_size 64\n"


def module(
    body: str, top: str = "", head: str = MODERN, param: str = ".param .u64 out", tuning: str = "", end: str = "ret;"
) -> str:
    """Around `body`: %a points at the output, and %r0 to %r3 start at 1 to 4 and are stored at the end."""
    return f"""{head}{top}
.entry k({param}) {tuning}
{{
.reg .b32 %r<8>; .reg .f32 %f<4>; .reg .f64 %d<2>; .reg .b64 %a, %q<2>; .reg .pred %p<2>;
ld.param.u64 %a, [out];
mov.u32 %r0, 1; mov.u32 %r1, 2; mov.u32 %r2, 3; mov.u32 %r3, 4;
{body}
st.global.v4.u32 [%a], {{%r0, %r1, %r2, %r3}};
{end}
}}
"""


TWICE = (
    ".func (.param .b32 y) twice(.param .b32 x) { .reg .b32 t; ld.param.b32 t, [x]; add.s32 t, t, t; st.param.b32 [y], t; ret; }"
)

SOURCES = {
    "pointer parameter with no space": module("", param=".param .u64 .ptr .align 1 out"),
    "exit ends the kernel": module("", end="exit;"),
    "no ret at the end": module("", end=""),
    "immediates in a vector": module("st.global.v4.u32 [%a+16], {7, %r1, -1, 0x10};"),
    "one-element vector and spaced offset": module("st.global.b32 [ %a + 16 ], { %r2 }; ld.global.b32 { %r0 }, [ %a + 16 ];"),
    "predicate from -1": module("mov.pred %p0, -1; selp.u32 %r0, 10, 20, %p0;"),
    "volatile vector with no space": module(
        "st.volatile.v4.u32 [%a+16], {%r3, %r2, %r1, %r0}; ld.volatile.v2.u32 {%r0, %r1}, [%a+16];"
    ),
    "modifiers after the types": module(
        "mov.f64 %d0, 0.1; cvt.f32.f64.rn %f0, %d0; add.f32.ftz %f0, %f0, %f0; mov.b32 %r0, %f0;"
    ),
    "names without a percent sign": module(
        "{ .reg .u32 low, $x, _y; mov.u32 low, 0xABCD; bfe.u32 $x, low, 4, 8; mov.u32 _y, $x; mov.u32 %r0, _y; }"
    ),
    "inner scope shadows": module(
        "{ .reg .b32 %r0; mov.u32 %r0, 9; add.u32 %r1, %r1, %r0; } { L: add.u32 %r2, %r2, 1; setp.lt.u32 %p0, %r2, 6; @%p0 bra L; } { bra L; mov.u32 %r3, 0; L: }"
    ),
    "number bases": module("mov.u32 %r0, 0b1011; mov.u32 %r1, 017; mov.u32 %r2, 0XfFU; mov.u32 %r3, WARP_SZ;"),
    "constant expressions": module(
        "mov.s32 %r0, (3 + 4) * -2; mov.u32 %r1, 1 << 5 | 3; mov.s32 %r2, 7 > 2 ? ~0 : 5; mov.s32 %r3, -7 / 2;"
    ),
    "decimal above the signed range": module("mov.u64 %q0, 18446744073709551557; mov.b64 {%r0, %r1}, %q0;"),
    "decimal floats": module(
        "mov.f32 %f0, 1.5e-3; mov.f32 %f1, -.25; mov.f32 %f2, 0d3FB999999999999A; mov.b32 %r0, %f0; mov.b32 %r1, %f1; mov.b32 %r2, %f2;"
    ),
    "vector registers": module(
        "{ .reg .v4 .u32 v; mov.v4.u32 v, {%r3, %r2, %r1, %r0}; add.u32 %r0, v.x, v.g; st.global.v4.u32 [%a+16], v; }"
    ),
    "sink in a load": module("st.global.v4.u32 [%a+16], {5, 6, 7, 8}; ld.global.v4.u32 {_, %r0, _, %r1}, [%a+16];"),
    "call over several lines": module(
        "{ .param .b32 x; .param .b32 y; st.param.b32 [x+0], %r2;\ncall.uni (y),\ntwice,\n(\nx\n);\nld.param.b32 %r0, [y+0]; }",
        TWICE,
    ),
    "register parameters": module(
        "call (%r0, %r1), swap, (%r2, %r3);",
        ".func (.reg .b32 a, .reg .b32 b) swap(.reg .b32 c, .reg .b32 d) { mov.b32 a, d; mov.b32 b, c; ret; }",
        head=FERMI,
    ),
    "empty argument list": module(
        "call.uni mark, (); call mark; ld.global.u32 %r0, [count];",
        ".global .u32 count;\n.func mark() { red.global.add.u32 [count], 5; ret; }",
    ),
    "unused noreturn function": module("", ".func stop() .noreturn { trap; }"),
    "tuning directives": module("barrier.cta.sync.aligned 0;", tuning=".maxntid 64, 1, 1 .minnctapersm 2 .maxnreg 32"),
    "addresses in initialisers": module(
        "ld.global.u64 %q0, [where]; ld.u32 %r0, [%q0]; ld.global.u64 %q1, [where+8]; ld.u32 %r1, [%q1];",
        ".global .u32 table[3] = {11, 22, 33};\n.global .u64 where[] = {generic(table), generic(table)+8};",
    ),
    "nested and short initialisers": module(
        "ld.const.u32 %r0, [grid+12]; ld.const.u32 %r1, [short+8]; ld.const.u32 %r2, [short+0];",
        ".const .u32 grid[2][2] = {{1, 2}, {3, 44}};\n.const .u32 short[4] = {9};",
    ),
    "generic address of a constant": module("cvta.const.u64 %q0, c; ld.u32 %r0, [%q0+4];", ".const .u32 c[2] = {5, 66};"),
    "common and weak variables": module(
        "ld.global.u32 %r0, [zero]; ld.global.u32 %r1, [w];", ".common .global .u32 zero;\n.weak .global .u32 w = 8;"
    ),
    "array element by index": module("ld.global.u32 %r0, table[2];", ".global .u32 table[3] = {11, 22, 33};"),
    "debug sections": module(
        ".loc 1 3 5\n.loc 1 9 2, function_name $L__name, inlined_at 1 3 5\nadd.u32 %r0, %r0, 40;",
    )
    + '.file 1 "dir with space/k.cu", 1700000000, 99\n.section .debug_str\n{\n$L__name:\n.b8 102, 0\n}\n.section .debug_macinfo { }\n',
    "block comments and CRLF": module("add.u32 /* one\n two */ %r0, %r0, 5; // } ;").replace("\n", "\r\n"),
    "old shuffle and vote": module(
        "shfl.idx.b32 %r0, %r3, 0, 31; setp.eq.u32 %p0, %r1, 2; vote.ballot.b32 %r1, %p0;",
        head=".version 3.2\n.target sm_30\n.address_size 64\n",
    ),
    "uniform load and 24-bit multiply": module(
        "ldu.global.u32 %r0, [g]; mul24.lo.s32 %r1, %r0, -3; cvt.u32.u16 %r2, %ntid.x;", ".global .u32 g = 1000;", head=FERMI
    ),
}


def run(source: str, gpu: Gpu, _: Random) -> Outputs:
    out = gpu.output(8, np.uint32)
    gpu.launch(gpu.function(gpu.load(source), "k"), 1, 1, [out])
    return {"words": out.read()}


def cases() -> Iterator[Case]:
    for name, source in SOURCES.items():
        yield Case(name, partial(run, source))
