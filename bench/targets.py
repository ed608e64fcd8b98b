#!/usr/bin/env python3
"""Measures what the speed suite does not: start-up, latency, scaling, the interpreter, and the founding kernels."""

from __future__ import annotations

import argparse
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median

sys.dont_write_bytecode = True
sys.path.append(str(Path(__file__).resolve().parents[1] / "conformance"))

import founding
from cuda import Gpu
from devices import Cuda, OpenCl, peer_versions
from run import HERE, LIBRARY, SUITES, TURNS, load_suite, measure
from worker import FORK, Failure, Steps, Suite, Worker
from workload import Workload

ARITHMETIC_BOUND = "sgemm|nbody|black_scholes|mandelbrot"
JIT = {"SOFTWARP_ENGINE": "jit"}
STEP_SECONDS = 300


class Skipped(Exception):
    """Something that the measurement needs is not installed."""


@contextmanager
def workers(suite: Suite, devices: dict[str, Callable]) -> Iterator[dict[str, Worker]]:
    started = {name: Worker(device, suite, STEP_SECONDS) for name, device in devices.items()}
    try:
        yield started
    finally:
        for worker in started.values():
            worker.stop()


def best_times(
    args: argparse.Namespace, pattern: str, variants: dict[str, dict[str, str]], folder: Path = HERE
) -> Iterator[tuple[str, list[float]]]:
    """Each kernel's best time under each variant's variables, taken in turns and verified."""
    suite = load_suite(folder, args.k or pattern)
    with workers(suite, {name: partial(Cuda, args.lib, settings) for name, settings in variants.items()}) as running:
        for source in suite:
            row = measure(source, running, TURNS)
            if errors := [result.error for result in row.values() if result.error]:
                raise Failure(f"{source.stem}: {errors[0]}")
            yield source.stem, [min(result.samples) for result in row.values()]


def cache(args: argparse.Namespace) -> str:
    """The first launch's time beyond a later one's, with an empty disk cache and then with a full one."""
    suite = load_suite(HERE, args.k)
    beyond = []
    with tempfile.TemporaryDirectory() as folder:
        settings = JIT | {"SOFTWARP_CACHE": folder, "CUDA_CACHE_DISABLE": "0"}
        for _ in ("cold", "cached"):
            with workers(suite, {"ours": partial(Cuda, args.lib, settings)}) as running:
                ask = running["ours"].ask
                beyond.append([ask(Steps.first_launch, s) - median(ask(Steps.launch) for _ in range(5)) for s in suite])
    print(f"{'kernel':<14}{'cold ms':>10}{'cached ms':>11}")
    for source, cold, cached in zip(suite, *beyond):
        print(f"{source.stem:<14}{cold * 1e3:>10.1f}{cached * 1e3:>11.1f}")
    return f"from the cache, a first launch's extra time is {sum(beyond[1]) / sum(beyond[0]):.3f} of the cold one's"


def interpreter(args: argparse.Namespace) -> str:
    """The interpreter's time against the JIT's."""
    print(f"{'kernel':<14}{'JIT ms':>10}{'interp ms':>11}{'ratio':>7}")
    ratios = []
    for kernel, (compiled, interpreted) in best_times(args, "", {"jit": JIT, "interp": {"SOFTWARP_ENGINE": "interp"}}):
        ratios.append(interpreted / compiled)
        print(f"{kernel:<14}{compiled * 1e3:>10.2f}{interpreted * 1e3:>11.2f}{ratios[-1]:>7.1f}", flush=True)
    return f"the interpreter takes {geometric_mean(ratios):.1f} times the JIT's time"


def llvmlite(args: argparse.Namespace) -> str:
    """The speed of what pip's LLVM compiles, against the system's, on every suite."""
    package = importlib.util.find_spec("llvmlite")
    if package is None or package.origin is None:
        raise Skipped("this Python has no llvmlite")
    library = Path(package.origin).with_name("binding") / "libllvmlite.so"
    variants = {"system": JIT, "llvmlite": JIT | {"SOFTWARP_LLVM": str(library)}}
    print(f"{'kernel':<14}{'system ms':>10}{'llvmlite ms':>13}{'ratio':>7}")
    ratios = []
    for folder in SUITES.values():
        for kernel, (system, pips) in best_times(args, "", variants, folder):
            ratios.append(system / pips)
            print(f"{kernel:<14}{system * 1e3:>10.2f}{pips * 1e3:>13.2f}{ratios[-1]:>7.2f}", flush=True)
    mean = geometric_mean(ratios)
    return f"with llvmlite, kernels are {mean:.2f} times as fast, from {min(ratios):.2f} to {max(ratios):.2f}"


