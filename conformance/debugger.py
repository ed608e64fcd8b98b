"""Stops in the -G builds of `programs/`, and compares the values and the calls shown with cuda-gdb's on a GPU.

    debugger.py --softwarp target/release/softwarp    compares with recorded/debugger.json
    debugger.py --record                              writes that file; needs a GPU, nvcc and cuda-gdb

Each stop is the first time that one thread, of two blocks of 64, comes to a line. Three things that cuda-gdb 13.0 gets
wrong are left out: a condition on a variable that it has lost, the arguments at a breakpoint in a function of one line,
and `>>` of a negative number, which it rounds toward zero.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
RECORDING = HERE / "recorded/debugger.json"
START = 123_456_789
STEP = 32_452_843
INPUT = f"u32:range:128:start={START}:step={STEP}"

# The host program, for the GPU: its one argument is the kernel.
HOST = """
#include <string.h>
int main(int, char** words) {
    unsigned values[128], *in, *out;
    for (unsigned n = 0; n < 128; ++n) values[n] = START + n * STEP;
    cudaMalloc(&in, sizeof values), cudaMalloc(&out, sizeof values);
    cudaMemcpy(in, values, sizeof values, cudaMemcpyHostToDevice), cudaMemset(out, 0, sizeof values);
    LAUNCHES
    return cudaDeviceSynchronize();
}
"""
# The arguments that are not just `in` and `out`: as C++, and as `softwarp run` takes them.
ARGUMENTS = {
    "mandelbrot": ("(u8*)out, 128, 3", ["u8:zeros:512", "128", "3"]),
    "struct_arguments": (
        "5, Record{-3, 2.5, {7, -8, 9}, 1234567890123, true}, in, out",
        ["5", "struct:i8:-3,f64:2.5,i16:7,i16:-8,i16:9,u64:1234567890123,u8:1", INPUT, "u32:zeros:128"],
    ),
}


@dataclass
class Stop:
    program: str
    kernel: str
    place: str
    thread: int
    expressions: str
    condition: str = ""

    @property
    def name(self) -> str:
        return f"{self.kernel} at {self.place} in thread {self.thread}"

    def commands(self) -> list[str]:
        tests = [f"blockIdx.x == {self.thread // 64}", f"threadIdx.x == {self.thread % 64}", self.condition]
        prints = [f"print{text if text[0] == '/' else ' ' + text}" for text in self.expressions.split("; ")]
        return [f"break {self.place} if {' && '.join(filter(None, tests))}", "continue", "backtrace", *prints]


STOPS = [
    Stop("control", "collatz", "control.cu:7", 69, "i; n; steps; in[i]; threadIdx; blockIdx; blockDim; gridDim"),
    Stop("control", "collatz", "control.cu:14", 3, "i; n; steps"),
    Stop("control", "collatz", "control.cu:15", 40, "i; n; n * 2 + 1; /x n"),
    Stop("control", "collatz", "control.cu:11", 100, "i; n; in[i + 1] - in[i]"),
    Stop("control", "mandelbrot", "control.cu:29", 77, "x; y; width; height; cr; ci"),
    Stop("control", "mandelbrot", "control.cu:31", 90, "x; r; i; next; steps; (r * i) >> 23"),
    Stop("control", "three_squares", "control.cu:44", 9, "n; a; b; c; sum; sum == n", "c == 3"),
    Stop("control", "three_squares", "control.cu:45", 70, "n; a; b; c; sum"),
    Stop("control", "interpreter", "control.cu:57", 17, "i; a; b; pc; fuel; word; word % 13", "fuel == 40"),
    Stop("control", "interpreter", "control.cu:74", 127, "i; a; b; in[i]"),
    Stop("control", "local_sort", "control.cu:85", 12, "i; count; key; n; at; seed"),
    Stop("control", "local_sort", "control.cu:88", 66, "i; count; hash; keys[0]; keys[0]@4; /u origins[1]; sizeof(keys)"),
    Stop("control", "backtracking", "control.cu:102", 50, "depth; row.untried; queen; blocked; stack[0]; solutions"),
    Stop("control", "backtracking", "control.cu:109", 101, "depth; next; stack[depth]; stack[1].left; queen", "depth == 1"),
    Stop("calls", "recursion", "calls.cu:24", 5, "value; value % 9; in[5]"),
    Stop("calls", "recursion", "calls.cu:9", 33, "depth; seed; left; left >> 31"),
    Stop("calls", "recursion", "calls.cu:16", 80, "depth; frame; *parent; frame[depth & 1]"),
    Stop("calls", "recursion", "calls.cu:17", 2, "depth; frame; parent[0]"),
    Stop("calls", "function_pointers", "calls.cu:42", 110, "value; n; value & 16"),
    Stop("calls", "virtual_calls", "calls.cu:76", 21, "value; square.side; triangle.base; triangle.height; value >> 30"),
    Stop("calls", "struct_arguments", "calls.cu:89", 8, "record; /d step; flip; record.weight * 4; record.counts"),
    Stop("calls", "struct_arguments", "calls.cu:98", 88, "/u rounds; start; record; hash; value; start.counts[1]"),
    Stop("calls", "generic_pointers", "calls.cu:109", 45, "i; value; own; near[45]; *places[0]; *places[1]; *places[3]"),
    Stop("calls", "generic_pointers", "calls.cu:111", 64, "i; own; near[0]@8; near[63]; out[i]; *places[2]"),
]


def plain(value: str) -> str:
    """A value less what the two debuggers spell differently: the letter beside a character's number."""
    return re.sub(r" '(\\[^']+|\\'|[^'])'", "", value.strip())


