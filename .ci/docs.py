"""Runs the examples of the README and the manual, each page in a scratch folder with a copy of examples/.

In a `console` block, each line that starts with `$ ` is a command. The lines below it must be among those that it prints, in
order; `…` stands for any text. It must succeed, unless one of those lines starts with `error`, and then it must fail.
Those that start with `(softwarp) ` are also typed at the debugger's prompt.
A `toml` block that starts with `version = 1` is a job, or a scene on a page of the gallery, and must run.

A block marked `slow`, as in "```console slow", takes long or needs other programs, and runs only with --slow.
One marked `pytorch` needs PyTorch, and runs only with --pytorch.
`cargo test` runs the `rust` blocks, and .ci/slow/install.sh the ways to install.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BLOCK = re.compile(r"^```(console|toml)( slow| pytorch)?\n(.*?)^```$", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
PROMPT = "(softwarp) "


@dataclass
class Example:
    line: int
    command: str
    shown: list[str]

    def problem(self, folder: Path) -> str | None:
        """Runs it, and says what is not as the page has it."""
        shell = ["bash", "-e", "-o", "pipefail", "-c", self.command]
        typed = "".join(f"{line.removeprefix(PROMPT)}\n" for line in self.shown if line.startswith(PROMPT))
        run = subprocess.run(
            shell, cwd=folder, input=typed, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False
        )
        if (run.returncode != 0) != any(line.startswith("error") for line in self.shown):
            return f"exits with {run.returncode}:\n{run.stdout}"
        printed = iter(run.stdout.splitlines())
        for line in self.shown:
            pattern = ".*".join(map(re.escape, line.split("…")))
            if not any(re.fullmatch(pattern, candidate) for candidate in printed):
                return f"does not print `{line}`:\n{run.stdout}"
        return None


def examples(page: Path, folder: Path, mark: str | None) -> Iterator[Example]:
    text = page.read_text()
    for block in BLOCK.finditer(text):
        line = text.count("\n", 0, block.end(1)) + 1
        if block[2] != mark:
            continue
        if block[1] == "console":
            yield from (Example(line, command, shown.splitlines()) for command, shown in COMMAND.findall(block[3]))
        elif block[3].startswith("version = 1\n"):
            (folder / "examples/page.toml").write_text(block[3])
            tool = "softwarp-gallery flow" if page.parent.name == "gallery" else "softwarp run"
            yield Example(line, f"{tool} examples/page.toml --out results", [])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("slow", "pytorch"):
        explanation = f"run the examples marked `{name}`, in place of the others"
        parser.add_argument(f"--{name}", dest="mark", action="store_const", const=f" {name}", help=explanation)
    mark = parser.parse_args().mark
    os.environ["PATH"] = f"{ROOT / 'target/release'}:{os.environ['PATH']}"
    count, failures = 0, 0
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            shutil.copytree(ROOT / "examples", folder / "examples")
            os.environ.update(HOME=name, XDG_CACHE_HOME=f"{name}/.cache", LC_ALL="C.UTF-8")
            for example in examples(page, folder, mark):
                count += 1
                if problem := example.problem(folder):
                    failures += 1
                    print(f"{page.relative_to(ROOT)}:{example.line}: `{example.command}` {problem}")
    print(f"{count - failures} of {count} examples are as the manual shows them")
    return int(failures > 0 or count == 0)


if __name__ == "__main__":
    sys.exit(main())
