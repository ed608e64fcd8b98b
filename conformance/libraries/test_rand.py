"""cuRAND against the numbers that NVIDIA's library gave on an H100.

With RECORD=FILE, the answers are written there and not compared.
"""

import ctypes
import json
import os
import zlib
from pathlib import Path

import numpy as np
import pytest
from client import IS_SOFTWARP, Array, Library, cuda, replay

rand = Library("libcurand.so.10", "curand")
RECORDED = Path(os.environ.get("RECORD") or Path(__file__).with_name("curand.json"))
answers = json.loads(RECORDED.read_text()) if RECORDED.exists() else {}
# Each generator's type and ordering.
GENERATORS = {
    "xorwow": (101, 101), "xorwow-seeded": (101, 102), "mrg32k3a": (121, 101),
    "mrg32k3a-legacy": (121, 103), "philox": (161, 101),
}  # fmt: skip
SCRIPTS = [
    "Generate:300001 Uniform:7 UniformDouble:270003 Generate:5",
    "seed:81985529216486895 Normal:300002 Uniform:3 NormalDouble:9000 Generate:9",
    "seed:7 offset:123456789013 Uniform:5000 LogNormal:10 LogNormalDouble:10 Generate:4",
    "seed:1 Generate:4101 seed:2 Generate:6 offset:0 Generate:6",
]


def draw(made, name, count):
    """A checksum of the numbers, or a sample of those that depend on a device's `sin` and `log`."""
    is_double = name.endswith("Double")
    dtype = np.uint32 if name == "Generate" else np.float64 if is_double else np.float32
    real = ctypes.c_double if is_double else ctypes.c_float
    output, shape = Array(np.zeros(count, dtype)), (real(0.25), real(0.5)) * ("Normal" in name)
    getattr(rand, "Generate" + name.removeprefix("Generate"))(made, output, count, *shape)
    values = output.get()
    return values[:: count // 7 | 1].tolist() if shape else zlib.crc32(values.tobytes())


@pytest.mark.parametrize("script", SCRIPTS)
@pytest.mark.parametrize("kind", GENERATORS)
def test_the_sequences_are_nvidias(kind, script):
    made = rand.make("CreateGenerator", GENERATORS[kind][0])
    rand.SetGeneratorOrdering(made, GENERATORS[kind][1])
    options = {"seed": rand.SetPseudoRandomGeneratorSeed, "offset": rand.SetGeneratorOffset}
    found = []
    for name, number in (step.split(":") for step in script.split()):
        if name in options:
            options[name](made, int(number))
        else:
            found.append(draw(made, name, int(number)))
    key = f"{kind} {script}"
    if "RECORD" in os.environ:
        answers[key] = found
        lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in answers.items()]
        RECORDED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
        return
    for values, expected in zip(found, answers[key], strict=True):
        assert values == (expected if isinstance(values, int) else pytest.approx(expected, abs=1e-5))


@pytest.mark.parametrize("kind", [101, 121, 161])
def test_the_host_gives_the_same(kind):
    device, host = Array(np.zeros(5000, np.uint32)), np.zeros(5000, np.uint32)
    rand.Generate(rand.make("CreateGenerator", kind), device, 5000)
    rand.Generate(rand.make("CreateGeneratorHost", kind), host, 5000)
    assert (device.get() == host).all()


def test_each_launch_of_a_graph_draws_new_numbers():
    made, stream = rand.make("CreateGenerator", 101), cuda.make("StreamCreate")
    output, whole = Array(np.zeros(4096, np.uint32)), np.zeros(3 * 4096, np.uint32)
    rand.SetStream(made, stream)
    rand.Generate(made, output, 4096)
    replay(stream, lambda: rand.Generate(made, output, 4096), 2)
    rand.Generate(rand.make("CreateGeneratorHost", 101), whole, whole.size)
    assert (output.get() == whole[-4096:]).all()


def test_sobol_comes_from_nvidias_library():
    made, output = np.zeros(1, np.int64), Array(np.zeros(4, np.uint32))
    if rand.status("CreateGenerator", made, 201) and IS_SOFTWARP:
        pytest.skip("NVIDIA's libcurand is not installed")
    rand.Generate(int(made[0]), output, 4)
    assert list(output.get() >> 30) == [0, 2, 3, 1]
    assert rand.make("GetDirectionVectors32", 101)


def test_bad_arguments():
    made, output = rand.make("CreateGenerator", 101), Array(np.zeros(4, np.float32))
    assert rand.status("GenerateNormal", made, output, 3) == 105
    assert rand.status("GenerateLongLong", made, output, 2) == 103
    assert rand.status("SetGeneratorOrdering", made, 201) == 104
    assert rand.status("Generate", 0, output, 4) == 101
    if IS_SOFTWARP:
        assert rand.status("Generate", made, output, 5) == 104
