"""Loads, stores, address conversions, atomics, asynchronous copies and mbarriers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import product

import numpy as np

from case import Case, Outputs, Random, same_bits, same_bits_any_nan
from cases._forms import BLOCK, FLOATS, dtype, encode, execute, operand_rows, pool, spellings, type_of, vector, width
from cuda import Gpu

SLOT = 16
"""The bytes of memory that each thread has to itself."""
ROWS = 256
WRITABLE, READ_ONLY = ("global", "shared", "local"), ("const", "param")
SCALARS = spellings("{b,s,u}{8,16,32,64} f32 f64")
VECTORS = spellings("v2.{u8,s8,b16,s16,u32,f32,b64,f64} v4.{u8,s8,u16,s16,b32,s32,f32}")
POLICY = ".reg .b64 %policy;\ncreatepolicy.fractional.L2::evict_last.b64 %policy, 1.0;\n"


def in_slots(
    gpu: Gpu, space: str, slots: np.ndarray, body: str, inputs: Mapping[str, np.ndarray], outputs: Mapping[str, str]
) -> tuple[Outputs, np.ndarray]:
    """Runs `body` with a row of `slots` per thread in `space`, and returns the outputs and the slots afterwards.

    `%at` is the address of the thread's slot plus its input `%o`, and `%generic` is its generic address.
    `%home` is the slot in global memory. The read-only spaces have a block's worth of slots.
    """
    words, buffer = slots.view(np.uint64).ravel()[: BLOCK * SLOT // 8], gpu.upload(slots)
    fill = f"ld.global.v2.b64 {{%low, %high}}, [%home];\nst.{space}.v2.b64 [%slot], {{%low, %high}};\nbar.sync 0;"
    drain = f"bar.sync 0;\nld.{space}.v2.b64 {{%low, %high}}, [%slot];\nst.global.v2.b64 [%home], {{%low, %high}};"
    own = f"mad.wide.u32 %slot, %thread, {SLOT}, %slot;"
    find = {
        "global": "mov.u64 %slot, %home;",
        "shared": f".shared .align 16 .b8 area[{BLOCK * SLOT}];\nmov.u64 %slot, area;\n{own}\n{fill}",
        "local": f".local .align 16 .b8 area[{SLOT}];\nmov.u64 %slot, area;\n{fill}",
        "const": f"mov.u64 %slot, table;\n{own}",
        "param": f"mov.u64 %slot, words_param;\n{own}",
    }
    whole = f"""
        .reg .b64 %home, %slot, %at, %generic, %low, %high;
        mad.wide.u32 %home, %index, {SLOT}, %slots;
        {find[space]}
        add.s64 %at, %slot, %o;
        {f"cvta.{space}.u64 %generic, %at;" if "%generic" in body else ""}
        {body}
        {drain if space in ("shared", "local") else ""}
    """
    table = f".const .align 16 .b64 table[{len(words)}] = {{{', '.join(map(hex, words))}}};" if space == "const" else ""
    arguments = {"slots": buffer} | ({"words": words} if space == "param" else {})
    return execute(gpu, whole, inputs, outputs, arguments=arguments, declarations=table), buffer.read()


def noise(random: Random, rows: int = ROWS) -> np.ndarray:
    return random.bits(rows * SLOT // 8).reshape(rows, -1)


def blank(rows: int = ROWS) -> np.ndarray:
    return np.full((rows, SLOT), 0xCD, np.uint8)


def offsets(random: Random, size: int, rows: int = ROWS) -> np.ndarray:
    return random.integers(0, SLOT // size, rows, np.int64) * size


def lanes(opcode: str) -> int:
    return next((count for count in (2, 4, 8) if f".v{count}." in opcode), 1)


def access(opcode: str, space: str, note: str = "") -> tuple[str, str]:
    """The case's name and the address operand. An opcode that names no space takes a generic address."""
    named = f".{space}" in opcode
    return " ".join(filter(None, (opcode, "" if named else f"generic {space}", note))), "[%at]" if named else "[%generic]"


def hinted(opcode: str, operands: str) -> str:
    return f"{POLICY}{opcode} {operands}, %policy;" if "cache_hint" in opcode else f"{opcode} {operands};"


