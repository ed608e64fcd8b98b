"""Changing a function of another package without importing that package, which may take seconds."""

from __future__ import annotations

import functools
import importlib.abc
import importlib.machinery
import importlib.util
import inspect
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import softwarp
from softwarp import releases

Action = Callable[[ModuleType], None]


class Target(NamedTuple):
    """A function or method, as in `Target("json", "JSONEncoder.encode")`."""

    module: str
    path: str


def wrap(target: Target, wrapper: Callable[..., Any]) -> None:
    """Sends each call of the target to `wrapper`, with the original as an extra first argument."""
    after_import(target.module, lambda module: _wrap_now(module, target, wrapper))


def _wrap_now(module: ModuleType, target: Target, wrapper: Callable[..., Any]) -> None:
    *owners, name = target.path.split(".")
    try:
        owner = functools.reduce(getattr, owners, module)
        found = inspect.getattr_static(owner, name)
    except AttributeError:
        _say_moved(target.module.partition(".")[0], f"{target.module}.{target.path}")
        return
    is_class_method = isinstance(found, classmethod)
    original = found.__func__ if is_class_method else found

    @functools.wraps(original)
    def replacement(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    setattr(owner, name, classmethod(replacement) if is_class_method else replacement)


_unsupported: set[str] = set()
"""The packages that the user has been told of."""


def _say_moved(package: str, name: str) -> None:
    if package not in _unsupported:
        _unsupported.add(package)
        version = getattr(sys.modules[package], "__version__", "of this version")
        softwarp.say(
            f"{package} {version} is not fully supported, since it has no {name}. "
            f"Install {releases.SUPPORTED_TORCH} with the Triton that it asks for, "
            "or a newer softwarp."
        )


def after_import(name: str, action: Action) -> None:
    """Calls `action` on a module as soon as that has been imported, which may be now."""
    if name in sys.modules:
        action(sys.modules[name])
        return
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
    _finder.actions.setdefault(name, []).append(action)


class _Finder(importlib.abc.MetaPathFinder):
    """Has the other finders find a module that is waited for, and gives it a `_Loader`."""

    def __init__(self) -> None:
        self.actions: dict[str, list[Action]] = {}

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name not in self.actions:
            return None
        # Other packages' finders ask all finders in turn too. The actions are put aside meanwhile,
        # lest that come back here, and stay afterwards, since a module may be found but not loaded.
        actions = self.actions.pop(name)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.actions[name] = actions
        if spec is not None and spec.loader is not None:
            spec.loader = _Loader(spec.loader, actions)
        return spec


class _Loader(importlib.abc.Loader):
    """Runs a module with its own loader, and then the actions."""

    def __init__(self, loader: importlib.abc.Loader, actions: list[Action]) -> None:
        self._loader = loader
        self._actions = actions

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> ModuleType | None:
        return self._loader.create_module(spec)

    def exec_module(self, module: ModuleType) -> None:
        # Tracebacks and `inspect` ask the module's loader for its source.
        assert module.__spec__ is not None
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        for action in self._actions:
            action(module)


_finder = _Finder()


def installed_file(package: str, path: str) -> str | None:
    """The whole path of a file in a package, which is not imported for this."""
    spec = importlib.util.find_spec(package)
    for folder in (spec and spec.submodule_search_locations) or ():
        if Path(folder, path).exists():
            return str(Path(folder, path))
    return None
