"""`--autotune`: what Triton's and Inductor's autotuners do in place of timing.

Times on a CPU say nothing of a GPU, and taking them costs a hundred launches of each configuration.
"""

from __future__ import annotations

import enum
import os

import softwarp


class Mode(enum.Enum):
    """A value of `SOFTWARP_AUTOTUNE`."""

    FIRST = "first"
    """Take the first configuration that fits."""
    ALL = "all"
    """Also run each of the others once, and report those whose outputs disagree."""
    REAL = "real"
    """Leave the autotuners alone."""

    @classmethod
    def from_environment(cls) -> Mode:
        """The mode that is asked for."""
        text = os.environ.get("SOFTWARP_AUTOTUNE", "").strip()
        try:
            return cls(text.lower() or "first")
        except ValueError:
            softwarp.say(f"SOFTWARP_AUTOTUNE is `{text}`, but must be first, all or real")
            return cls.FIRST


def install(mode: Mode) -> None:
    """Changes each autotuner, once it is imported."""
    from softwarp.autotune import inductor, triton

    if mode is not Mode.REAL:
        triton.install(compare=mode is Mode.ALL)
        inductor.install(compare=mode is Mode.ALL)
