"""What happens at the end of `import torch`, which calls the `torch.backends` entry points."""

import functools

import softwarp

_CUDA_MAJOR = "13"
"""The version of the runtime library that softwarp stands in for."""


@functools.cache
def on_torch_import() -> None:
    """Makes PyTorch and Triton run on softwarp, if the process is under `softwarp exec`."""
    if not softwarp.is_active():
        return
    import torch

    if torch.version.cuda is None:
        return
    if torch.version.cuda.partition(".")[0] != _CUDA_MAJOR:
        softwarp.say(
            f"this PyTorch was built for CUDA {torch.version.cuda}, so it will find no device. "
            f"Install one for CUDA {_CUDA_MAJOR}, as `pip install --upgrade torch` does."
        )
        return

    from softwarp import pytorch

    if not pytorch.install():
        return

    from softwarp import allocator, autotune, caches, checking, compilers

    mode = autotune.Mode.from_environment()
    caches.separate(mode)
    compilers.wrap_ptxas()
    compilers.prepare_extensions()
    autotune.install(mode)
    if checking.is_enabled():
        allocator.give_each_tensor_an_allocation()
        checking.name_python_lines()
