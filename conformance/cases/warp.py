"""What threads do together: shuffles, votes, reductions, barriers, special registers and matrix instructions."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator, Mapping
from itertools import cycle, product

import numpy as np

from case import Case, Outputs, Random, Rule, same_bits, within
from cases._forms import FLOATS, HEADER, dtype, encode, execute, pool, spellings, type_of, vector, width
from cuda import Gpu

WARPS = 32
ROWS = 32 * WARPS
LANE = np.arange(ROWS) % 32
MASKS = (0xFFFFFFFF, 1, 1 << 31, 0xFFFF, 0xFFFF0000, 0x55555555, 0xAAAAAAAA, 0x80000001, 0x7FFFFFFF, 0xFFFFFFFE, 0xFF00)
Inputs = dict[str, np.ndarray]


def per_warp(values: np.ndarray) -> np.ndarray:
    return np.repeat(values, 32)


def members(random: Random) -> Inputs:
    """A mask per warp: `%m` is the mask in its members, for which `%in` holds, and its complement in the others."""
    masks = per_warp(np.concatenate([np.array(MASKS, np.uint64), random.bits(WARPS - len(MASKS))]).astype(np.uint32))
    inside = masks >> LANE.astype(np.uint32) & 1 == 1
    return {"m": np.where(inside, masks, ~masks), "in": inside}


def arrangements(statement: str, outputs: Mapping[str, str]) -> dict[str, str]:
    """The ways for a warp to reach a collective instruction, whose mask is written `MASK` and whose source is `%a`."""
    clear = "".join(f"mov.{kind if kind == 'pred' else 'b32'} %{name}, 0;\n" for name, kind in outputs.items())
    everyone, some = statement.replace("MASK", "0xffffffff"), statement.replace("MASK", "%m")
    return {
        "": everyone,
        "partial mask": f"{clear}@!%in bra skip;\n{some}\nskip:",
        "two masks": some,
        "from two branches": f"@%in bra other;\n{everyone}\nbra join;\nother:\n{everyone.replace('%a', '%e')}\njoin:",
        "after exits": f"@!%in exit;\n{everyone}",
    }


def collective(opcode: str, operands: str, outputs: Mapping[str, str], values: Callable[[Random], np.ndarray]) -> Iterator[Case]:
    for note, body in arrangements(f"{opcode} {operands};", outputs).items():

        def run(gpu: Gpu, random: Random, body: str = body) -> Outputs:
            return execute(gpu, body, {"a": values(random), "e": values(random), **members(random)}, outputs)

        yield Case(" ".join(filter(None, (opcode, "negated" * ("!" in operands), note))), run)


def ballots(random: Random) -> np.ndarray:
    """Warps that are all false, all true, nearly so, and mixed."""
    return random.integers(0, 32, ROWS) < per_warp(np.array([0, 32, 1, 31, 16])[random.integers(0, 5, WARPS)])


def votes() -> Iterator[Case]:
    for opcode in spellings("vote.sync.{all,any,uni}.pred vote.sync.ballot.b32"):
        for source in ("%a", "!%a"):
            yield from collective(opcode, f"%d, {source}, MASK", {"d": type_of(opcode)}, ballots)
    for kind in ("b32", "b64"):

        def keys(random: Random, kind: str = kind) -> np.ndarray:
            few = random.bits(ROWS) % per_warp(random.integers(1, 5, WARPS, np.uint64))
            return pool(kind).registers(few << per_warp(random.integers(0, width(kind), WARPS, np.uint64)))

        yield from collective(f"match.any.sync.{kind}", "%d, %a, MASK", {"d": "b32"}, keys)
        yield from collective(f"match.all.sync.{kind}", "%d|%q, %a, MASK", {"d": "b32", "q": "pred"}, keys)

    def words(random: Random) -> np.ndarray:
        """Odd warps are random. The lanes of an even warp agree but for a few bits, so that `and` and `or` show."""
        few = (random.integers(0, 4, ROWS) == 0).astype(np.uint64) << random.integers(0, 32, ROWS, np.uint64)
        alike = per_warp(random.bits(WARPS)) ^ few
        return np.where(per_warp(np.arange(WARPS) % 2), random.bits(ROWS), alike).astype(np.uint32)

    for opcode in spellings("redux.sync.{add,min,max}.{s,u}32 redux.sync.{and,or,xor}.b32"):
        yield from collective(opcode, "%d, %a, MASK", {"d": type_of(opcode)}, words)
    for case in collective("elect.sync", "%d|%q, MASK", {"d": "b32", "q": "pred"}, words):
        if "branches" not in case.name:
            yield case


def shuffle(mode: str, note: str, body: str, controls: Callable[[Random], Inputs]) -> Case:
    def run(gpu: Gpu, random: Random) -> Outputs:
        inputs = {"a": random.bits(ROWS).astype(np.uint32), "e": np.arange(ROWS, dtype=np.uint32), **members(random)}
        inputs |= {name: values.astype(np.uint32) for name, values in controls(random).items()}
        outputs = execute(gpu, body, inputs, {"d": "b32", "q": "pred"})
        if note in ("partial mask", "two masks", "after exits"):
            # What comes from a lane outside the mask is undefined.
            b = inputs["b"].astype(np.int64)
            source = {"up": LANE - b, "down": LANE + b, "bfly": LANE ^ b, "idx": b}[mode]
            source = np.where((source >= 0) & (source < 32), source, LANE)
            outputs["d"][inputs["m"] >> source.astype(np.uint32) & 1 == 0] = 0
        return outputs

    return Case(f"shfl.sync.{mode}.b32 {note}".strip(), run)


def given(controls: Inputs) -> Callable[[Random], Inputs]:
    return lambda random: controls


def shuffles() -> Iterator[Case]:
    outputs = {"d": "b32", "q": "pred"}
    for mode in ("up", "down", "bfly", "idx"):
        opcode, clamp = f"shfl.sync.{mode}.b32", 0 if mode == "up" else 31
        every_distance = per_warp(np.arange(WARPS))
        for note, body in arrangements(f"{opcode} %d|%q, %a, %b, {clamp}, MASK;", outputs).items():
            yield shuffle(mode, note, body, given({"b": (every_distance + 1) % 32}))
        body = f"{opcode} %d|%q, %a, %b, %c, 0xffffffff;"
        for size in (1, 2, 4, 8, 16):
            controls = {"b": every_distance, "c": np.full(ROWS, 32 - size << 8 | clamp)}
            yield shuffle(mode, f"width {size}", body, given(controls))
        yield shuffle(mode, "any clamp", body, lambda random: {name: random.integers(0, 32, ROWS) for name in "bc"})
        yield shuffle(mode, "any bits", body, lambda random: {name: random.bits(ROWS) for name in "bc"})
        in_place = f"{opcode} %a, %a, 3, {0x1800 | clamp:#x}, -1;\nmov.b32 %d, %a;\nmov.pred %q, 0;"
        yield shuffle(mode, "constants, in place", in_place, lambda random: {})


def together(name: str, body: str, outputs: Mapping[str, str], block: int = 256) -> Case:
    """Four blocks with a word `%a`, predicates `%p` and `%in`, and shared words: `%mine` and a random `%theirs`."""
    whole = f"""
        .shared .align 4 .b32 words[{block}];
        .reg .b32 %mine, %theirs, %warp;
        .reg .pred %r;
        shr.u32 %warp, %thread, 5;
        mov.u32 %mine, words;
        mad.lo.u32 %theirs, %t, 4, %mine;
        mad.lo.u32 %mine, %thread, 4, %mine;
        {body}
    """

    def run(gpu: Gpu, random: Random) -> Outputs:
        rows = 4 * block
        inputs = {"a": random.bits(rows).astype(np.uint32), "t": random.integers(0, block, rows)}
        inputs["p"] = random.integers(0, 8, rows) < np.repeat([0, 8, 1, 5], block)
        inputs["in"] = random.integers(0, 2, rows) == 1
        return execute(gpu, whole, inputs, outputs, block=block)

    return Case(name, run)


def barriers() -> Iterator[Case]:
    word, write, read = {"d": "b32"}, "st.shared.u32 [%mine], %a;", "ld.shared.u32 %d, [%theirs];"
    for barrier in ("bar.sync 0", "bar.sync 15", "bar.cta.sync 1", "bar.sync 2, 256", "barrier.sync 0", "barrier.sync.aligned 3"):
        yield together(barrier, f"{write}\n{barrier};\n{read}", word)
    for block in (1, 33, 80, 1024):
        yield together(f"bar.sync 0 in a block of {block}", f"{write}\nbar.sync 0;\n{read}", word, block)
    branches = f"@%in bra other;\n{write}\nBARRIER;\nbra join;\nother:\nst.shared.u32 [%mine], %index;\nBARRIER;\njoin:\n"
    yield together("barrier.sync 0 from two branches", branches.replace("BARRIER", "barrier.sync 0") + read, word)
    warp_barrier = "bar.warp.sync 0xffffffff"
    yield together("bar.warp.sync", f"{write}\n{warp_barrier};\n{read}", word, 32)
    yield together("bar.warp.sync from two branches", branches.replace("BARRIER", warp_barrier) + read, word, 32)
    leave = "setp.ge.u32 %r, %thread, 150;\n@%r exit;"
    yield together("bar.sync 0 after exits", f"{write}\nbar.sync 0;\n{leave}\n{read}\nbar.sync 0;", word)
    for opcode in spellings("{bar,barrier}.red.{popc.u32,and.pred,or.pred}"):
        result = {"d": type_of(opcode)}
        yield together(opcode, f"{opcode} %d, 0, %p;", result)
        yield together(f"{opcode} negated, in a block of 80", f"{opcode} %d, 1, !%p;", result, 80)
        yield together(f"{opcode} in pairs of warps", f"shr.u32 %warp, %warp, 1;\n{opcode} %d, %warp, 64, %p;", result)
    partner = "xor.b32 %t, %thread, 37;\nmov.u32 %theirs, words;\nmad.lo.u32 %theirs, %t, 4, %theirs;\n"
    for name in ("bar", "barrier"):
        pairs = f"{partner}shr.u32 %warp, %warp, 1;\nadd.u32 %warp, %warp, 1;\n{write}\n{name}.sync %warp, 64;\n{read}"
        yield together(f"{name}.sync in pairs of warps", pairs, word)
        body = f"""
            {partner}
            and.b32 %warp, %warp, 1;
            setp.eq.u32 %r, %warp, 0;
            @%r bra consume;
            {write}
            {name}.arrive 1, 256;
            {name}.sync 2, 256;
            {read}
            bra join;
        consume:
            {name}.sync 1, 256;
            {read}
            add.u32 %a, %a, %d;
            {write}
            {name}.arrive 2, 256;
        join:
        """
        yield together(f"{name}.arrive between producers and consumers", body, word)
    yield together("activemask.b32", "activemask.b32 %d;", word, 80)
    yield together("activemask.b32 after exits", "@%in exit;\nactivemask.b32 %d;", word, 80)
    yield together("activemask.b32 in a branch", "mov.b32 %d, 0;\n@%in bra skip;\nactivemask.b32 %d;\nskip:", word, 80)


def special_register(name: str) -> Case:
    """Read in every thread of a grid of 2 x 3 x 2 blocks of 5 x 3 x 4 threads, with 272 bytes of dynamic shared memory."""
    steps = "".join(
        f"    mov.u32 %size, %n{kind}.{axis};\n    mov.u32 %at, %{kind}.{axis};\n    mad.lo.u32 %index, %index, %size, %at;\n"
        for kind, axis in product(("ctaid", "tid"), "zyx")
    )
    ptx = f"""{HEADER}
