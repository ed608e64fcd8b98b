"""Drives the prompt through a terminal. .ci/steps/debugger.sh runs it.

Usage: terminal.py PROGRAM, where that is program.cu built with -G, and softwarp is on PATH.
"""

import os
import signal
import sys
import time
from pathlib import Path

import pexpect

PROGRAM = sys.argv[1]
PROMPT = r"\(softwarp\) "
UP = "\x1b[A"


def debug(*command):
    terminal = pexpect.spawn("softwarp", ["debug", "--", *command], encoding="utf-8", timeout=60, dimensions=(50, 200),
                             env=os.environ | {"TERM": "xterm"})
    terminal.expect(PROMPT)
    return terminal


def enter(terminal, keys, *answers):
    terminal.send(keys)
    for answer in [*answers, PROMPT]:
        terminal.expect(answer)


def launched(terminal):
    terminal.send("run\r")
    terminal.expect(r"launched by process (\d+)\s")
    return int(terminal.match[1])


def assert_ends(process):
    """A process that nothing has waited for yet has ended too."""
    for _ in range(1000):
        try:
            if ") Z " in Path(f"/proc/{process}/stat").read_text():
                return
        except (FileNotFoundError, ProcessLookupError):
            return
        time.sleep(0.01)
    raise AssertionError(f"process {process} is still there")


def test_completion_history_and_repeats():
    terminal = debug(PROGRAM, "reversal")
    enter(terminal, "brea\t rever\t\r", r"Breakpoint 1 at .*debugged.cu:\d+")
    enter(terminal, "run\r", "int t = threadIdx.x")
    enter(terminal, "next\r", "// fill")
    enter(terminal, "\r", "// barrier")
    enter(terminal, "print slo\t[5]\r", r"slots\[5\] = 5")
    enter(terminal, "reverse-next\r", "// fill")
    enter(terminal, UP + UP + "\r", r"slots\[5\] = 0")
    terminal.sendeof()
    terminal.expect(pexpect.EOF)
    assert terminal.wait() == 0

    terminal = debug(PROGRAM, "reversal")
    enter(terminal, UP + "\r", "the program is not running")
    terminal.close()


def test_ctrl_c_shows_what_each_warp_waits_for_and_quitting_leaves_nothing():
    terminal = debug("sh", "-c", f"{PROGRAM} hanging; true")
    process = launched(terminal)
    # A launch is asynchronous, so the first interrupt can come before the kernel has reached its loop.
    waits = ["warp 0 .* waits at barrier 0", "warp 1 .* spinning"]
    for answers in ([], waits, waits):
        terminal.sendintr()
        enter(terminal, "", "Interrupted", *answers)
        terminal.send("continue\r")
        terminal.expect(r"continue.*\n")
        time.sleep(0.5)
    terminal.sendintr()
    enter(terminal, "", "Interrupted")
    terminal.send("quit\r")
    terminal.expect(pexpect.EOF)
    assert_ends(process)


def test_ctrl_c_in_the_host_and_a_killed_debugger():
    terminal = debug(PROGRAM, "sleeping")
    process = launched(terminal)
    terminal.sendintr()
    enter(terminal, "", "no kernel is running")
    terminal.kill(signal.SIGKILL)
    assert_ends(process)


def test_a_failed_assertion_stops_in_its_thread():
    terminal = debug(PROGRAM, "asserting")
    enter(terminal, "run\r", "Assertion `value != 17` failed", r"thread \(17,0,0\)")
    enter(terminal, "backtrace\r", "asserting .* at .*program.cu")
    terminal.close()


for name, function in list(globals().items()):
    if name.startswith("test_"):
        function()
        print("ok", name)
