"""NVML and nvidia-smi against what the runtime says."""

import subprocess

import numpy as np
from client import Library, cuda

nvml = Library("libnvidia-ml.so.1", "nvml")


def smi(*arguments):
    return subprocess.run(["nvidia-smi", *arguments], capture_output=True, text=True, check=False)


def test_all_three_describe_the_same_device():
    handle, text = np.zeros(1, np.int64), np.zeros((), "S96")
    assert nvml.status("DeviceGetHandleByIndex_v2", 0, handle) == 1
    nvml.Init_v2()
    assert nvml.make("DeviceGetCount_v2") == cuda.make("GetDeviceCount")
    assert nvml.status("DeviceGetHandleByIndex_v2", 99, handle) == 2
    nvml.DeviceGetHandleByIndex_v2(0, handle)
    device, properties = int(handle[0]), np.zeros(4096, np.uint8)
    cuda.GetDeviceProperties(properties, 0)
    nvml.DeviceGetName(device, text, 96)
    name = text.item().split(b"\0")[0].decode()
    assert properties.tobytes().startswith(name.encode() + b"\0")
    assert nvml.status("DeviceGetUUID", device, text, 8) == 7
    nvml.DeviceGetUUID(device, text, 96)
    uuid = text.item().split(b"\0")[0].decode()
    assert uuid[4:].replace("-", "") == properties[256:272].tobytes().hex()
    nvml.Shutdown()

    major, minor = (cuda.make("DeviceGetAttribute", which, 0) for which in (75, 76))
    assert smi("-L").stdout.startswith(f"GPU 0: {name} (UUID: {uuid})\n")
    query = smi("-i", "0", "--query-gpu=name,compute_cap", "--format=csv,noheader")
    assert query.stdout == f"{name}, {major}.{minor}\n"
    table = smi("--query-gpu=index,memory.total", "--format=csv").stdout.splitlines()
    assert table[0] == "index, memory.total [MiB]" and table[1].endswith(" MiB")
    assert smi("--query-gpu=colour", "--format=csv").returncode == 2
    assert smi("-i", "99", "--query-gpu=name", "--format=csv").returncode == 6
