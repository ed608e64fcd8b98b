"""Which device an operator runs on, and which mixtures of devices a GPU refuses."""

from __future__ import annotations

import torch
from torch import Tensor

from softwarp.pytorch import private
from softwarp.pytorch.signature import Args, Kwargs, Signature, TensorParameter
from softwarp.pytorch.tensors import tensors_in

COPIES = frozenset({"copy_", "_foreach_copy_"})
"""The operators that go from one device to another."""

_HOST_ARGUMENTS = {
    "index": {"indices"},
    "_index_put_impl_": {"indices"},
    "bernoulli_": {"p"},
    "_use_cudnn_ctc_loss": {"targets", "input_lengths", "target_lengths"},
    "_use_miopen_ctc_loss": {"targets", "input_lengths", "target_lengths"},
    "_ctc_loss": {"targets", "input_lengths", "target_lengths"},
    "_ctc_loss_backward": {"targets", "input_lengths", "target_lengths"},
    "_foreach_addcdiv": {"scalars"},
    "_foreach_addcdiv_": {"scalars"},
    "_foreach_addcmul": {"scalars"},
    "_foreach_addcmul_": {"scalars"},
    "_fused_adagrad_": {"lr"},
    "_fused_adam_": {"lr"},
    "_fused_adamw_": {"lr"},
    "_fused_sgd_": {"lr"},
    "_nested_from_padded": {"cpu_nested_shape_example"},
    "_nested_from_padded_and_nested_example": {"nt_example"},
}
"""The arguments that may be CPU tensors of any shape, by operator."""

_POINTWISE_TOO = frozenset(
    """
    __irshift copysign eq ge gt le lt ne floor_divide heaviside rsub where fill masked_fill
    index_fill _index_put_impl binomial mse_loss smooth_l1_loss
    """.split()
)
"""Beside the pointwise operators, these take a CPU tensor without axes as a number."""


def device_of_call(signature: Signature, args: Args, kwargs: Kwargs) -> int:
    """The index of the device that runs a call. Raises PyTorch's error if they are mixed."""
    device = -1
    is_mixed = False
    for parameter in signature.tensors:
        for tensor in tensors_in(parameter.value(args, kwargs)):
            index = tensor.get_device()
            if index < 0:
                is_mixed = is_mixed or not _may_be_on_host(signature, parameter, tensor)
            elif device < 0:
                device = index
            elif index != device:
                is_mixed = True
    if is_mixed and signature.packet not in COPIES:
        raise _mixed_devices(signature, args, kwargs)
    if device >= 0:
        return device
    requested = kwargs.get("device")
    if requested is None or requested.index is None:
        return private.current_device()
    return int(requested.index)


def _may_be_on_host(signature: Signature, parameter: TensorParameter, tensor: Tensor) -> bool:
    if parameter.name in _HOST_ARGUMENTS.get(signature.packet, ()):
        return True
    is_number = not tensor.is_nested and tensor.dim() == 0 and not parameter.is_written
    packet = signature.packet
    if not is_number or packet.startswith("clamp"):
        return False
    is_pointwise = torch.Tag.pointwise in signature.tags or packet.rstrip("_") in _POINTWISE_TOO
    return is_pointwise or packet.startswith(("_foreach_", "_fused_")) or "attention" in packet


def _mixed_devices(signature: Signature, args: Args, kwargs: Kwargs) -> RuntimeError:
    if signature.packet in ("index", "_index_put_impl_"):
        indexed = args[0].device
        if any(index.is_cuda and index.device != indexed for index in tensors_in(args[1])):
            return RuntimeError(
                "indices should be either on cpu or on the same device as the indexed tensor "
                f"({indexed})"
            )
    tensors = tensors_in([*args, *kwargs.values()])
    names = sorted({str(tensor.device) for tensor in tensors}, reverse=True)
    return RuntimeError(
        "Expected all tensors to be on the same device, but found at least two devices, "
        f"{names[0]} and {names[-1]}! (in {signature.name})"
    )
