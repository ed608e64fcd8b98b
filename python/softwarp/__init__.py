"""What lets PyTorch, Triton and pytest run on softwarp.

`softwarp exec` and `softwarp env` put this package on the path, and PyTorch and pytest find it by
its entry points. It does nothing in any other environment. No program needs to import it, and its
modules are internal: they change with any release.

| module | job |
|---|---|
| `startup` | what happens at the end of `import torch` |
| `pytorch` | PyTorch's operators on CUDA tensors |
| `compilers`, `caches` | getting PTX from Triton and nvcc; keeping their caches from a GPU's |
| `autotune` | `--autotune` |
| `checking`, `allocator` | `--check` on tensors |
| `pytest_plugin` | findings as failures, and a working device for each test |
| `releases`, `doctor` | which PyTorch works, and `softwarp doctor`'s look at the environment |
| `driver`, `hooks` | calling softwarp's library; changing another package as it is imported |

PYTEST_DONT_REWRITE, since PyTorch may have imported this before pytest starts.
"""

import os
import sys
from pathlib import Path


def is_active() -> bool:
    """Whether the process runs under `softwarp exec`, or in the environment of `softwarp env`."""
    return bool(os.environ.get("SOFTWARP_LIBRARIES"))


def folder() -> Path:
    """The folder in which `softwarp exec` has put its libraries and tools."""
    return Path(os.environ["SOFTWARP_LIBRARIES"])


def say(message: str) -> None:
    """Tells the user something on standard error, as the libraries do."""
    print(f"softwarp: {message}", file=sys.stderr)
