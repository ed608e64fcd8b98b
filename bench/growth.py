"""How time and memory grow with the input: each shape of input at one size, and at four times that."""

import argparse
import math
import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

HEADER = ".version 8.0\n.target sm_80\n.address_size 64\n"
# Linear growth gives 4, and a square 16.
WORST_RATIO = 8.0
# Below this, a time is mostly that of starting a process.
FLOOR_SECONDS = 0.05
MOST_SECONDS = 20


def each(count: int, line: Callable[[int], str]) -> str:
    return "".join(f"{line(index)}\n" for index in range(count))


def kernel(body: str, before: str = "") -> str:
    """A kernel whose `body` works on %x, which differs among the lanes and is stored at the end."""
    return f"""{HEADER}{before}
.entry k(.param .u64 out) {{
.reg .u64 %a; .reg .u32 %x, %t, %r<9000000>; .reg .pred %p;
ld.param.u64 %a, [out]; mov.u32 %t, %tid.x; mad.wide.u32 %a, %t, 4, %a; ld.global.u32 %x, [%a]; add.u32 %x, %x, %t;
{body}
st.global.u32 [%a], %x;
}}
"""


def step(index: int) -> str:
    return f"mad.lo.u32 %x, %x, %x, {index};"


def test(index: int) -> str:
    return f"setp.eq.u32 %p, %x, {index};"


def function(name: str, body: str) -> str:
    return f".func (.reg .u32 %x) {name}(.reg .u32 %y) {{ mov.u32 %x, %y; {body} ret; }}"


def table(count: int) -> str:
    labels = ", ".join(f"L{index}" for index in range(count))
    cases = each(count, lambda i: f"L{i}: {step(i)} bra END;")
    return f"T: .branchtargets {labels};\nrem.u32 %t, %x, {count};\nbrx.idx %t, T;\n{cases}END:"


def small_loop(index: int) -> str:
    return f"mov.u32 %r0, %t; L{index}: {step(index)} shr.u32 %r0, %r0, 1; setp.ne.u32 %p, %r0, 0; @%p bra L{index};"


def diamond(index: int) -> str:
    return f"{test(index)} @%p bra L{index}; {step(index)} L{index}:"


def defined(count: int) -> str:
    return each(count, lambda i: f"mad.lo.u32 %r{i + 1}, %x, %x, {i};")


def used(count: int) -> str:
    return each(count, lambda i: f"mad.lo.u32 %x, %x, %x, %r{i + 1};")


MODULES: dict[str, Callable[[int], str]] = {
    "straight code": lambda n: kernel(each(4 * n, step)),
    "live registers": lambda n: kernel(defined(n) + used(n)),
    "branches in a row": lambda n: kernel(each(n, diamond)),
    "registers live across branches": lambda n: kernel(defined(n) + each(n, diamond) + used(n)),
    "registers written in branches": lambda n: kernel(
        defined(n) + each(n, lambda i: f"{test(i)} @%p bra L{i}; add.u32 %r{i + 1}, %x, 1; L{i}:") + used(n)
    ),
    "registers live across barriers": lambda n: kernel(defined(n) + "bar.sync 0;\n" * n + used(n)),
    "early exits": lambda n: kernel(each(n, lambda i: f"{test(i)} @%p bra END; {step(i)}") + "END:"),
    "nested branches": lambda n: kernel(
        each(n, lambda i: f"{test(i)} @%p bra L{i};") + each(n, lambda i: f"L{n - 1 - i}: {step(i)}")
    ),
    "a switch that falls through": lambda n: kernel(
        each(n, lambda i: f"{test(i)} @%p bra L{i};") + each(n, lambda i: f"L{i}: {step(i)}")
    ),
    "a jump table": lambda n: kernel(table(n)),
    "loops in a row": lambda n: kernel(each(n, small_loop)),
    "exits of one loop": lambda n: kernel(
        "TOP:\n"
        + each(n, lambda i: f"{test(i)} @%p bra L{i}; {step(i)}")
        + "shr.u32 %t, %t, 1; setp.ne.u32 %p, %t, 0; @%p bra TOP;\n"
        + each(n, lambda i: f"L{i}: {step(i)} bra END;")
        + "END:"
    ),
    "entries of one loop": lambda n: kernel(
        each(n, lambda i: f"{test(i)} @%p bra L{i};")
        + each(n, lambda i: f"L{i}: {step(i)}")
        + "shr.u32 %t, %t, 1; setp.ne.u32 %p, %t, 0; @%p bra L0;"
    ),
    "predicated stores": lambda n: kernel(each(n, lambda i: f"{test(i)} @%p st.global.u32 [%a], %t; {step(i)}")),
    "shuffles in a branch": lambda n: kernel(
        "setp.gt.u32 %p, %t, 15; @%p bra END;\n"
        + each(n, lambda i: f"shfl.sync.bfly.b32 %x, %x, 1, 31, 0xffff; {step(i)}")
        + "END:"
    ),
    "scopes": lambda n: kernel(each(n, lambda i: f"{{ .reg .u32 %v; add.u32 %v, %x, {i}; xor.b32 %x, %x, %v; }}")),
    "calls of one function": lambda n: kernel(each(n, lambda _: "call (%x), f, (%x);"), function("f", each(8, step))),
    "functions": lambda n: kernel(each(n, lambda i: f"call (%x), f{i}, (%x);"), each(n, lambda i: function(f"f{i}", step(i)))),
    "a chain of calls": lambda n: kernel(
        f"call (%x), f{n - 1}, (%x);",
        each(n, lambda i: function(f"f{i}", step(i) + (f"call (%x), f{i - 1}, (%x);" if i else ""))),
    ),
    "kernels": lambda n: kernel("", each(n, lambda i: f".entry e{i}(.param .u32 n) {{ ret; }}")),
    "kernels that share a chain of calls": lambda n: kernel(
        "",
        each(n, lambda i: f".func f{i}() {{ {f'call f{i - 1};' if i else ''} ret; }}")
        + each(n, lambda i: f".entry e{i}() {{ call f{n - 1}; }}"),
    ),
    "variables": lambda n: kernel(
        each(n, lambda i: f"ld.global.u32 %t, [v{i}]; add.u32 %x, %x, %t;"),
        each(n, lambda i: f".global .u32 v{i} = {i};"),
    ),
    "an initialiser": lambda n: kernel("", f".global .u32 v[] = {{{', '.join(map(str, range(40 * n)))}}};"),
    "line information": lambda n: kernel(
        each(n, lambda i: f".loc {i + 1} {i + 1} 1\n{step(i)}"), each(n, lambda i: f'.file {i + 1} "f{i}.cu"')
    ),
    "one line": lambda n: kernel(each(4 * n, step).replace("\n", " ")),
}