.visible .entry form(.param .u64 d_param)
{{
    .reg .b32 %index, %size, %at, %d;
    .reg .b64 %row;
    mov.u32 %index, 0;
{steps}    mov.u32 %d, {name};
    ld.param.u64 %row, [d_param];
    mad.wide.u32 %row, %index, 4, %row;
    st.global.u32 [%row], %d;
    ret;
}}
"""

    def run(gpu: Gpu, random: Random) -> Outputs:
        result = gpu.output(12 * 60, np.uint32)
        gpu.launch(gpu.function(gpu.load(ptx), "form"), (2, 3, 2), (5, 3, 4), [result], shared=272)
        return {"d": result.read()}

    return Case(f"mov.u32 {name}", run)


def special_registers() -> Iterator[Case]:
    names = "%{,n}{tid,ctaid,clusterid}.{x,y,z} %cluster_{,n}ctaid.{x,y,z} %cluster_{,n}ctarank"
    return map(special_register, spellings(f"{names} %laneid %lanemask_{{eq,le,lt,ge,gt}} %dynamic_smem_size WARP_SZ"))


def matrix_move(opcode: str) -> Case:
    """Each lane names a different 16-byte row of shared memory, in a random order."""
    count, loads = int(re.findall(r"\.x(\d)", opcode)[0]), opcode.startswith("ld")
    body = f"""
        .shared .align 16 .b8 tiles[2048];
        .reg .b64 %mine, %at;
        mov.u64 %mine, tiles;
        mad.wide.u32 %at, %t, 16, %mine;
        mad.wide.u32 %mine, %thread, 16, %mine;
        {"" if ".shared" in opcode else "cvta.shared.u64 %at, %at;"}
        st.shared.v4.b32 [%mine], {vector("a", 4) if loads else "{0, 0, 0, 0}"};
        bar.sync 0;
        {opcode} {f"{vector('d', count)}, [%at]" if loads else f"[%at], {vector('a', count)}"};
        bar.sync 0;
        {"" if loads else f"ld.shared.v4.b32 {vector('d', 4)}, [%mine];"}
    """

    def run(gpu: Gpu, random: Random) -> Outputs:
        order = np.argsort(random.bits(256).reshape(2, 128), kind="stable").astype(np.uint32).ravel()
        inputs = {"a": random.bits(512).view(np.uint32).reshape(256, 4), "t": order}
        return execute(gpu, body, inputs, {"d": f"b32*{count if loads else 4}"})

    return Case(opcode, run)


def matrix_moves() -> Iterator[Case]:
    yield from map(matrix_move, spellings("{ld,st}matrix.sync.aligned.m8n8.x{1,2,4}{,.trans}{.shared,}.b16"))
    opcode = "movmatrix.sync.aligned.m8n8.trans.b16"
    yield together(opcode, f"{opcode} %d, %a;", {"d": "b32"})


def elements(random: Random, kind: str, size: int, data: str) -> np.ndarray:
    """`size` bytes of matrix elements. Floats are small whole numbers, or for any other `data` between -1 and 1."""
    count = size * 8 // width(kind)
    if kind == "s32":
        near = np.array([0, 2**31 - 1, -(2**31)])[random.integers(0, 3, count)]
        return (near + random.integers(-40000, 40000, count)).astype(np.int32).view(np.uint8)
    if kind not in FLOATS:
        return random.bits(size // 8).view(np.uint8)
    values = random.uniform(-1, 1, count, np.float64) if data else random.integers(-4, 5, count)
    return encode(values, "f32" if kind == "tf32" and data == "unrounded" else kind).view(np.uint8)


def product_rules(kind: str, result: str) -> dict[str, Rule]:
    """The kinds of data for a product of `kind` elements. Random sums may be rounded in any order."""
    if kind not in FLOATS:
        return {"": same_bits}
    rule = within(absolute={"f16": 2**-7, "f32": 2**-18, "f64": 2**-47}[result])
    return {"": same_bits, "random": rule} | ({"unrounded": rule} if kind == "tf32" else {})


def dimensions(shape: str) -> list[int]:
    return [int(size) for size in re.findall(r"\d+", shape)]


def register_bits(kind: str) -> int:
    return 64 if kind == "f64" else 32


def mma(shape: str, kinds: str, layout: str = "row.col", satfinite: str = "", operation: str = "") -> Iterator[Case]:
    opcode = f"mma.sync.aligned.{shape}.{layout}{satfinite}.{kinds}{operation}"
    (m, n, k), types = dimensions(shape), dict(zip("dabc", kinds.split(".")))
    threads = 8 if (shape, types["a"]) == ("m8n8k4", "f16") else 32
    sizes = {"d": m * n, "a": m * k, "b": k * n, "c": m * n}
    counts = {name: sizes[name] * width(kind) // threads // register_bits(kind) for name, kind in types.items()}
    body = f"{opcode} {', '.join(vector(name, count) for name, count in counts.items())};"
    result = {"d": f"{'f16x2' if types['d'] == 'f16' else types['d']}*{counts['d']}"}
    for data, rule in product_rules(types["a"], types["d"]).items():

        def run(gpu: Gpu, random: Random, data: str = data) -> Outputs:
            inputs = {}
            for name in "abc":
                size = register_bits(types[name]) // 8
                inputs[name] = elements(random, types[name], 256 * counts[name] * size, data).view(f"u{size}").reshape(256, -1)
            return execute(gpu, body, inputs, result)

        yield Case(f"{opcode} {data}".strip(), run, rule)


def mmas() -> Iterator[Case]:
    table = {
        "m16n8k{8,16}": "f16.f16.f16.f16 f32.f16.f16.f32 f32.bf16.bf16.f32",
        "m16n8k{4,8}": "f32.tf32.tf32.f32",
        "m8n8k4 m16n8k{4,8,16}": "f64.f64.f64.f64",
        "m16n8k32": "f32.{e4m3,e5m2}.{e4m3,e5m2}.f32",
    }
    for shapes, kinds in table.items():
        for shape, kind in product(spellings(shapes), spellings(kinds)):
            yield from mma(shape, kind)
    for layout, kinds in product(spellings("{row,col}.{row,col}"), spellings("{f16,f32}.f16.f16.f16 f32.f16.f16.f32")):
        yield from mma("m8n8k4", kinds, layout)
    for shapes, kinds in (("m8n8k16 m16n8k{16,32}", "s32.{s,u}8.{s,u}8.s32"), ("m8n8k32 m16n8k{32,64}", "s32.{s4.s4,u4.s4}.s32")):
        for shape, kind, satfinite in product(spellings(shapes), spellings(kinds), ("", ".satfinite")):
            yield from mma(shape, kind, satfinite=satfinite)
    for shape, operation in product(spellings("m8n8k128 m16n8k{128,256}"), (".and.popc", ".xor.popc")):
        yield from mma(shape, "s32.b1.b1.s32", operation=operation)


def warp_copy(to_space: str, to: str, from_space: str, source: str, size: int) -> str:
    return f"""
        {{
        .reg .b64 %offset, %at, %word;
        .reg .pred %more;
        bar.sync 0;
        mul.wide.u32 %offset, %thread, 8;
    copy:
        add.u64 %at, {source}, %offset;
        ld.{from_space}.b64 %word, [%at];
        add.u64 %at, {to}, %offset;
        st.{to_space}.b64 [%at], %word;
        add.u64 %offset, %offset, 256;
        setp.lt.u64 %more, %offset, {size};
        @%more bra copy;
        bar.sync 0;
        }}
    """


def wmma(shape: str, kind: str, result: str, layouts: str, space: str) -> Iterator[Case]:
    """Memory to memory, since the manual leaves open which lane holds what. `layouts` are those of A, B, C and D."""
    (m, n, k), layout = dimensions(shape), dict(zip("abcd", layouts.split(".")))
    types, sizes = dict(zip("abcd", (kind, kind, result, result))), {"a": (m, k), "b": (k, n), "c": (m, n), "d": (m, n)}
    suffix = f"{result}.{result}" if kind == "f16" else f"{result}.{kind}.{kind}.{result}"
    opcode = f"wmma.mma.sync.aligned.{layout['a']}.{layout['b']}.{shape}.{suffix}"
    stride, area = 48, 32 * 48 * 4
    body, fragments, moves = ".reg .b64 %base;\n", {}, {}
    for i, (name, element) in enumerate(types.items()):
        count = 8 if name in "ab" and kind == "f16" else math.prod(sizes[name]) * width(element) // 32 // register_bits(element)
        body += f".reg .{'f64' if kind == 'f64' else 'b32'} %f{name}<{count}>;\n"
        fragments[name], at = vector(f"f{name}", count), f"[%base+{i * area}]"
        move = f"{name}.sync.aligned.{layout[name]}.{shape}{space}.{element}"
        moves[name] = f"wmma.store.{move} {at}, {fragments[name]}" if name == "d" else f"wmma.load.{move} {fragments[name]}, {at}"
        moves[name] += f", {stride};\n" if space else ";\n"
    work = f"{moves['a']}{moves['b']}{moves['c']}{opcode} {', '.join(fragments[name] for name in 'dabc')};\n{moves['d']}"
    if space == ".shared":
        body += f".shared .align 32 .b8 tiles[{4 * area}];\nmov.u64 %base, tiles;\n"
        body += warp_copy("shared", "%base", "global", "%matrices", 4 * area) + work
        body += warp_copy("global", "%matrices", "shared", "%base", 4 * area)
    else:
        body += f"mov.u64 %base, %matrices;\n{work}"
    for data, rule in product_rules(kind, result).items():

        def run(gpu: Gpu, random: Random, data: str = data) -> Outputs:
            parts = [elements(random, types[name], area, data) for name in "abc"]
            matrices = gpu.upload(np.stack([*parts, np.zeros(area, np.uint8)]))
            execute(gpu, body, {}, {}, block=32, arguments={"matrices": matrices})
            return {"d": matrices.read()[3].view(dtype(result))}

        yield Case(f"{opcode} c.{layout['c']} d.{layout['d']} {space[1:] or 'generic'} {data}".strip(), run, rule)


def wmmas() -> Iterator[Case]:
    """Named spaces are given a stride; generic addresses use the default one."""
    pairs = [("f16", "f16"), ("f16", "f32"), ("bf16", "f32"), ("s8", "s32"), ("u8", "s32")]
    forms = [(shape, *pair) for shape in ("m16n16k16", "m32n8k16", "m8n32k16") for pair in pairs]
    spaces = cycle((".global", ".shared", ""))
    for shape, kind, result in (*forms, ("m16n16k8", "tf32", "f32"), ("m8n8k4", "f64", "f64")):
        for layouts in ("row.col.row.row", "row.row.col.row", "col.row.row.col", "col.col.col.col"):
            yield from wmma(shape, kind, result, layouts, next(spaces))


def cases() -> Iterator[Case]:
    for family in (shuffles, votes, barriers, special_registers, matrix_moves, mmas, wmmas):
        yield from family()
