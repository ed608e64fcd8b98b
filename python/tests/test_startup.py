"""What `import torch` does, under `softwarp exec` and outside it."""

import importlib.metadata
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import softwarp
from softwarp import hooks


def test_pytorch_starts_in_silence_with_the_multiprocessors_that_are_asked_for(run):
    program = """if True:
        import torch
        torch.ones(3, device="cuda").sum().item()
        print(torch.cuda.get_device_properties(0).multi_processor_count)
    """
    done = run("--threads 1 --multiprocessors 132", "-c", program)
    assert (done.status, done.stdout, done.stderr) == (0, "132\n", "")


def test_the_entry_points_do_nothing_outside_exec():
    program = """if True:
        import os, sys
        from importlib.metadata import distribution
        before = dict(os.environ)
        points = {point.group: point.load() for point in distribution("softwarp").entry_points}
        points["torch.backends"]()
        points["pytest11"].pytest_configure(None)
        assert os.environ == before and "torch" not in sys.modules
    """
    environment = {"PYTHONPATH": os.environ["PYTHONPATH"]}
    subprocess.run([sys.executable, "-c", program], env=environment, check=True)


def test_the_wheel_has_the_entry_points_that_exec_gives():
    given = importlib.metadata.Distribution.at(softwarp.folder() / "python/softwarp.dist-info")
    project = (Path(__file__).parents[2] / "pyproject.toml").read_text()
    assert len(given.entry_points) == 2
    for point in given.entry_points:
        table = f'[project.entry-points."{point.group}"]\n{point.name} = "{point.value}"\n'
        assert table in project


def test_the_profiler_records_the_hosts_side():
    x = torch.ones(3, device="cuda")
    with torch.profiler.profile() as profile:
        x.sin()
    assert "aten::sin" in profile.key_averages().table()


def test_a_pytorch_whose_names_have_moved_gets_one_message(run):
    program = """if True:
        import os
        os.environ["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"
        import torch
        del torch._C._cuda_getCurrentRawStream
        from softwarp import startup
        startup.on_torch_import()
    """
    done = run("", "-c", program)
    (message,) = done.stderr.splitlines()
    assert done.status == 0 and "is not supported" in message


@pytest.fixture
def module(tmp_path, monkeypatch, request):
    """The name of a module that has not been imported yet."""
    name = request.node.name
    (tmp_path / f"{name}.py").write_text(
        "class Shape:\n    @classmethod\n    def sides(cls, more):\n        return 3 + more\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    return name


def test_a_hook_waits_for_the_import_and_outlasts_a_mere_search(module):
    target = hooks.Target(module, "Shape.sides")
    hooks.wrap(target, lambda original, cls, more: 10 * original(cls, more))
    assert importlib.util.find_spec(module) and module not in sys.modules
    assert importlib.import_module(module).Shape.sides(1) == 40


def test_hooks_on_moved_names_give_one_message(module, capsys):
    for path in ("Shape.corners", "Solid.faces"):
        hooks.wrap(hooks.Target(module, path), print)
    assert importlib.import_module(module).Shape.sides(0) == 3
    (message,) = capsys.readouterr().err.splitlines()
    assert f"has no {module}.Shape.corners" in message
