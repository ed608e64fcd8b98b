"""Legal forms of float, conversion, video and printf calls that compilers seldom emit."""

from __future__ import annotations

import ctypes as C
import os
import tempfile
from collections.abc import Iterator
from itertools import cycle, product

import numpy as np

from case import Case, Outputs, Random, same_bits_any_nan
from cases._forms import execute, form, operand_rows, spellings, uniform_forms
from cases.convert import convert
from cases.integer import BYTES, SHIFT
from cuda import Gpu


def floats() -> Iterator[Case]:
    yield from uniform_forms("rcp{.rn,.rm}.ftz.f64", 1, same_bits_any_nan)
    for result, kind in product(("f16", "bf16"), ("s32", "u16", "u64", "f16")):
        yield form(f"set.lt.{result}.{kind}", result, kind, kind)
    yield form("set.ge.bf16.bf16", "bf16", "bf16", "bf16")
    yield form("setp.lt.f16x2", "pred", "f16x2", "f16x2")
    for to, source in (("f32", "bf16"), ("f64", "bf16"), ("f16", "bf16"), ("bf16", "f16")):
        for rounding in ("", ".rn", ".rp"):
            yield convert(rounding, to, source)
    yield convert(".rz.ftz", "f32", "bf16")


def video() -> Iterator[Case]:
    """Mixed signs, in the forms that the H100 runs as the manual describes."""
    selected = cycle(("%a, %b", "%a.b0, %b.h1", "%a.h0, %b", "%a.b2, %b.b1"))
    for name in spellings("v{add,sub,absdiff,min,max}.s32.{s,u}32.{s,u}32"):
        for tail in (".add", ".sat.add", ".sat.min", ".sat.max"):
            yield form(name + tail, "b32", "b32", "b32", "b32", operands=f"%d, {next(selected)}, %c")
        yield form(name, "b32", BYTES, BYTES, "b32", operands=f"%d.b2, {next(selected)}, %c")
    for opcode in spellings("vsh{l,r}.{s,u}32.{s,u}32.u32.{clamp,wrap}"):
        yield form(opcode, "b32", BYTES, SHIFT, "b32", operands="%d.b1, %a.b1, %b, %c")
    for opcode, part in product(spellings("vset.{s,u}32.{s,u}32.lt"), ("b3", "h0")):
        yield form(opcode, "b32", "b32", "b32", "b32", operands=f"%d.{part}, %a, %b, %c")
    for opcode in spellings("vmad.{s,u}32.s32.s32{,.sat}{,.shr7}"):
        for operands in ("-%a, %b, %c", "%a.h1, %b, -%c", "-%a.b0, -%b, %c"):
            yield form(opcode, "b32", "b32", "b32", "b32", operands=f"%d, {operands}")
    for opcode in spellings("v{sub,avrg,min}{2,4}.{u32.s32.s32,u32.s32.u32,s32.u32.u32}{,.sat,.add} vset{2,4}.s32.u32.lt"):
        yield form(opcode, "b32", BYTES, BYTES, "b32")


def printed(text: str, *arguments: np.generic | str) -> Case:
    """A string argument is passed by address. Each argument lies at the next multiple of its size."""

    def run(gpu: Gpu, _: Random) -> Outputs:
        def string(value: str) -> np.uint64:
            return np.uint64(gpu.upload(np.frombuffer(value.encode() + b"\0", np.uint8)).address)

        packed = b""
        for argument in arguments:
            raw = (string(argument) if isinstance(argument, str) else argument).tobytes()
            packed += bytes(-len(packed) % len(raw)) + raw
        block = gpu.upload(np.frombuffer(packed + bytes(64), np.uint8))
        inputs = {"a": np.array([string(text)]), "b": np.array([block.address], np.uint64)}
        body = """
            .param .b64 text; .param .b64 list; .param .b32 count;
            st.param.b64 [text], %a;
            st.param.b64 [list], %b;
            call (count), vprintf, (text, list);
            ld.param.b32 %d, [count];
        """
        declaration = ".extern .func (.param .b32 count) vprintf(.param .b64 text, .param .b64 list);"
        original = os.dup(1)
        with tempfile.TemporaryFile() as capture:
            os.dup2(capture.fileno(), 1)
            try:
                outputs = execute(gpu, body, inputs, {"d": "s32"}, block=1, declarations=declaration)
            finally:
                C.CDLL(None).fflush(None)
                os.dup2(original, 1)
                os.close(original)
            capture.seek(0)
            return outputs | {"text": np.frombuffer(capture.read() + b"$", np.uint8)}

    return Case(f"vprintf {text}", run)


