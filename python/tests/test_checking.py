"""`--check` and `--profile` on tensors."""

import pytest


@pytest.mark.parametrize("flags", ["", pytest.param("--check", marks=pytest.mark.slow)])
def test_each_bug_is_found_at_its_python_line_and_nothing_else(run, flags):
    done = run(f"{flags} --report report.json", "tensor_bugs.py")
    assert done.status == 1 and "Traceback" not in done.stderr
    findings = done.findings()
    assert [kind for kind, _ in findings] == ["out-of-bounds", "uninitialised", "use-after-free"]
    assert all(line.endswith(f"# {kind}") for kind, line in findings)
    assert done.report()["findings"][0]["memory"]["size"] == 127 * 4


def test_a_missing_wait_between_streams_is_found_and_no_correct_use_is(run):
    done = run("--check --report report.json", "stream_bugs.py")
    assert done.status == 1 and "Traceback" not in done.stderr
    source = (done.folder / "stream_bugs.py").read_text().splitlines()
    planted = {number for number, line in enumerate(source, 1) if line.endswith("# race")}
    found = set()
    for finding in done.report()["findings"]:
        lines = {at["line"] for at in finding["locations"] if at["file"].endswith("stream_bugs.py")}
        assert finding["kind"] == "race" and lines & planted, finding
        found |= lines & planted
    assert found == planted


def test_a_profile_counts_by_python_line(run):
    done = run("--profile --lcov lines.info", "tensor_bugs.py")
    assert done.status == 0
    assert "tensor_bugs.py:11" in done.stderr
    assert "tensor_bugs.py" in (done.folder / "lines.info").read_text()
