"""Which releases of PyTorch work with softwarp. It imports no PyTorch, so the doctor can ask."""

CUDA_MAJOR = "13"
"""The version of the runtime library that softwarp stands in for."""

OLDEST_TORCH = (2, 11)
NEWEST_TORCH = (2, 16)

SUPPORTED_TORCH = "a PyTorch from {}.{} to {}.{}".format(*OLDEST_TORCH, *NEWEST_TORCH)
"""The same, for messages."""


def wrong_cuda(cuda: str | None) -> str | None:
    """What is wrong with a PyTorch that has this `torch.version.cuda`, and the cure."""
    if cuda is not None and cuda.partition(".")[0] == CUDA_MAJOR:
        return None
    built = "without CUDA" if cuda is None else f"for CUDA {cuda}"
    return (
        f"this PyTorch was built {built}, so it will find no device. "
        f"Install one for CUDA {CUDA_MAJOR}, as `pip install --upgrade torch` does."
    )
