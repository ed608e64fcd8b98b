"""Several devices, and several ranks. The programs make their own assertions."""

from pathlib import Path

PROGRAMS = Path(__file__).parent / "programs"


def test_two_devices(run):
    assert run("--devices 2", PROGRAMS / "devices.py").stdout == "done\n"


def test_two_ranks(run):
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    job = run("--devices 2", *torchrun, "--local-addr=127.0.0.1", PROGRAMS / "ranks.py")
    assert job.status == 0
    assert job.stdout.count("is done") == 2
