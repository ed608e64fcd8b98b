"""Runs cases, and describes their results briefly enough to store."""

import json
import warnings
import zlib
from pathlib import Path

import torch

from h100 import conventions, streams

SAMPLES = 10
SEED = 0x1234_5678_9ABC


def describe(value):
    """A tensor's type, layout and some values. Every value counts in the checksum of integers."""
    if isinstance(value, (list, tuple)):
        return [describe(item) for item in value]
    if not isinstance(value, torch.Tensor):
        return value
    flat = value.detach().cpu().flatten()
    axes = zip(value.shape, value.stride(), strict=True)
    description = {
        "dtype": str(value.dtype),
        "shape": list(value.shape),
        "strides": [stride for size, stride in axes if size > 1 and value.numel()],
    }
    if flat.is_complex():
        flat = torch.view_as_real(flat.to(torch.complex128)).flatten()
    sample = flat[:: len(flat) // SAMPLES + 1]
    if flat.is_floating_point():
        description["values"] = [float(f"{each:.7g}") for each in sample.double().tolist()]
    else:
        description["values"] = sample.tolist()
        description["checksum"] = zlib.crc32(flat.contiguous().numpy().tobytes())
    return description


def run(case):
    """What a case gives or that it is refused, and how far it moves the generator."""
    torch.manual_seed(SEED)
    # Start past the first block, so that the offset counts.
    torch.rand(1, device="cuda")
    try:
        with warnings.catch_warnings(), torch.device("cuda"):
            warnings.simplefilter("ignore")
            result = describe(case())
    except (RuntimeError, ValueError, IndexError) as error:
        return {"error": str(error).splitlines()[0][:120]}
    return {"result": result, "offset": torch.cuda.default_generators[0].get_offset()}


def path_of(module):
    return Path(module.__file__).with_suffix(".json")


def main():
    for module in (streams, conventions):
        lines = [
            f"{json.dumps(name)}: {json.dumps(run(case))}" for name, case in module.CASES.items()
        ]
        path_of(module).write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