def printing() -> Iterator[Case]:
    i, q, f = np.int32, np.int64, np.float64
    yield printed("%hx %hd %ld %llu", i(0x12345), i(0x1F0F0), q(-(2**40)), q(-1))
    yield printed("%s|%8s|%p|%10p", q(0), q(0), q(0), q(255))
    yield printed("%#.0f % d %+.3d %#o %010.2f %F %g %A %lf", f(2), i(3), i(4), i(8), f(-1.5), f("nan"), f(1e-5), f(0.1), f(3))
    yield printed("%y %d %", i(1), i(2))
    yield printed("%5%|%d|%3c|", i(1), i(65))
    yield printed("%s and %s", "", "words")


def old(statement: str, version: str = "1.4", target: str = "sm_13") -> Case:
    """On sm_1x, f32 flushes subnormals unasked; before PTX 1.4, rounding modifiers were implied."""
    address_size = ".address_size 64" if version >= "2.3" else ""
    ptx = f""".version {version}
.target {target}
{address_size}
.entry form(.param .u64 rows)
{{
    .reg .f32 %a, %b, %c, %d;
    .reg .f64 %wide;
    .reg .pred %p;
    .reg .u32 %index, %block;
    .reg .u64 %row, %offset;
    cvt.u32.u16 %index, %tid.x;
    cvt.u32.u16 %block, %ctaid.x;
    mad.lo.u32 %index, %block, 128, %index;
    mul.wide.u32 %offset, %index, 16;
    ld.param.u64 %row, [rows];
    add.u64 %row, %row, %offset;
    ld.global.v4.f32 {{%a, %b, %c, %d}}, [%row];
    {statement};
    st.global.f32 [%row], %d;
    exit;
}}
"""

    def run(gpu: Gpu, random: Random) -> Outputs:
        a, b, c = operand_rows(random, ["f32"] * 3)
        rows = gpu.upload(np.stack([a, b, c, a], axis=1))
        gpu.launch(gpu.function(gpu.load(ptx), "form"), len(a) // 128, 128, [rows])
        return {"d": rows.read()[:, 0].copy()}

    return Case(f"PTX {version} {target} {statement.replace('%', '')}", run)


def old_targets() -> Iterator[Case]:
    statements = [f"{opcode}.f32 %d, %a" for opcode in ("abs", "neg", "cvt.rpi.f32", "cvt.f32")]
    statements += [f"{opcode}.f32 %d, %a, %b" for opcode in ("add", "mul", "mul.rz", "min", "set.lt.f32")]
    statements += ["mad.f32 %d, %a, %b, %c", "setp.gt.f32 %p, %a, %b; selp.f32 %d, %a, %c, %p"]
    statements += [
        "cvt.f64.f32 %wide, %a; mov.b64 {%c, %d}, %wide",
        "mov.b64 %wide, {%b, %a}; mul.f64 %wide, %wide, 1e250; cvt.rn.f32.f64 %d, %wide",
    ]
    yield from map(old, statements)
    yield old("mad.f32 %d, %a, %b, %c", "2.3", "sm_20")
    yield old("mul.f32 %d, %a, %b", "2.3", "sm_13")
    yield old("mul.f32 %d, %a, %b", "1.4", "sm_10")


def cases() -> Iterator[Case]:
    for family in (floats, video, printing, old_targets):
        yield from family()
