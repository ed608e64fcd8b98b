"""`--autotune`."""

import os

import pytest
import torch
import triton
import triton.language as tl


@triton.jit
def fill(y, SIZE: tl.constexpr):
    tl.static_assert(SIZE <= 64)
    tl.store(y + tl.arange(0, SIZE), SIZE)


def test_the_first_configuration_that_fits_is_taken_and_no_later_one_is_tried():
    tried = []
    configurations = [
        triton.Config({"SIZE": size}, pre_hook=lambda arguments: tried.append(arguments["SIZE"]))
        for size in (128, 32, 64)
    ]
    y = torch.zeros(128, device="cuda", dtype=torch.int32)
    triton.autotune(configurations, key=[])(fill)[(1,)](y)
    assert y.tolist() == [32] * 32 + [0] * 96
    assert tried == [128, 32, 32]


def test_real_leaves_the_autotuner_alone(run):
    program = "import torch, triton; print(hasattr(triton.runtime.Autotuner._bench, '__wrapped__'))"
    assert run("--autotune real", "-c", program).stdout == "False\n"
    assert hasattr(triton.runtime.Autotuner._bench, "__wrapped__")


def test_all_reports_the_configuration_that_disagrees(run):
    done = run("--autotune all", "tuned.py")
    assert (done.status, done.stdout) == (1, "chose 64\n")
    (finding,) = [line for line in done.stderr.splitlines() if line.startswith("error[autotune]")]
    assert "with (SIZE: 256" in finding and "SIZE: 32" not in finding
    assert "`y` differs in 64 of 320 elements, and at [256]" in finding
    assert "in kernel `forgets_the_tail`" in done.stderr


@pytest.mark.slow
def test_a_disagreement_can_be_suppressed(run, tmp_path):
    rules = tmp_path / "known.txt"
    rules.write_text("autotune forgets_the_tail\n")
    assert run(f"--autotune all --suppress {rules}", "tuned.py").status == 0


@pytest.mark.slow
@pytest.mark.parametrize("multiprocessors", [2, 132])
def test_all_reaches_into_torch_compile(run, multiprocessors):
    """From 68 multiprocessors on, Inductor also tries its templates for the product."""
    done = run(f"--autotune all --multiprocessors {multiprocessors}", "compiled.py")
    assert (done.status, done.stdout) == (1, "right\n")
    assert done.stderr.count("error[autotune]") == 1
    assert "in kernel `forgets_the_tail`" in done.stderr


def test_torch_compile_times_nothing(monkeypatch, tmp_path):
    monkeypatch.setitem(os.environ, "TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(torch.cuda.Event, "elapsed_time", lambda *_: pytest.fail("it was timed"))

    def model(x):
        return (x @ x).softmax(0) + x.t()

    x = torch.randn(33, 33, device="cuda")
    compiled = torch.compile(model, mode="max-autotune-no-cudagraphs")
    torch.testing.assert_close(compiled(x), model(x), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("dtype", "change", "is_reported"),
    [
        (torch.float32, 1e-5, False),
        (torch.float32, 1e-1, True),
        (torch.bfloat16, 1e-2, False),
        (torch.float16, float("nan"), True),
        (torch.int32, 1, True),
    ],
)
def test_rounding_is_no_disagreement(monkeypatch, dtype, change, is_reported):
    from softwarp.autotune.comparison import Comparison, Kernel

    reports = []
    monkeypatch.setattr("softwarp.driver.report_autotune", lambda *finding: reports.append(finding))
    # The last element is never written, and must not widen the tolerance.
    y = torch.tensor([0, 0, 0, 60000], dtype=dtype, device="cuda")
    comparison = Comparison(Kernel("kernel", __file__, 1), {"y": y})
    for name, middle in (("first", 0), ("second", change)):
        with comparison.on_first_inputs():
            y[:3] = torch.tensor([1, middle, 1], dtype=dtype)
            comparison.add(name)
    comparison.report()
    assert len(reports) == is_reported
    assert y[:3].tolist() == [0, 0, 0]
