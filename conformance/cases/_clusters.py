"""Clusters: their shapes, their barrier, each other's shared memory, and mbarriers that count bytes."""

from __future__ import annotations

import ctypes as C
from collections.abc import Iterator
from typing import Any

import numpy as np

from case import Case, Outputs, Random
from cases._forms import encode, spellings, type_of, vector, width
from cases._hopper import (
    CLUSTER_SYNC,
    CLUSTER_WAIT,
    HEADER,
    config,
    dim3,
    expect,
    launch,
    noise,
    scene,
    start,
    telling,
    unwritten,
    wait,
)
from cases._programs import Dim
from cuda import Gpu

MUST_BE_SET, REQUIRED_WIDTH, REQUIRED_HEIGHT, REQUIRED_DEPTH, NON_PORTABLE = range(10, 15)
CLUSTER_LAUNCH, TENSOR_MAP_ACCESS = 120, 127
REGISTERS = spellings("%{,n}clusterid.{x,y,z} %cluster_{,n}ctaid.{x,y,z} %cluster_{,n}ctarank %nctaid.x")
MINE = "mad.lo.u32 %r0, %thread, 16, %tile;\n"
THEIRS = "mad.lo.u32 %r1, %thread, 16, %far;\n"
"""A thread's 16 bytes in its own block, and in the next."""


def geometry_kernel(gpu: Gpu, directives: str = "", header: str = HEADER) -> C.c_void_p:
    """Each block writes 16 words: `REGISTERS`, then `%is_explicit_cluster`."""
    steps = "".join(f"    mov.u32 %n, %nctaid.{a};\n    mov.u32 %d, %ctaid.{a};\n    mad.lo.u32 %i, %i, %n, %d;\n" for a in "zyx")
    reads = "".join(f"    mov.u32 %d, {name};\n    st.global.u32 [%row+{4 * i}], %d;\n" for i, name in enumerate(REGISTERS))
    ptx = f"""{header}
.visible .entry form(.param .u64 d_param) {directives}
{{
    .reg .b32 %i, %n, %d;
    .reg .b64 %row;
    .reg .pred %p;
    mov.u32 %i, 0;
{steps}    ld.param.u64 %row, [d_param];
    mad.wide.u32 %row, %i, 64, %row;
{reads}    mov.pred %p, %is_explicit_cluster;
    selp.u32 %d, 1, 0, %p;
    st.global.u32 [%row+60], %d;
    ret;
}}
"""
    return gpu.function(gpu.load(ptx), "form")


def geometry(name: str, shape: Dim, directives: str = "", attribute: bool = True, settings: dict[int, int] | None = None) -> Case:
    def run(gpu: Gpu, random: Random) -> Outputs:
        grid = (np.array(dim3(shape)) * random.integers(1, 5, 3)).tolist()
        function, result = geometry_kernel(gpu, directives), gpu.output((int(np.prod(grid)), 16), np.uint32)
        for setting in (settings or {}).items():
            gpu.call("cuFuncSetAttribute", function, *setting)
        if attribute:
            launch(gpu, function, config(grid, 1, cluster=shape), [result])
        else:
            gpu.launch(function, grid, 1, [result])
        return {"d": result.read()}

    return Case(f"cluster registers, {name}", run)


def geometries() -> Iterator[Case]:
    for shape in ((1, 1, 1), (2, 1, 1), (1, 3, 1), (1, 1, 5), (2, 2, 2), (4, 2, 1), (2, 1, 3)):
        yield geometry(f"launched as {'x'.join(map(str, shape))}", shape)
    yield geometry("16 blocks", (4, 4), settings={NON_PORTABLE: 1})
    yield geometry(".reqnctapercluster 4", 4, ".reqnctapercluster 4", attribute=False)
    yield geometry(".reqnctapercluster 1, 2, 3", (1, 2, 3), ".explicitcluster .reqnctapercluster 1, 2, 3", attribute=False)
    yield geometry(".reqnctapercluster and the attribute", (2, 2), ".reqnctapercluster 2, 2")
    yield geometry(".explicitcluster", 3, ".explicitcluster")
    yield geometry(".maxclusterrank", (2, 2), ".maxclusterrank 4")
    required = {REQUIRED_WIDTH: 2, REQUIRED_HEIGHT: 3, REQUIRED_DEPTH: 1}
    yield geometry("set on the function", (2, 3), attribute=False, settings=required)


