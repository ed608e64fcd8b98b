"""PyTorch's operators for `device="cuda"` tensors.

PyTorch's wheels hold their CUDA kernels as machine code only, which softwarp cannot run. But device
memory is host memory here, so each operator can run as PyTorch's CPU kernel on the same bytes. The
replacements sit at the bottom of the dispatcher, where autograd, autocast, `torch.compile` and C++
extensions all reach them.

| module | job |
|---|---|
| `registry` | which operators are replaced |
| `dispatch`, `call`, `signature` | one call of an operator |
| `devices`, `stream`, `tensors` | where it runs, when, and on which memory |
| `ordering` | what `--check` is told of it |
| `kernels` | the operators that a CPU lacks, or computes by other conventions |
| `random` | the numbers that an H100 draws from a seed |
| `graphs` | CUDA graphs |
| `cudnn`, `distributed`, `jiterator` | what would call cuDNN, NCCL and NVRTC |
| `private` | every name that PyTorch does not promise to keep |
"""

import softwarp
from softwarp import releases


def install() -> bool:
    """Replaces the operators, at the end of `import torch`. Says whether this PyTorch allows it."""
    import torch

    try:
        # Importing looks up every private name, so a moved one is found before anything changes.
        from softwarp.pytorch import private
    except (AttributeError, ImportError, TypeError) as error:
        # An exception here would break `import torch`, even for programs that use only the CPU.
        softwarp.say(
            f"PyTorch {torch.__version__} is not supported, so its operators will fail on CUDA "
            f"tensors ({error}). Install {releases.SUPPORTED_TORCH}, or a newer softwarp."
        )
        return False

    from softwarp.pytorch import cudnn, distributed, graphs, jiterator, registry, stream

    private.disable_generated_kernels()
    private.replace_sleep(stream.sleep)
    registry.install()
    cudnn.install()
    distributed.install()
    graphs.install()
    jiterator.install()
    return True
