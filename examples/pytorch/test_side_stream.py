"""A test that forgets to wait for a side stream. It passes on a GPU too, on most days."""

import torch


def test_shifted_on_the_side():
    x = torch.ones(1000, device="cuda")
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        y = x + 2
    # Missing: torch.cuda.current_stream().wait_stream(side)
    assert y.sum() == 3000
