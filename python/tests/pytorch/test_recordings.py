"""Operators give what they gave on a GPU: values, types, layouts, refusals and random offsets."""

import functools
import json

import pytest
import torch
from h100 import conventions, record, streams

from softwarp.pytorch import private

TOLERANCES = {
    "torch.float64": 1e-6,
    "torch.float32": 2e-5,
    "torch.complex64": 2e-5,
    "torch.float16": 2e-3,
    "torch.complex32": 2e-3,
    "torch.bfloat16": 1e-2,
    "torch.float8_e4m3fn": 0,
}
"""About one rounding of the narrow types, and the error of the GPU's fast logarithms and sines."""


@functools.cache
def recording(module):
    return json.loads(record.path_of(module).read_text())


def tolerance_of(result):
    """That of the narrowest type in a result, in which the GPU may have done some of the work."""
    if isinstance(result, list):
        return max(map(tolerance_of, result))
    return TOLERANCES.get(result["dtype"], 0) if isinstance(result, dict) else 0


def assert_same(got, want, tolerance):
    if isinstance(want, list):
        for got_item, want_item in zip(got, want, strict=True):
            assert_same(got_item, want_item, tolerance)
    elif isinstance(want, dict) and want["dtype"] in TOLERANCES:
        values = pytest.approx(want["values"], rel=tolerance, abs=tolerance, nan_ok=True)
        assert got == {**want, "values": values}
    else:
        assert got == want


def check(module, name):
    want = recording(module)[name]
    got = record.run(module.CASES[name])
    assert ("error" in got) == ("error" in want), (got.get("error"), want.get("error"))
    if "error" not in want:
        assert_same(got["result"], want["result"], tolerance_of(want["result"]))
        assert got["offset"] == want["offset"]


@pytest.mark.parametrize("name", streams.CASES)
def test_random_stream(name, monkeypatch):
    # The few streams that changed after the recording are tested below.
    monkeypatch.setattr(private, "RELEASE", (2, 11))
    check(streams, name)


def test_newer_exponentials_mirror_the_older(monkeypatch):
    """From PyTorch 2.16, a uniform number u gives -log(1 - u) in place of -log(u)."""
    chances = []
    for release in [(2, 11), (2, 16)]:
        monkeypatch.setattr(private, "RELEASE", release)
        torch.manual_seed(0)
        chances.append(torch.empty(1000, device="cuda").exponential_(2).mul(-2).exp())
    torch.testing.assert_close(chances[1], 1 - chances[0])


def test_newer_dropout_uses_whole_blocks(monkeypatch):
    """From PyTorch 2.16, a thread's second pair of elements gets the rest of its first block."""
    monkeypatch.setattr(private, "RELEASE", (2, 16))
    threads = 132 * 2048

    def mask(size, dtype):
        torch.manual_seed(0)
        return torch.native_dropout(torch.ones(size, dtype=dtype, device="cuda"), 0.5, True)[1]

    by_fours = mask(threads * 4, torch.float32).view(threads, 2, 2)
    by_pairs = mask(threads * 4, torch.float64).view(2, threads, 2)
    assert torch.equal(by_pairs, by_fours.transpose(0, 1))
    mask(threads * 4, torch.float16)
    assert torch.cuda.default_generators[0].get_offset() == 8


@pytest.mark.parametrize("name", conventions.CASES)
def test_convention(name):
    check(conventions, name)
