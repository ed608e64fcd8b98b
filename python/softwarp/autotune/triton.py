"""`triton.autotune`. This is the one module that uses Triton's private names.

The autotuner prunes its configurations, asks `_bench` for the time of each, and takes the least.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

from softwarp import hooks
from softwarp.autotune.comparison import Comparison, Kernel

_MODULE = "triton.runtime.autotuner"
_ROUND = "_softwarp_round"
"""The attribute in which an autotuner keeps its `_Round`."""

Times = list[float]
"""The median and two quantiles."""
_CHOSEN = [1.0] * 3
_NOT_CHOSEN = [math.inf] * 3
"""Also what Triton answers for a configuration that does not fit."""


@dataclass
class _Round:
    """The tuning of one kernel for one key."""

    remaining: int
    has_chosen: bool = False
    comparison: Comparison | None = None


def install(*, compare: bool) -> None:
    """Takes the first configuration that fits, and with `compare` checks the others against it."""
    hooks.wrap(hooks.Target(_MODULE, "Autotuner.prune_configs"), _start_round)
    hooks.wrap(hooks.Target(_MODULE, "Autotuner._bench"), _compare if compare else _choose)
    hooks.wrap(hooks.Target(_MODULE, "Autotuner.check_disk_cache"), _skip_disk_cache)


def _start_round(original: Callable[..., Any], tuner: Any, *args: Any, **kwargs: Any) -> list[Any]:
    configurations = list(original(tuner, *args, **kwargs))
    setattr(tuner, _ROUND, _Round(remaining=len(configurations)))
    return configurations


def _take_turn(tuner: Any) -> _Round:
    """The round that the next configuration belongs to. The autotuner forgets it with its last."""
    # A subclass may prune in its own way, or not at all.
    state: _Round = vars(tuner).pop(_ROUND, None) or _Round(remaining=len(tuner.configs))
    state.remaining -= 1
    if state.remaining > 0:
        setattr(tuner, _ROUND, state)
    return state


def _skip_disk_cache(
    original: object, tuner: object, key: object, configurations: object, tune: Callable[[], None]
) -> bool:
    """These times are not worth keeping, and kept ones would skip the comparison."""
    tune()
    return False


def _choose(original: Callable[..., Times], tuner: Any, /, *args: Any, **kwargs: Any) -> Times:
    """Stands in for `_bench`, and tries no configuration after one that fits."""
    state = _take_turn(tuner)
    if state.has_chosen:
        return _NOT_CHOSEN
    state.has_chosen = _fits(original, tuner, args, kwargs)
    return _CHOSEN if state.has_chosen else _NOT_CHOSEN


def _compare(original: Callable[..., Times], tuner: Any, /, *args: Any, **kwargs: Any) -> Times:
    """Stands in for `_bench`. It leaves the choice and the tensors as `_choose` does."""
    state = _take_turn(tuner)
    comparison = state.comparison or Comparison(Kernel.of(tuner.base_fn), tuner.nargs | kwargs)
    state.comparison = comparison
    post_hook = tuner.post_hook

    # The autotuner's own hook undoes the writes to the tensors of `restore_value`.
    def take_outputs(arguments: object, exception: Exception | None) -> None:
        if exception is None:
            comparison.add(str(kwargs["config"]))
        post_hook(arguments, exception=exception)

    inputs = comparison.on_first_inputs() if state.has_chosen else nullcontext()
    with inputs, _replaced(tuner, "post_hook", take_outputs):
        is_chosen = _fits(original, tuner, args, kwargs) and not state.has_chosen
    state.has_chosen |= is_chosen
    if state.remaining == 0:
        comparison.report()
    return _CHOSEN if is_chosen else _NOT_CHOSEN


def _fits(
    bench: Callable[..., Times], tuner: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> bool:
    """Launches a configuration once, with all of the autotuner's hooks.

    Compiling it would tell as much. But a GPU launches it too, so a kernel that updates its input
    and lacks `restore_value` must go wrong here as it does there.
    """

    def launch_once(launch: Callable[[], None], **options: object) -> Times:
        launch()
        return _CHOSEN

    with _replaced(tuner, "do_bench", launch_once):
        return bench(tuner, *args, **kwargs) == _CHOSEN


@contextmanager
def _replaced(tuner: object, name: str, value: object) -> Iterator[None]:
    """Gives an attribute another value for a while. It need not have been computed yet."""
    attributes = vars(tuner)
    old = {name: attributes[name]} if name in attributes else {}
    attributes[name] = value
    try:
        yield
    finally:
        del attributes[name]
        attributes.update(old)