def calls(text: str) -> list[str]:
    """Each frame of a backtrace, as its function's bare name and its line."""
    frames = re.findall(r"^#\d+ +(?:0x\w+ in )?([\w:]+).* at \S*?([\w.]+:\d+)", text, re.MULTILINE)
    return [f"{function} {place}" for function, place in frames]


def record() -> None:
    recording = {}
    with tempfile.TemporaryDirectory() as folder:
        for program in sorted({stop.program for stop in STOPS}):
            launches = [
                f'if (!strcmp(words[1], "{kernel}")) {kernel}<<<2, 64>>>({ARGUMENTS.get(kernel, ["in, out"])[0]});'
                for kernel in sorted({stop.kernel for stop in STOPS if stop.program == program})
            ]
            host = HOST.replace("START", f"{START}u").replace("STEP", f"{STEP}u").replace("LAUNCHES", "\n".join(launches))
            Path(folder, "host.cu").write_text(f'#include "{HERE}/programs/{program}.cu"\n{host}')
            subprocess.run(["nvcc", "-std=c++17", "-g", "-G", "-arch=sm_90", "host.cu", "-o", program], cwd=folder, check=True)
        for stop in STOPS:
            # cuda-gdb knows the names in a condition only once it is in the kernel.
            commands = ["set width 0", "set cuda break_on_launch application", "run"]
            for command in stop.commands():
                commands += [f"echo (prompt) {command}\\n", command]
            options = [word for command in commands for word in ("-ex", command)]
            text = run(["cuda-gdb", "-q", "-batch", *options, "--args", f"{folder}/{stop.program}", stop.kernel], "")
            print(text, flush=True)
            recording[stop.name] = answers(text, "(prompt) ")
            RECORDING.write_text(json.dumps(recording, indent=1) + "\n")


def run(command: list[str], script: str) -> str:
    done = subprocess.run(
        command, input=script, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False, timeout=120
    )
    return done.stdout


def answers(session: str, prompt: str) -> dict[str, str]:
    """What each command of a session showed."""
    shown = {}
    for part in session.split(prompt)[1:]:
        command, _, output = part.partition("\n")
        if command == "backtrace":
            shown[command] = ", ".join(calls(output))
        elif command.startswith("print"):
            shown[command] = plain(output.partition(" = ")[2].partition("\n")[0] or output)
    return shown


def compare(softwarp: str) -> int:
    recording = json.loads(RECORDING.read_text())
    equal = 0
    unknown = 0
    different = 0
    for stop in STOPS:
        arguments = ARGUMENTS[stop.kernel][1] if stop.kernel in ARGUMENTS else [INPUT, "u32:zeros:128"]
        launch = [f"{HERE}/programs/{stop.program}.debug.ptx", stop.kernel, "--grid", "2", "--block", "64", *arguments]
        ours = answers(run([softwarp, "debug", *launch], "\n".join(stop.commands())), "(softwarp) ")
        for command, theirs in recording[stop.name].items():
            # A GPU reuses a register once its variable is dead.
            if "<optimized out>" in theirs or "(possibly)" in theirs:
                unknown += 1
            elif ours.get(command) == theirs:
                equal += 1
            else:
                different += 1
                print(f"{stop.name}: `{command}` shows {ours.get(command)}, and in cuda-gdb {theirs}")
    print(f"at {len(STOPS)} stops, {equal} answers equal cuda-gdb's and {different} differ; it had none for {unknown}")
    return int(different > 0 or equal == 0)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    mode = parser.add_mutually_exclusive_group(required=True)
    mode.add_argument("--softwarp", metavar="COMMAND", help="compare this build")
    mode.add_argument("--record", action="store_true", help="record cuda-gdb's answers")
    arguments = parser.parse_args()
    if arguments.record:
        record()
        return 0
    return compare(arguments.softwarp)


if __name__ == "__main__":
    sys.exit(main())