def launch_errors(name: str, directives: str, *tries: tuple[Dim, Dim | None], non_portable: bool = False) -> Case:
    """Each try is a grid and a cluster, and gives a CUresult."""

    def run(gpu: Gpu, random: Random) -> Outputs:
        function, result = geometry_kernel(gpu, directives), gpu.output((256, 16), np.uint32)
        if non_portable:
            gpu.call("cuFuncSetAttribute", function, NON_PORTABLE, 1)
        seen = {f"grid {g} cluster {c}": start(gpu, function, config(g, 1, cluster=c), [result]) for g, c in tries}
        return seen | {"afterwards": gpu.status("cuCtxSynchronize")}

    return Case(f"cluster launch errors, {name}", run)


def attributes(gpu: Gpu, random: Random) -> Outputs:
    def ask(call: str, *args: object) -> list[int]:
        value = C.c_int(-1)
        return [gpu.status(call, C.byref(value), *args), value.value]

    seen: dict[str, Any] = {f"device {a}": ask("cuDeviceGetAttribute", a, 0) for a in (CLUSTER_LAUNCH, TENSOR_MAP_ACCESS)}
    for directives in ("", ".explicitcluster", ".reqnctapercluster 2, 3"):
        function = geometry_kernel(gpu, directives)
        seen[f"function {directives}"] = [ask("cuFuncGetAttribute", a, function) for a in range(MUST_BE_SET, NON_PORTABLE + 1)]
    seen["changing a compiled width"] = gpu.status("cuFuncSetAttribute", function, REQUIRED_WIDTH, 4)
    function = geometry_kernel(gpu)
    seen["largest cluster"] = ask("cuOccupancyMaxPotentialClusterSize", function, C.byref(config(64, 128)))
    code, clusters = ask("cuOccupancyMaxActiveClusters", function, C.byref(config(64, 128, cluster=4)))
    return seen | {"some cluster fits": [code, int(clusters > 0)]}


def launches() -> Iterator[Case]:
    yield launch_errors("uneven grids", "", (4, 2), (3, 2), (2, 4), ((4, 3), (2, 2)), ((2, 2, 3), (1, 1, 2)))
    yield launch_errors("sizes", "", (8, 8), (9, 9), (16, 16), ((4, 4), (4, 4)), (4, (0, 1, 1)), (4, (2, 0, 1)), (4, (0, 0, 0)))
    yield launch_errors("non-portable sizes", "", (9, 9), (16, 16), (17, 17), (32, 32), non_portable=True)
    yield launch_errors(
        ".reqnctapercluster", ".reqnctapercluster 2", (4, None), (3, None), (4, 2), (4, 4), (4, 1), ((2, 2), (1, 2))
    )
    yield launch_errors(".explicitcluster", ".explicitcluster", (4, None), (4, 1), (4, 2))
    yield launch_errors(".maxclusterrank", ".maxclusterrank 4", (8, None), (8, 4), (8, 8), ((2, 3), (2, 3)))
    yield Case("cluster attributes", attributes)


