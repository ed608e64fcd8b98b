"""These tests run under `softwarp exec`, with the command on PATH. See .ci/steps/python.sh."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import softwarp

PROGRAMS = Path(__file__).parent / "programs"
collect_ignore = [PROGRAMS.name]


def pytest_configure():
    if not softwarp.is_active() or shutil.which("softwarp") is None:
        raise pytest.UsageError("run `softwarp exec -- pytest`, with `softwarp` on PATH")


class Run:
    """Python under a `softwarp exec` of its own, in a folder with a copy of programs/."""

    def __init__(self, folder, flags, arguments):
        shutil.copytree(PROGRAMS, folder, dirs_exist_ok=True)
        self.folder = folder
        command = ["softwarp", "exec", *flags, "--", sys.executable, *arguments]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600)
        self.status = done.returncode
        self.stdout = done.stdout
        self.stderr = done.stderr
        print(self.stdout, self.stderr)

    def report(self):
        return json.loads((self.folder / "report.json").read_text())

    def findings(self):
        """The kind of each finding, and the text of its line."""
        found = []
        for finding in self.report()["findings"]:
            place = finding["locations"][0]
            # A kernel from Triton's cache names the folder of the run that compiled it.
            lines = (self.folder / Path(place["file"]).name).read_text().splitlines()
            found.append((finding["kind"], lines[place["line"] - 1].strip()))
        return found


@pytest.fixture(scope="session")
def run(tmp_path_factory):
    """Runs `softwarp exec FLAGS -- python ARGUMENTS`."""
    return lambda flags, *arguments: Run(tmp_path_factory.mktemp("run"), flags.split(), arguments)