def threads(args: argparse.Namespace) -> str:
    """The speed-up over one thread, on the kernels that arithmetic bounds."""
    counts = [1, *(count for count in (2, 4, 8, 16, 32, 64) if count <= len(os.sched_getaffinity(0)))]
    if len(counts) == 1:
        raise Skipped("there is only one core")
    print(f"{'kernel':<14}{'1 thread ms':>12}" + "".join(f"{count:>7}" for count in counts[1:]))
    gains = []
    variants = {str(count): JIT | {"SOFTWARP_THREADS": str(count)} for count in counts}
    for kernel, (alone, *others) in best_times(args, ARITHMETIC_BOUND, variants):
        gains.append([alone / taken for taken in others])
        print(f"{kernel:<14}{alone * 1e3:>12.2f}" + "".join(f"{gain:>7.2f}" for gain in gains[-1]), flush=True)
    return ", ".join(f"{count} threads are {geometric_mean(g):.2f} times as fast" for count, g in zip(counts[1:], zip(*gains)))


def latency(args: argparse.Namespace) -> str:
    """An empty launch and the wait for it, called from Python: the median of 20 batches of 500."""
    with FORK.Pool(1) as pool:
        peers = pool.apply(peer_versions)
    source = HERE / "kernels" / "empty.cu"
    devices: dict[str, Callable] = {"ours": partial(Cuda, args.lib)}
    devices |= {name: partial(OpenCl, name) for name in peers}
    with workers({source: Workload((1, 1), (32, 1), [])}, devices) as running:
        for worker in running.values():
            worker.ask(Steps.first_launch, source)
        batches = [[worker.ask(Steps.launch, 500) for worker in running.values()] for _ in range(20)]
    return "an empty launch: " + ", ".join(f"{name} {median(t) * 1e6:.1f} µs" for name, t in zip(devices, zip(*batches)))


def ffmpeg_scaler() -> bytes:
    """The PTX of `scale_cuda`, which FFmpeg's library holds compressed."""
    for library in sorted(Path("/usr/lib").glob("**/libavfilter.so.*")):
        data = library.read_bytes()
        for header in re.finditer(b"\x1f\x8b\x08", data):
            try:
                text = zlib.decompressobj(wbits=31).decompress(data[header.start() :])
            except zlib.error:
                continue
            if b".entry Subsample_" in text:
                return text.rstrip(b"\0")
    raise Skipped("no FFmpeg with CUDA filters is installed; name a large module with --module")


def time_load(library: str, text: bytes) -> float:
    gpu = Gpu(library)
    start = time.perf_counter()
    gpu.load(text)
    return time.perf_counter() - start


def load(args: argparse.Namespace) -> str:
    """Loading a large module in a fresh process, best of 5, against one run of ptxas."""
    if not shutil.which(args.ptxas):
        raise Skipped("there is no ptxas; name it with --ptxas")
    text = args.module.read_bytes() if args.module else ffmpeg_scaler()
    with FORK.Pool(1, maxtasksperchild=1) as pool:
        ours = min(pool.apply(time_load, (args.lib, text)) for _ in range(5))
    with tempfile.NamedTemporaryFile(suffix=".ptx") as file:
        Path(file.name).write_bytes(text)
        start = time.perf_counter()
        subprocess.run([args.ptxas, "-arch=sm_80", "-o", os.devnull, file.name], check=True)
        theirs = time.perf_counter() - start
    what = f"{len(text) / 1e6:.1f} MB with {text.count(b'.entry')} kernels"
    return f"loading {what} takes {ours * 1e3:.0f} ms, {ours / theirs:.4f} of ptxas's {theirs:.1f} s"