def barriers() -> Iterator[Case]:
    """A thread writes a word of global memory, and reads that of its like in the next block."""
    write = "mad.wide.u32 %x0, %thread, 4, %memory;\nst.global.u32 [%x0], %a0;"
    theirs = "sub.u32 %r0, %block, %rank;\nadd.u32 %r0, %r0, %next;\nmad.wide.u32 %x1, %r0, 1024, %base;"
    read = f"{theirs}\nmad.wide.u32 %x1, %thread, 4, %x1;\nld.global.u32 %d0, [%x1];"
    odd = "and.b32 %r1, %a1, 1;\nsetp.eq.u32 %q, %r1, 1;\n@%q bra other;"
    bodies = {
        "": CLUSTER_SYNC,
        ".aligned": CLUSTER_SYNC.replace(";", ".aligned;"),
        " release, acquire": "barrier.cluster.arrive.release.aligned;\nbarrier.cluster.wait.acquire.aligned;",
        " relaxed after a fence": "fence.acq_rel.cluster;\nbarrier.cluster.arrive.relaxed;\nbarrier.cluster.wait;",
        " around bar.sync": "barrier.cluster.arrive;\nbar.sync 0;\nbarrier.cluster.wait;",
        " from two branches": f"{odd}\n{CLUSTER_SYNC}\nbra join;\nother:\nnanosleep.u32 99;\n{CLUSTER_SYNC}\njoin:",
        " after threads exit": f"setp.ge.u32 %q, %thread, 21;\n@%q exit;\n{CLUSTER_SYNC}",
        " after a block exits": f"setp.eq.u32 %q, %rank, 0;\n@%q exit;\n{CLUSTER_SYNC}\nsetp.eq.u32 %q, %next, 0;\n@%q exit;",
    }
    for note, body in bodies.items():
        yield scene(f"barrier.cluster{note}", f"{write}\n{body}\n{read}", "d", 8, cluster=4, results=1)
    for blocks, block in ((1, 33), (3, 80), (8, 256)):
        rounds = f"""
            mov.u32 %r2, 0;
        round:
            {write}
            {CLUSTER_SYNC}
            {read}
            barrier.cluster.arrive;
            mad.lo.u32 %a0, %a0, 6, %d0;
            add.u32 %r2, %r2, 1;
            setp.lt.u32 %q, %r2, 20;
            barrier.cluster.wait;
            @%q bra round;
        """
        yield scene(f"barrier.cluster 40 times in {blocks} x {block}", rounds, "d", blocks, block, cluster=blocks, results=1)
    many = f"{THEIRS}ld.shared::cluster.u32 %d0, [%r1];"
    yield scene("more clusters than fit at once", many, "d", 4800, 32, size=512, cluster=8, results=1)


def addresses() -> Iterator[Case]:
    """Each thread maps its address to a random rank, reads there, and asks whose the address is."""
    choose = f"{MINE}and.b32 %r2, %a0, 3;\ncvt.u64.u32 %x0, %r0;\ncvta.shared.u64 %x1, %x0;\n"

    def use(space: str, at: str) -> str:
        return f"ld{space}.u32 %d0, [{at}];\ngetctarank{space}.u{64 if 'x' in at else 32} %d1, {at};"

    near, wide, generic = use(".shared::cluster", "%r3"), use(".shared::cluster", "%x2"), use("", "%x2")
    spaces = "isspacep.shared::cluster %q, %x2;\nselp.u32 %d0, 1, 0, %q;\nisspacep.shared::cta %q, %x2;\nselp.u32 %d1, 1, 0, %q;"
    narrow = "mapa.shared::cluster.u32 %r3"
    bodies = {
        "mapa.shared::cluster.u32": f"{narrow}, %r0, %r2;\n{near}",
        "mapa.shared::cluster.u64": f"mapa.shared::cluster.u64 %x2, %x0, %r2;\n{wide}",
        "mapa.u64": f"mapa.u64 %x2, %x1, %r2;\n{generic}",
        "mapa of a variable and a constant": f"{narrow}, tile+16, 2;\n{near}",
        "mapa of a mapped address": f"{narrow}, %r0, %next;\n{narrow}, %r3, %r2;\n{near}",
        "mapa then an offset": f"{narrow}, %tile, %r2;\nmad.lo.u32 %r3, %thread, 12, %r3;\n{near}",
        "getctarank of an unmapped address": f"mov.u32 %r3, %r0;\n{near}",
        "getctarank of an unmapped generic address": f"mov.u64 %x2, %x1;\n{generic}",
        "cvta.shared::cluster": f"mapa.shared::cluster.u64 %x2, %x0, %r2;\ncvta.shared::cluster.u64 %x2, %x2;\n{generic}",
        "cvta.to.shared::cluster": f"mapa.u64 %x2, %x1, %r2;\ncvta.to.shared::cluster.u64 %x2, %x2;\n{wide}",
        "isspacep of a mapped address": f"mapa.u64 %x2, %x1, %r2;\n{spaces}",
    }
    for name, body in bodies.items():
        yield scene(name, choose + body, "d", 8, 32, cluster=4, results=2)


