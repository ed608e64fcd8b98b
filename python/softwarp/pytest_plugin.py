"""The pytest plugin: a finding fails the test that caused it, and a fault spoils no later test.

Each process looks after its own device, so xdist's workers need nothing more.
"""

from __future__ import annotations

import threading
from collections.abc import Generator
from typing import Any

import pytest

import softwarp
from softwarp import driver

_TIMEOUT_MARGIN = 0.1
"""The seconds by which pytest-timeout's signal comes first, so that the test fails as timed out."""


def pytest_configure(config: pytest.Config) -> None:
    """Starts the plugin, if pytest runs under `softwarp exec`."""
    if softwarp.is_active():
        config.pluginmanager.register(_DeviceWatcher(), "softwarp-device")


class _DeviceWatcher:
    """Looks at the device after each test's setup, call and teardown."""

    def __init__(self) -> None:
        self._timer: threading.Timer | None = None
        self._last_timed_phase = "teardown"

    def pytest_collection_finish(self) -> None:
        """What ran on import is no test's fault. `softwarp exec` still reports its findings."""
        driver.recover()
        driver.take_findings()

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
        """Fails a phase that has left a finding or a fault, before `xfail` is applied."""
        try:
            problems = self._inspect_device(call.when)
        except pytest.fail.Exception as timeout:
            # pytest-timeout's signal came while the test's kernels were still running.
            problems = f"{timeout}\n{self._inspect_device(call.when)}".strip()
        has_failed = call.excinfo is not None and not call.excinfo.errisinstance(
            pytest.skip.Exception
        )
        if problems and not has_failed:
            with pytest.raises(pytest.fail.Exception) as failure:
                pytest.fail(problems, pytrace=False)
            call.excinfo = failure
        report = (yield).get_result()
        # The test's own failure comes first, and these are likely to be its cause.
        if problems and problems not in report.longreprtext:
            if hasattr(report.longrepr, "addsection"):
                report.longrepr.addsection("softwarp", problems)
            else:
                report.sections.append(("softwarp", problems))

    def _inspect_device(self, phase: str) -> str:
        """Waits for the device and mends it. Gives the findings, and faults that went unnoticed."""
        faults = driver.recover()
        if self._timer is not None and phase in (self._last_timed_phase, "teardown"):
            self._stop_timer()
            # The timer may have fired just now.
            driver.recover()
        if faults:
            faults = f"a kernel failed, and the test did not wait for it: {faults}"
        return (driver.take_findings() + faults).strip()

    def _stop_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer.join()
            self._timer = None

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_set_timer(self, settings: Any) -> None:
        """Stops the kernels when a test's time is up: Python handles no signal while it waits."""
        self._stop_timer()
        self._last_timed_phase = "call" if settings.func_only else "teardown"
        self._timer = threading.Timer(settings.timeout + _TIMEOUT_MARGIN, _interrupt)
        self._timer.daemon = True
        self._timer.start()


def _interrupt() -> None:
    import pytest_timeout

    if not pytest_timeout.is_debugging():
        driver.interrupt()