def reading(name: str, space: str, body: str, outputs: Mapping[str, str], size: int) -> Case:
    def run(gpu: Gpu, random: Random) -> Outputs:
        return in_slots(gpu, space, noise(random), body, {"o": offsets(random, size)}, outputs)[0]

    return Case(name, run)


def load(opcode: str, space: str, bits: int = 0) -> Case:
    kind, count = type_of(opcode), lanes(opcode)
    name, address = access(opcode, space, f"d:b{bits}" if bits else "")
    register = f"b{bits or max(16, width(kind))}"
    body = hinted(opcode, f"{vector('d', count) if count > 1 else '%d0'}, {address}")
    return reading(name, space, body, {"d": f"{register}*{count}"}, count * width(kind) // 8)


def store(opcode: str, space: str, bits: int = 0) -> Case:
    kind, count = type_of(opcode), lanes(opcode)
    name, address = access(opcode, space, f"a:b{bits}" if bits else "")
    body = hinted(opcode, f"{address}, {vector('a', count) if count > 1 else '%a0'}")

    def run(gpu: Gpu, random: Random) -> Outputs:
        values = pool(kind if kind in FLOATS else f"b{bits or max(16, width(kind))}")
        data = values.registers(values.sample(random, ROWS * count)).reshape(ROWS, count)
        inputs = {"o": offsets(random, count * width(kind) // 8), "a": data}
        return {"memory": in_slots(gpu, space, blank(), body, inputs, {})[1]}

    return Case(name, run)


def loads_and_stores() -> Iterator[Case]:
    for name, make, spaces in (("ld", load, WRITABLE + READ_ONLY), ("st", store, WRITABLE)):
        for space in spaces:
            yield from (make(f"{name}.{space}.{kind}", space) for kind in SCALARS + VECTORS)
            yield from (make(f"{name}.{kind}", space) for kind in spellings("s8 u16 u32 f64 v2.b16 v4.f32 v2.u64"))
            for kind, bits in product(("s8", "u8", "s16", "b16", "s32", "u32", "v2.s8"), (32, 64)):
                if bits > width(kind.removeprefix("v2.")):
                    yield make(f"{name}.{space}.{kind}", space, bits)
        yield make(f"{name}.global.u8", "global", 8)
    for space in WRITABLE:
        body = f".reg .b128 %w;\nld.{space}.b128 %w, [%at];\nmov.b128 {{%d0, %d1}}, %w;"
        yield reading(f"ld.{space}.b128", space, body, {"d": "b64*2"}, 16)
        body = f".reg .b128 %w;\nld.{space}.v2.b64 {{%d0, %d1}}, [%at];\nmov.b128 %w, {{%d1, %d0}};\nst.{space}.b128 [%at], %w;"
        yield reading(f"st.{space}.b128", space, f"{body}\nld.{space}.v2.b64 {{%d0, %d1}}, [%at];", {"d": "b64*2"}, 16)
    yield reading("ld.global.v4.u32 with sinks", "global", "ld.global.v4.u32 {%d0, _, _, %d1}, [%at];", {"d": "b32*2"}, 16)


def qualifiers() -> Iterator[Case]:
    """Orderings and cache hints, none of which changes a value."""
    hints = "L1::{evict_normal,evict_unchanged,evict_first,evict_last,no_allocate}"
    ld = "ld.{weak,volatile}.global.u32 ld.{relaxed,acquire}.{cta,cluster,gpu,sys}.global.u32 ld.mmio.relaxed.sys.global.u32"
    ld += f" ld.global.{{ca,cg,cs,lu,cv}}.u32 ld.global.{hints}.u32 ld.global.L2::{{64B,128B,256B,cache_hint}}.u32"
    ld += " ld.global.nc.{s8,u16,f32,u64,v2.f64,v4.u32} ld.global.{ca,cg,cs}.nc.u32 ld.global.nc.L1::no_allocate.L2::128B.v4.u32"
    st = "st.{weak,volatile}.global.u32 st.{relaxed,release}.{cta,cluster,gpu,sys}.global.u32 st.mmio.relaxed.sys.global.u32"
    st += f" st.global.{{wb,cg,cs,wt}}.u32 st.global.{hints}.u32 st.global.L2::cache_hint.u32"
    yield from (load(opcode, "global") for opcode in spellings(f"{ld} ld.volatile.u64 ld.acquire.gpu.u32"))
    yield from (store(opcode, "global") for opcode in spellings(f"{st} st.volatile.u64 st.release.gpu.u32"))
    for opcode in spellings("ld{.volatile,.relaxed.cta,.acquire.cta}.shared.u32 ld.shared::{cta,cluster}.u32"):
        yield load(opcode, "shared")
    for opcode in spellings("st{.volatile,.relaxed.cta,.release.cta}.shared.u32 st.shared::{cta,cluster}.u32"):
        yield store(opcode, "shared")
    for opcode in spellings("ldu.global.{u32,v2.f64}"):
        body = f"{opcode} {vector('d', 2) if lanes(opcode) > 1 else '%d0'}, [%slots+32];"
        yield reading(opcode, "global", body, {"d": f"b{width(type_of(opcode))}*{lanes(opcode)}"}, SLOT)
    with_address = spellings("prefetch.global.{L1,L2,L2::evict_last} prefetch.L2 prefetchu.L1")
    for opcode in with_address + spellings("membar.{cta,gl,sys} fence.{sc,acq_rel}.{cta,cluster,gpu,sys} fence.proxy.async"):
        body = f"{opcode}{' [%at]' if opcode in with_address else ''};\nld.global.u8 %d, [%at];"
        yield reading(opcode, "global", body, {"d": "b16"}, 1)


def addresses() -> Iterator[Case]:
    for space in WRITABLE + READ_ONLY:
        body = (
            f"add.s64 %low, %generic, 4;\ncvta.to.{space}.u64 %low, %low;\nld.{space}.u32 %d, [%low];\nsub.s64 %k, %low, %slot;"
        )
        yield reading(f"cvta.to.{space}.u64", space, body, {"d": "b32", "k": "s64"}, 8)
        body = f"add.s64 %at, %at, 8;\nld.{space}.u32 %d0, [%at+-8];\nld.{space}.u32 %d1, [%at+-4];\nld.{space}.u32 %d2, [%at+4];"
        yield reading(f"ld.{space}.u32 with offsets", space, body, {"d": "b32*3"}, SLOT)
    for space, symbol in (("shared", "area"), ("local", "area"), ("const", "table"), ("param", "words_param")):
        yield reading(f"ld.{space}.u32 by name", space, f"ld.{space}.u32 %d, [{symbol}+8];", {"d": "b32"}, SLOT)
        body = f"cvta.{space}.u64 %low, {symbol};\nadd.s64 %low, %low, %o;\nld.u32 %d, [%low];"
        yield reading(f"cvta.{space}.u64 of a name", space, body, {"d": "b32"}, 4)
    body = "cvta.to.shared.u64 %low, %generic;\ncvt.u32.u64 %d, %low;\nld.shared.u32 %d, [%d];"
    yield reading("ld.shared.u32 32-bit address", "shared", body, {"d": "b32"}, 4)
    tests = [*product((*WRITABLE, "shared::cta", "shared::cluster", "const"), WRITABLE), *product(("shared", "local"), READ_ONLY)]
    for window, space in (*tests, ("const", "const"), ("param", "param")):
        yield reading(f"isspacep.{window} of {space}", space, f"isspacep.{window} %d, %generic;", {"d": "pred"}, 1)
    body = """
        .shared .align 4 .b32 common[128];
        .reg .b32 %which;
        .reg .pred %p;
        mov.u64 %low, common;
        mad.wide.u32 %low, %thread, 4, %low;
        st.shared.u32 [%low], %index;
        cvta.shared.u64 %low, %low;
        rem.u32 %which, %thread, 3;
        setp.eq.u32 %p, %which, 1;
        selp.b64 %high, %low, %generic, %p;
        setp.eq.u32 %p, %which, 2;
        selp.b64 %high, %home, %high, %p;
        ld.u32 %d0, [%high];
        st.u32 [%high], %which;
        ld.local.u32 %d1, [%at];
        ld.global.u32 %d2, [%home];
    """
    yield reading("ld.u32 and st.u32 generic, a space per lane", "local", body, {"d": "b32*3"}, 4)


def atomic(opcode: str, space: str) -> Case:
    """Each thread on memory of its own: `d` is what was there, and `memory` has the result among its neighbours."""
    kind, count, returns, compares = type_of(opcode), lanes(opcode), opcode.startswith("atom"), ".cas" in opcode
    name, address = access(opcode, space)
    d, b = (vector(register, count) if count > 1 else f"%{register}0" for register in "db")
    body = hinted(opcode, f"{f'{d}, ' if returns else ''}{address}, {b}{', %c0' if compares else ''}")

    def run(gpu: Gpu, random: Random) -> Outputs:
        old, *sources = (column.reshape(-1, count) for column in operand_rows(random, [kind] * (2 + compares)))
        if compares:
            sources[0][-128:] = old[-128:]
        size, rows = old[0].nbytes, len(old)
        slots, at = blank(rows), np.arange(rows) % (SLOT // size)
        slots.view(old.dtype).reshape(rows, -1, count)[np.arange(rows), at] = old
        inputs = {"o": at * size, **dict(zip("bc", sources))}
        outputs, memory = in_slots(gpu, space, slots, body, inputs, {"d": f"{kind}*{count}"} if returns else {})
        return outputs | {"memory": memory.view(dtype(kind))}

    return Case(name, run, {"memory": same_bits_any_nan if kind == "f64" else same_bits})


def wide_atomic(opcode: str, space: str) -> Case:
    name, address = access(opcode, space)
    body = f"""
        .reg .b128 %old, %first, %second;
        mov.b128 %first, {{%b0, %b1}};
        mov.b128 %second, {{%c0, %c1}};
        {opcode} %old, {address}, %first{", %second" if ".cas" in opcode else ""};
        mov.b128 {{%d0, %d1}}, %old;
    """

    def run(gpu: Gpu, random: Random) -> Outputs:
        slots = noise(random)
        wrong = random.integers(0, 2, slots.size, np.uint64) << random.integers(0, 64, slots.size, np.uint64)
        inputs = {"o": offsets(random, SLOT), "b": slots ^ wrong.reshape(slots.shape), "c": noise(random)}
        outputs, memory = in_slots(gpu, space, slots, body, inputs, {"d": "b64*2"})
        return outputs | {"memory": memory}

    return Case(name, run)


def contended(opcode: str, space: str) -> Case:
    """1024 threads on a few cells, with operands for which the order makes no difference."""
    kind, rows, cells = type_of(opcode), 1024, 32 if space == "global" else 8
    name, address = access(opcode, space, "contended")
    operation, scalar = next(part for part in opcode.split(".")[1:] if part != space), kind.removesuffix("x2")
    body = f"{opcode} {'%d, ' if opcode.startswith('atom') else ''}{address}, %b;"
    if operation == "cas":
        body = f"""
            .reg .b{width(kind)} %seen, %sum;
            .reg .b32 %tries;
            .reg .pred %again;
            mov.u32 %tries, 0;
            mov.{kind} %d, 0;
        retry:
            mov.{kind} %seen, %d;
            add.u{width(kind)} %sum, %seen, %b;
            {opcode} %d, {address}, %seen, %sum;
            add.u32 %tries, %tries, 1;
            setp.ne.{kind} %again, %d, %seen;
            setp.le.and.u32 %again, %tries, {rows}, %again;
            @%again bra retry;
        """

    def run(gpu: Gpu, random: Random) -> Outputs:
        index, unsigned = np.arange(rows), f"u{width(kind) // 8}"
        cell = random.integers(0, cells, rows, np.int64) + (index // BLOCK * BLOCK if space == "shared" else 0)
        bit = np.uint64(1) << random.integers(0, width(kind), rows, np.uint64)
        if scalar in FLOATS:
            values = encode(random.integers(-3, 4, rows * width(kind) // width(scalar)), scalar).view(unsigned)
        else:
            special = {"and": ~bit, "or": bit, "inc": 5 + cell % 16, "dec": 5 + cell % 16}
            values = special.get(operation, random.bits(rows)).astype(unsigned)
        slots = np.full((rows, SLOT), 0xFF if operation in ("and", "min") else 0, np.uint8)
        outputs, memory = in_slots(gpu, space, slots, body, {"o": (cell - index) * SLOT, "b": values}, {"d": kind})
        final = memory.view(unsigned)[:, 0]
        if operation == "exch":
            return {"sorted": np.sort(np.concatenate([outputs["d"], final]))}
        return {"memory": final} | ({"sorted": np.sort(outputs["d"])} if opcode.startswith(f"atom.{space}.inc") else {})

    return Case(name, run)


def atomics() -> Iterator[Case]:
    both = "{and,or,xor}.b{32,64} add.{u32,s32,u64,f32,f64} {inc,dec}.u32 {min,max}.{s,u}{32,64} add.noftz.{f16,bf16}{,x2}"
    operations = [f"{name}@.{rest}" for name in ("atom", "red") for rest in spellings(both)]
    operations += spellings("atom@.cas.b{16,32,64} atom@.exch.b{32,64}")
    for operation, space in product(operations, ("global", "shared")):
        yield atomic(operation.replace("@", f".{space}"), space)
        yield contended(operation.replace("@", f".{space}"), space)
        if operation.startswith("atom"):
            yield atomic(operation.replace("@", ""), space)
    for operation, space in product(("cas", "exch"), ("global", "shared")):
        yield wide_atomic(f"atom.{space}.{operation}.b128", space)
    vectors = "{atom,red}.global.add.v{2,4}.f32 atom.global.{add,min,max}.noftz.v{2,4,8}.{f16,bf16}"
    vectors += " {atom,red}.global.{add,min,max}.noftz.v{2,4}.{f16x2,bf16x2}"
    orders = "atom.{relaxed,acquire,release,acq_rel}.{cta,gpu,sys}.global.add.u32 red.{relaxed,release}.{cta,gpu}.global.add.u32"
    for opcode in spellings(f"{vectors} {orders} {{atom,red}}.global.add.L2::cache_hint.u32"):
        yield atomic(opcode, "global")


def copying(name: str, body: str, size: int = SLOT) -> Case:
    """Copies into a blank shared slot from `%from`. `%n` is a size up to `size`, and `%p` is a predicate."""

    def run(gpu: Gpu, random: Random) -> Outputs:
        inputs = {"o": offsets(random, size), "a": noise(random), "n": random.integers(0, size + 1, ROWS)}
        inputs["p"] = random.integers(0, 2, ROWS) == 1
        source = f".reg .b64 %from;\nld.param.u64 %from, [a_param];\nmad.wide.u32 %from, %index, {SLOT}, %from;\n"
        return {"memory": in_slots(gpu, "shared", blank(), source + body, inputs, {})[1]}

    return Case(name, run)


def waiting(test: str, operands: str) -> str:
    """Polls an mbarrier into `%done`, a limited number of times."""
    return f"""
        {{
        .reg .b32 %polls;
        .reg .pred %more;
        mov.u32 %polls, 0;
    poll:
        {test} %done, {operands};
        add.u32 %polls, %polls, 1;
        setp.lt.and.u32 %more, %polls, {1 << 20 if "test_wait" in test else 1 << 12}, !%done;
        @%more bra poll;
        }}
    """


BLOCK_BARRIER = f"""
    .shared .align 8 .b64 gate;
    .reg .b64 %state;
    .reg .pred %first, %done;
    setp.eq.u32 %first, %thread, 0;
    @%first mbarrier.init.shared.b64 [gate], {BLOCK};
    bar.sync 0;
"""


def copies() -> Iterator[Case]:
    for cache, size in (("ca", 4), ("ca", 8), ("ca", 16), ("cg", 16)):
        opcode = f"cp.async.{cache}.shared.global"
        for note, extra in (("", ""), (" with a source size", ", %n"), (" with ignore-src", ", %p")):
            yield copying(f"{opcode} {size}{note}", f"{opcode} [%at], [%from], {size}{extra};\ncp.async.wait_all;", size)
    for opcode in spellings("cp.async.cg.{shared::cta.global,shared.global.L2::128B,shared.global.L2::cache_hint}"):
        yield copying(opcode, hinted(opcode, "[%at], [%from], 16") + "\ncp.async.wait_all;")
    body = """
        cp.async.ca.shared.global [%at], [%from], 4;
        cp.async.commit_group;
        cp.async.commit_group;
        cp.async.ca.shared.global [%at+8], [%from+8], 8;
        cp.async.commit_group;
        cp.async.wait_group 1;
        ld.shared.u32 %n, [%at];
        st.shared.u32 [%at+4], %n;
        cp.async.wait_group 0;
    """
    yield copying("cp.async.wait_group", body)
    for noinc in ("", ".noinc"):
        body = f"""
            {BLOCK_BARRIER}
            cp.async.ca.shared.global [%at], [%from], 8;
            cp.async.mbarrier.arrive{noinc}.shared.b64 [gate];
            {"" if noinc else "mbarrier.arrive.shared.b64 %state, [gate];"}
            {waiting("mbarrier.try_wait.parity.shared.b64", "[gate], 0")}
            ld.shared.b64 %low, [%at];
            @%done st.shared.b64 [%at+8], %low;
        """
        yield copying(f"cp.async.mbarrier.arrive{noinc}.shared.b64", body)


def own_barrier(name: str, *steps: str) -> Case:
    """A barrier per thread that expects `%n` + 1 arrivals. `q` says after each step whether parities 0 and 1 are over."""
    body = ".reg .b64 %state;\nadd.u32 %d, %n, 1;\nmbarrier.init.shared.b64 [%at], %d;\n"
    for i, step in enumerate(("", *steps)):
        body += step + "".join(f"\nmbarrier.test_wait.parity.shared.b64 %q{2 * i + p}, [%at], {p};\n" for p in (0, 1))
    body += "mbarrier.inval.shared.b64 [%at];"

    def run(gpu: Gpu, random: Random) -> Outputs:
        inputs = {"o": offsets(random, 8), "n": random.integers(1, 1000, ROWS)}
        return in_slots(gpu, "shared", blank(), body, inputs, {"d": "u32", "q": f"pred*{2 * len(steps) + 2}"})[0]

    return Case(name, run)


def mbarriers() -> Iterator[Case]:
    one, most = "mbarrier.arrive.shared.b64 %state, [%at];", "mbarrier.arrive.shared.b64 %state, [%at], %n;"
    expect, complete = (f"mbarrier.{name}_tx.relaxed.cta.shared.b64 [%at], %n;" for name in ("expect", "complete"))
    yield own_barrier("mbarrier.arrive.shared.b64", most, one, one, most)
    yield own_barrier("mbarrier.arrive.b64 generic shared", most, "mbarrier.arrive.b64 _, [%generic];")
    pending = "mbarrier.arrive.noComplete.shared.b64 %state, [%at], %n;\nmbarrier.pending_count.b64 %d, %state;"
    yield own_barrier("mbarrier.pending_count.b64", pending, one)
    yield own_barrier("mbarrier.arrive_drop.shared.b64", most, "mbarrier.arrive_drop.shared.b64 %state, [%at];", most)
    yield own_barrier("mbarrier.expect_tx.shared.b64", expect, most, one, complete)
    yield own_barrier(
        "mbarrier.arrive.expect_tx.shared.b64", most, "mbarrier.arrive.expect_tx.shared.b64 _, [%at], %n;", complete
    )
    for test in spellings("mbarrier.{test_wait,try_wait}{,.parity}.shared.b64"):
        body = f"{BLOCK_BARRIER}\nld.shared.u32 %d, [%slot];\n"
        for phase in range(3):
            body += f"""
                st.shared.u32 [%slot+{4 * phase + 4}], %d;
                mbarrier.arrive.shared.b64 %state, [gate];
                {waiting(test, f"[gate], {phase % 2 if '.parity' in test else '%state'}")}
                mad.lo.u32 %flag, %thread, 37, {11 + phase};
                rem.u32 %flag, %flag, {BLOCK};
                mov.u64 %low, area;
                mad.wide.u32 %low, %flag, {SLOT}, %low;
                ld.shared.u32 %d, [%low+{4 * phase + 4}];
            """
        yield reading(test, "shared", body, {"d": "b32"}, SLOT)


def cases() -> Iterator[Case]:
    for family in (loads_and_stores, qualifiers, addresses, atomics, copies, mbarriers):
        yield from family()
