"""The pytest plugin."""

from xml.etree import ElementTree

import pytest

FAULTS = {
    "test_fault": "it must be positive",
    "test_fault_that_nothing_waits_for": "it must be positive",
    "test_hang": "Timeout",
    "test_hang_that_nothing_waits_for": "Timeout",
}
FINDINGS = {
    "test_overrun[31]": "error[out-of-bounds]",
    "test_overrun[30]": "troubled_tests.py:11",
}


def assert_failures(done, expected, count):
    """Of `count` tests, just the expected ones have failed, each with its words in the report."""
    cases = list(ElementTree.parse(done.folder / "junit.xml").iter("testcase"))
    failed = [case for case in cases if any(part.tag in ("failure", "error") for part in case)]
    problems = {case.get("name"): "".join(case.itertext()) for case in failed}
    assert len(cases) == count
    assert problems.keys() == expected.keys()
    for name, words in expected.items():
        assert words in problems[name], name


def pytest_arguments(*more):
    # With an older PyTorch, a fault's cause is only in the test's captured output.
    report = ["--junitxml=junit.xml", "-o", "junit_logging=system-err"]
    return ["-m", "pytest", "troubled_tests.py", *report, *more]


def test_findings_and_faults_fail_their_own_tests_under_xdist(run):
    done = run("--check", *pytest_arguments("-n", "2"))
    assert_failures(done, FAULTS | FINDINGS, count=10)


def test_the_device_works_again_after_a_fault_or_softwarps_time_limit(run):
    done = run("--timeout 0.3", *pytest_arguments())
    timed_out = dict.fromkeys(["test_hang", "test_hang_that_nothing_waits_for"], "time limit")
    assert_failures(done, FAULTS | timed_out, count=10)


@pytest.mark.slow
def test_a_disagreement_of_configurations_fails_its_test(run, tmp_path):
    tests = tmp_path / "test_tuned.py"
    tests.write_text("def test_tuned():\n    import tuned\n\ndef test_after():\n    pass\n")
    done = run("--autotune all", "-m", "pytest", str(tests), "--junitxml=junit.xml")
    assert_failures(done, {"test_tuned": "error[autotune]"}, count=2)