BUFFERS = '[buffers]\nb = { type = "u32", shape = 32 }\n'
STEP = '[[steps]]\nkernel = "k"\ngrid = 1\nblock = 32\nargs = ["b"]\n'
JOBS: dict[str, Callable[[int], str]] = {
    "a job's buffers": lambda n: BUFFERS + each(n, lambda i: f'b{i} = {{ type = "u32", shape = 32 }}'),
    "a job's steps": lambda n: BUFFERS + STEP * n,
    "a job's values": lambda n: BUFFERS + f'c = {{ type = "u32", values = {list(range(20 * n))} }}',
}


def cost(command: list[str], folder: Path) -> tuple[float, float]:
    """Processor seconds, infinite past the limit, and peak megabytes of a command that must succeed."""
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log, env=os.environ | {"CUDA_CACHE_DISABLE": "1"})
    resource.prlimit(process.pid, resource.RLIMIT_CPU, (MOST_SECONDS, MOST_SECONDS))
    _, status, usage = os.wait4(process.pid, 0)
    if os.WIFSIGNALED(status) and usage.ru_utime + usage.ru_stime > MOST_SECONDS - 1:
        return math.inf, usage.ru_maxrss / 1024
    if status:
        sys.exit(f"`{' '.join(command)}` failed: {(folder / 'log').read_text()}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def write(folder: Path, shape: str, size: int) -> None:
    (folder / "k.ptx").write_text(MODULES[shape](size) if shape in MODULES else kernel(""))
    if shape in JOBS:
        (folder / "job.toml").write_text(f'version = 1\nmodule = "k.ptx"\n{JOBS[shape](size)}\n{STEP}')


def measure(softwarp: list[str], shape: str, size: int) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as name:
        # A child's peak memory starts from its parent's, so this process must stay small.
        writer = multiprocessing.Process(target=write, args=(Path(name), shape, size))
        writer.start()
        writer.join()
        words = ["job.toml"] if shape in JOBS else ["k.ptx", "k", "--block", "64", "u32:zeros:64"]
        return cost([*softwarp, *words], Path(name))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", help="only the shapes whose names hold one of these")
    parser.add_argument("--softwarp", default="target/release/softwarp", type=Path)
    parser.add_argument("--size", default=10_000, type=int)
    parser.add_argument("--flags", default="", help="more flags for `softwarp run`, such as --flags=--check")
    args = parser.parse_args()
    softwarp = [str(args.softwarp.resolve()), "run", "--quiet", *args.flags.split()]

    print(f"{'shape':38} {'seconds':>14} {'ratio':>6} {'MB':>12} {'ratio':>6}")
    worst = 0.0
    for shape in [*MODULES, *JOBS]:
        if not args.shapes or any(part in shape for part in args.shapes):
            (time, memory), (time4, memory4) = (measure(softwarp, shape, args.size * times) for times in (1, 4))
            slower = time4 / min(max(time, FLOOR_SECONDS), MOST_SECONDS)
            larger = memory4 / memory
            print(f"{shape:38} {time:6.2f} {time4:7.2f} {slower:6.1f} {memory:5.0f} {memory4:6.0f} {larger:6.1f}", flush=True)
            worst = max(worst, slower, larger)
    return int(worst > WORST_RATIO)


if __name__ == "__main__":
    sys.exit(main())
