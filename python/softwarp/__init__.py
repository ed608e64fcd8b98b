"""What lets PyTorch, Triton and pytest run on softwarp.

`softwarp exec` and `softwarp env` put this package on the path, and PyTorch and pytest find it by
its entry points. It does nothing in any other environment. No program needs to import it, and its
modules are internal: they change with any release.
"""

import os


def is_active() -> bool:
    """Whether the process runs under `softwarp exec`, or in the environment of `softwarp env`."""
    return bool(os.environ.get("SOFTWARP_LIBRARIES"))
