"""The autotuning of `torch.compile`.

Inductor times in two places. A generated kernel has several launchers, which are timed at its first
call. While compiling, it also chooses between whole implementations, such as templates for a matrix
product or a padded form of one.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

from softwarp import hooks
from softwarp.autotune.comparison import Comparison, Kernel
from softwarp.pytorch import private

_templates: ContextVar[Comparison] = ContextVar("templates")
"""The comparison of the implementations that are being tried."""


def install(*, compare: bool) -> None:
    """Takes the first configuration that fits, and with `compare` checks the others against it."""
    hooks.wrap(private.INDUCTOR_TIME_LAUNCHERS, _compare_launchers if compare else _rank_launchers)
    hooks.wrap(private.INDUCTOR_REFINE_LAUNCHER, _keep_launcher)
    for timer in private.INDUCTOR_TIMERS:
        hooks.wrap(timer, _call_once)
    if compare:
        hooks.wrap(private.INDUCTOR_TIME_CHOICES, _compare_choices)
        hooks.wrap(private.INDUCTOR_TIME_CHOICE, _add_choice)


def _rank_launchers(original: object, tuner: Any, /, *args: Any, **kwargs: Any) -> dict[Any, float]:
    """Gives times that keep the launchers in order. Those that do not fit are gone already."""
    launchers = private.GeneratedKernel(tuner).launchers()
    return {launcher: 1.0 + rank for rank, launcher in enumerate(launchers)}


def _compare_launchers(
    original: object, tuner: Any, /, *args: Any, **kwargs: Any
) -> dict[Any, float]:
    kernel = private.GeneratedKernel(tuner)
    comparison = Comparison(Kernel.of(kernel.function()), kernel.operands(args, kwargs))
    for launcher in kernel.launchers():
        with comparison.on_first_inputs():
            comparison.add(kernel.launch(launcher, args, kwargs))
    comparison.report()
    return _rank_launchers(original, tuner)


def _keep_launcher(
    original: object, tuner: object, launcher: object, /, *args: object, **kwargs: object
) -> object:
    """Stands in for the search among a launcher's neighbours, which only times could guide."""
    return launcher


def _call_once(
    original: object, timer: object, work: Callable[[], object], /, *args: object, **kwargs: object
) -> float:
    """Gives all work the same time, so that the first choice that runs at all wins."""
    work()
    return 1.0


def _compare_choices(
    original: Callable[..., object],
    selector: type,
    choices: Sequence[object],
    operands: object,
    /,
    *args: object,
    **kwargs: object,
) -> object:
    name = private.describe_choice(choices[-1]).partition(":")[0]
    comparison = Comparison(Kernel(name, "<torch.compile>", 1), private.choice_operands(operands))
    token = _templates.set(comparison)
    try:
        times = original(selector, choices, operands, *args, **kwargs)
    finally:
        _templates.reset(token)
    comparison.report()
    return times


def _add_choice(
    original: Callable[..., float], selector: type, choice: object, operands: object
) -> float:
    time = original(selector, choice, operands)
    if comparison := _templates.get(None):
        comparison.add(private.describe_choice(choice))
    return time