def operands(kind: str, name: str) -> tuple[str, str]:
    """The operand for a type such as `v2.b64`, from the words `%a0`... or into `%d0`..., and the moves that this needs."""
    count, bits = int(kind[1]) if kind[0] == "v" else 0, width(type_of(f".{kind}"))
    if bits < 64:
        return vector(name, count) if count else f"%{name}0", ""
    registers = [f"%x{4 + 2 * (name == 'd') + i}" for i in range(max(count, 1))]
    pairs = [(register, f"{{%{name}{2 * i}, %{name}{2 * i + 1}}}") for i, register in enumerate(registers)]
    moves = "".join(f"mov.b64 {x}, {words};\n" if name == "a" else f"mov.b64 {words}, {x};\n" for x, words in pairs)
    return f"{{{', '.join(registers)}}}" if count else registers[0], moves


GENERIC = "cvt.u64.u32 %x1, %r1;\ncvta.shared::cluster.u64 %x1, %x1;\n"
GENERIC_BAR = "cvt.u64.u32 %x2, %far_bar;\ncvta.shared::cluster.u64 %x2, %x2;\n"


def quarters(random: Random, size: int) -> np.ndarray:
    return encode(random.integers(-99, 100, size // 4) / 4, "f32").view(np.uint8)


def remote_accesses() -> Iterator[Case]:
    options: dict[str, Any] = {"size": 512, "cluster": 3}
    for form in spellings(
        ".shared::cluster.{s8,u16,f32,b64,v4.b32,v2.f64} {.volatile,.relaxed.cluster}.shared::cluster.u32 .v2.b32"
    ):
        kind, (at, ready) = form.split("cluster")[-1][1:], ("%r1", "") if "shared" in form else ("%x1", GENERIC)
        (source, pack), (result, unpack) = operands(kind, "a"), operands(kind, "d")
        yield scene(f"remote ld{form}", f"{THEIRS}{ready}ld{form} {result}, [{at}];\n{unpack}", "d", 3, 32, results=4, **options)
        store = f"{THEIRS}{ready}{pack}st{form} [{at}], {source};"
        yield scene(f"remote st{form}", store, "shared", 3, 32, shared=unwritten, **options)
    atoms = "{add,inc,dec}.u32 {min,max}.s32 {and,exch,cas}.b32 add.{u64,f32,f64,noftz.f16x2,noftz.bf16x2} max.s64 {xor,cas}.b64"
    for operation in spellings(atoms):
        kind = type_of(operation)
        (source, pack), (result, unpack) = operands(kind, "a"), operands(kind, "d")
        if operation.startswith("cas"):
            pack += f"ld.shared::cluster.{kind} {result}, [%r1];\nand.b32 %r2, %a3, 1;\nsetp.eq.u32 %q, %r2, 1;\n"
            pack, source = f"{pack}@%q not.{kind} {result}, {result};\n", f"{result}, {source}"
        fill = noise if kind == "f64" else telling(kind)
        body = f"{THEIRS}{pack}atom.relaxed.cluster.shared::cluster.{operation} {result}, [%r1], {source};\n{unpack}"
        yield scene(f"remote atom.{operation}", body, "shared d", 3, 32, shared=fill, rows=fill, results=2, **options)
    anywhere = """
        mul.hi.u32 %r4, %a2, 0x9e3779b1;
        bfe.u32 %r3, %r4, 17, 3;
        bfe.u32 %r2, %r4, 20, 4;
        mad.lo.u32 %r2, %r2, 8, %tile;
        mapa.shared::cluster.u32 %r1, %r2, %r3;
    """
    for form in spellings(".shared::cluster.{add.u32,add.u64,add.f32,min.u32,xor.b32} .add.u32"):
        (source, pack), (at, ready) = operands(type_of(form), "a"), ("%r1", "") if "shared" in form else ("%x1", GENERIC)
        body = f"{anywhere}{ready}{pack}red.cluster{form} [{at}], {source};"
        fill = quarters if "f32" in form else noise
        yield scene(f"contended red{form}", body, "shared", 16, 128, size=128, shared=fill, rows=fill, cluster=8)
    flag = f"""
        {MINE}{THEIRS}st.shared::cluster.u32 [%r1], %a0;
        st.release.cluster.shared::cluster.u32 [%r1+4], 1;
    poll:
        ld.acquire.cluster.shared::cta.u32 %r2, [%r0+4];
        setp.ne.u32 %q, %r2, 1;
        @%q bra poll;
        ld.shared.u32 %d0, [%r0];
    """
    yield scene("polling a flag that another block sets", flag, "d", 8, shared=unwritten, cluster=8, results=1)


def remote_arrivals() -> Iterator[Case]:
    """Threads write to the next block and signal it. What they then read of their own must be new."""
    remote, release = "shared::cluster.b64 [%far_bar]", "release.cluster.shared::cluster.b64 _, [%far_bar]"
    announce, complete = spellings("mbarrier.{expect,complete}_tx.relaxed.cluster")
    signals = {
        "arrive": (64, f"mbarrier.arrive.{release};"),
        "arrive with a count": (192, f"mbarrier.arrive.{release}, 3;"),
        "arrive by one thread": (1, f"bar.sync 0;\n@%leader mbarrier.arrive.{release};"),
        "arrive, generic": (64, f"{GENERIC_BAR}mbarrier.arrive.release.cluster.b64 _, [%x2];"),
        "arrive_drop": (64, f"mbarrier.arrive_drop.{release};"),
        "arrive.expect_tx": (64, f"mbarrier.arrive.expect_tx.{release}, 8;\n{complete}.shared.b64 [%bar], 8;"),
        "expect_tx and complete_tx": (64, f"{announce}.{remote}, 24;\nmbarrier.arrive.{release};\n{complete}.{remote}, 24;"),
    }
    for name, (arrivals, signal) in signals.items():
        body = f"{MINE}{THEIRS}st.shared::cluster.u32 [%r1], %a0;\n{signal}\n{CLUSTER_WAIT}\nld.shared.u32 %d0, [%r0];"
        yield scene(f"remote mbarrier.{name}", body, "d", 4, cluster=4, results=1, arrivals=arrivals)


def asynchronous_stores() -> Iterator[Case]:
    counted = "mbarrier::complete_tx::bytes"
    read = f"{CLUSTER_WAIT}\nld.shared.v4.b32 {vector('d', 4)}, [%r0];"
    options: dict[str, Any] = {"size": 512, "cluster": 3, "results": 4}
    forms = [f"st.async.weak.shared::cluster.{counted}.{kind}" for kind in spellings("{b32,f32,u64,v2.b32,v4.b32,v2.f64}")]
    forms += [
        f"red.async.relaxed.cluster.shared::cluster.{counted}.{o}" for o in spellings("{inc,dec,min,add}.u32 max.s32 add.u64")
    ]
    forms += [f"red.async.relaxed.cluster.shared::cluster.{counted}.{o}.b32" for o in ("and", "or", "xor")]
    for form in (*forms, f"st.async.{counted}.v2.b32", f"red.async.relaxed.cluster.{counted}.add.s32"):
        kind = form.split("bytes.")[1] if form[0] == "s" else type_of(form)
        (source, pack), size = operands(kind, "a"), width(type_of(form)) // 8 * (int(kind[1]) if kind[0] == "v" else 1)
        send = (
            f"{form} [%r1], {source}, [%far_bar];"
            if "shared" in form
            else f"{GENERIC}{GENERIC_BAR}{form} [%x1], {source}, [%x2];"
        )
        body = f"{MINE}{THEIRS}{expect(32 * size)}\n{pack}{send}\n{read}"
        old = unwritten if form[0] == "s" else telling(kind)
        yield scene(form.replace(f".{counted}", ""), body, "d", 3, 32, shared=old, rows=telling(type_of(form)), **options)
    ring = f"""
        {MINE}{THEIRS}mov.u32 %r2, 0;
    round:
        {expect(128)}
        st.async.weak.shared::cluster.{counted}.b32 [%r1], %a0, [%far_bar];
        and.b32 %r3, %r2, 1;
        {wait("%r3", ".acquire.cluster")}
        ld.shared.u32 %d0, [%r0];
        mad.lo.u32 %a0, %a0, 6, %d0;
        {CLUSTER_SYNC}
        add.u32 %r2, %r2, 1;
        setp.lt.u32 %q, %r2, 9;
        @%q bra round;
    """
    yield scene("st.async round a ring", ring, "d", 10, 32, cluster=5, results=1)


def transactions() -> Iterator[Case]:
    """Each thread runs a script on an mbarrier of its own. Bit N of the result is the phase's parity after step N."""
    scripts = {
        "arrive.expect_tx then complete_tx": (1, "arrive.expect_tx %r3, complete_tx %r1, complete_tx %r2"),
        "expect_tx, arrive, complete_tx": (1, "expect_tx %r1, expect_tx %r2, arrive, complete_tx %r3"),
        "the arrival last": (2, "arrive.expect_tx %r3, complete_tx %r3, arrive"),
        "complete_tx before expect_tx": (1, "complete_tx %r1, arrive.expect_tx %r3, complete_tx %r2"),
        "all bytes before expect_tx": (1, "complete_tx %r3, arrive.expect_tx %r3"),
        "more bytes than expected so far": (2, "arrive.expect_tx %r1, complete_tx %r3, arrive.expect_tx %r2"),
        "no bytes": (1, "arrive.expect_tx 0, expect_tx 0, arrive.expect_tx %r4, complete_tx %r4"),
        "the most bytes": (1, "arrive.expect_tx 1048575, complete_tx 1048574, complete_tx 1"),
        "three phases": (1, ", ".join(f"arrive.expect_tx %r{i}, complete_tx %r{i}" for i in (1, 2, 3))),
        "arrive_drop.expect_tx": (2, "arrive_drop.expect_tx %r1, arrive, complete_tx %r1, arrive"),
    }
    for name, (count, script) in scripts.items():
        body = f"{MINE}mbarrier.init.shared::cta.b64 [%r0], {count};\nand.b32 %r1, %a0, 0x3ffff;\nand.b32 %r2, %a1, 3;\n"
        body += "add.u32 %r3, %r1, %r2;\nand.b32 %r4, %a2, 16;\n"
        steps = script.split(", ")
        for i, step in enumerate(steps):
            operation, *amount = step.split()
            arguments = ["%x0"] * operation.startswith("arrive") + ["[%r0]", *amount]
            # `complete_tx` is skipped where there are no bytes.
            guard = "setp.ne.u32 %q, {}, 0;\n@%q ".format(*amount) if operation == "complete_tx" else ""
            body += f"{guard}mbarrier.{operation}.shared::cta.b64 {', '.join(arguments)};\n"
            body += f"mbarrier.test_wait.parity.shared::cta.b64 %q, [%r0], 0;\n@%q or.b32 %d0, %d0, {1 << i};\n"
        yield scene(f"mbarrier bytes: {name}", body, "d", results=1)


def cases() -> Iterator[Case]:
    for family in (
        geometries,
        launches,
        barriers,
        addresses,
        remote_accesses,
        remote_arrivals,
        asynchronous_stores,
        transactions,
    ):
        yield from family()