def run_command(args: argparse.Namespace, kernel: str, words: str) -> tuple[float, int]:
    """The seconds of one launch by `softwarp run`, as a mean of 20, and the process's peak memory in bytes."""
    command = [str(Path(args.lib).with_name("softwarp")), "run", str(HERE / "kernels" / f"{kernel}.ptx"), *words.split()]
    command += ["--engine", "jit", "--repeat", "20", "--buffer", "done=u8:0,", "--print", "done"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        said = process.stderr.read() if process.stderr else ""
        usage = os.wait4(process.pid, 0)[2]
    if not (seconds := re.search(r"launches in ([\d.]+) s", said)):
        raise Failure(said)
    return float(seconds[1]) / 20, usage.ru_maxrss * 1024


def size(args: argparse.Namespace) -> str:
    """Ten times the problem, with both sizes well beyond the processor's caches."""
    ones = "f32:fill:{n}:value=1"
    problems = {
        "saxpy": (8, f"--cover {{n}} --block 256 {{n}} 0.5 {ones} {ones}"),
        "stencil": (8, f"--cover 4000,{{rows}} --block 32,8 4000 {{rows}} 0.2 {ones} {ones}"),
        "reduce": (4, f"--grid {{spans}} --block 256 {{n}} {ones} f32:zeros:{{spans}}"),
    }
    print(f"{'kernel':<14}{'small ms':>10}{'large ms':>10}{'ratio':>7}{'MB beyond the buffers':>23}")
    ratios = []
    extras = []
    for kernel, (bytes_each, words) in problems.items():
        small, large = 24_000_000, 240_000_000
        # The first run fills the disk cache.
        runs = [run_command(args, kernel, words.format(n=n, rows=n // 4000, spans=n // 512)) for n in (small, small, large)]
        ratios.append(runs[2][0] / runs[1][0])
        extras.append((runs[2][1] - large * bytes_each) / 1e6)
        print(f"{kernel:<14}{runs[1][0] * 1e3:>10.1f}{runs[2][0] * 1e3:>10.1f}{ratios[-1]:>7.1f}{extras[-1]:>23.0f}", flush=True)
    return f"ten times the problem takes at most {max(ratios):.1f} times the time, and {max(extras):.0f} MB beyond its buffers"


def rayon(args: argparse.Namespace) -> str:
    """The five founding kernels at full size, against the same work in plain Rust with rayon."""
    if not args.founding:
        raise Skipped("their PTX files are not here; name the folder with --founding")
    with FORK.Pool(1) as pool:
        ratios = pool.apply(founding.compare, (args.lib, args.founding, args.k))
    return f"Rust's time / ours is {geometric_mean(ratios):.2f} as a geometric mean, and at least {min(ratios):.2f}"


# `size` is first: a child's peak memory starts from that of its parent, which grows with the suite's arrays.
MEASUREMENTS = {each.__name__: each for each in (size, latency, load, cache, interpreter, llvmlite, threads, rayon)}


def main() -> int:
    listing = "\n".join(f"  {name:<12} {each.__doc__}" for name, each in MEASUREMENTS.items())
    parser = argparse.ArgumentParser(description=__doc__, epilog=listing, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="MEASUREMENT", help="which to take (default: all)")
    parser.add_argument("--lib", default=str(LIBRARY), help="the libcuda to time, with `softwarp` beside it")
    parser.add_argument("-k", default="", metavar="REGEX", help="only the kernels whose name matches")
    parser.add_argument("--ptxas", default="ptxas", metavar="PATH")
    parser.add_argument("--module", type=Path, metavar="FILE", help="the PTX to load (default: FFmpeg's scaler)")
    parser.add_argument("--founding", type=Path, metavar="DIR", help="the folder of the founding PTX files")
    args = parser.parse_args()
    if unknown := set(args.names) - set(MEASUREMENTS):
        parser.error(f"no such measurement: {', '.join(sorted(unknown))}")

    verdicts = []
    failed = False
    for name in (name for name in MEASUREMENTS if name in args.names or not args.names):
        print(f"\n{name}: {MEASUREMENTS[name].__doc__}", flush=True)
        try:
            verdicts.append(f"{name}: {MEASUREMENTS[name](args)}")
        except Skipped as reason:
            verdicts.append(f"{name}: skipped, as {reason}")
        except Failure as failure:
            verdicts.append(f"{name}: FAILED: {failure}")
            failed = True
    print("", *verdicts, sep="\n")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
