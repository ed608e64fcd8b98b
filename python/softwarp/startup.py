"""What happens at the end of `import torch`, which calls the `torch.backends` entry points."""

import functools

import softwarp
from softwarp import releases


@functools.cache
def on_torch_import() -> None:
    """Makes PyTorch and Triton run on softwarp, if the process is under `softwarp exec`."""
    if not softwarp.is_active():
        return
    import torch

    if torch.version.cuda is None:
        return
    if problem := releases.wrong_cuda(torch.version.cuda):
        softwarp.say(problem)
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
