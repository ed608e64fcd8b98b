"""A user's tests, for the plugin to judge. Each `test_after` needs a working device."""

import pytest
import torch
import triton
import triton.language as tl


@triton.jit
def fill(y, SIZE: tl.constexpr):
    tl.store(y + tl.arange(0, SIZE), 1.0)


@triton.jit(debug=True)
def insist(x):
    tl.device_assert(tl.load(x) > 0, "it must be positive")


@triton.jit
def spin(flag):
    while tl.load(flag, volatile=True) == 0:
        pass


@pytest.fixture(scope="module")
def zero():
    """Outlives the faults. The kernels are compiled here, outside any time limit."""
    zero = torch.zeros(1, device="cuda")
    spin[(1,)](zero + 1)
    return zero


def works(zero):
    y = torch.empty(32, device="cuda")
    fill[(1,)](y, 32)
    assert (y + zero).sum().item() == 32


@pytest.mark.parametrize("size", [31, 30])
def test_overrun(size):
    fill[(1,)](torch.empty(size, device="cuda"), 32)


def test_after_overrun(zero):
    works(zero)


def test_fault(zero):
    insist[(1,)](zero)
    torch.cuda.synchronize()


def test_after_fault(zero):
    works(zero)


def test_fault_that_nothing_waits_for(zero):
    insist[(1,)](zero)


def test_expected_fault(zero):
    with pytest.raises(RuntimeError, match="assert"):
        insist[(1,)](zero)
        torch.cuda.synchronize()


@pytest.mark.timeout(1, func_only=True)
def test_hang(zero):
    spin[(1,)](zero)
    torch.cuda.synchronize()


@pytest.mark.timeout(1)
def test_hang_that_nothing_waits_for(zero):
    spin[(1,)](zero)


def test_after_hang(zero):
    works(zero)
