"""Which of PyTorch's kernels are replaced."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

import torch

from softwarp.pytorch import kernels, private
from softwarp.pytorch.call import Compute
from softwarp.pytorch.dispatch import Operator
from softwarp.pytorch.signature import Signature, packet_of

_LAUNCH_NOTHING = frozenset(
    """
    empty empty_strided empty_like empty_permuted new_empty new_empty_strided _efficientzerotensor
    resize_ resize_as_ _resize_output_ set_ is_set_to as_strided as_strided_ view _reshape_alias
    unfold view_as_real view_as_complex _nested_view_from_buffer record_stream is_pinned
    _pin_memory _local_scalar_dense _fused_sdp_choice
    """.split()
)
"""These allocate, describe or copy memory through the CUDA runtime, and work as they are."""

_SKIP_THE_DISPATCHER = frozenset(
    "copy_ convolution _convolution kaiser_window ldexp ldexp_".split()
)
"""These have one kernel for all devices, which calls CUDA code directly."""

_OTHER_NAMESPACES = ("fsdp", "quantization", "quantized", "symm_mem")
"""PyTorch's own, beside `aten`. What has no CPU kernel in them is refused by name."""

_SPARSE_AND_NESTED_KEYS = ("SparseCUDA", "SparseCsrCUDA", "NestedTensorCUDA")

_STRUCTURAL = frozenset(
    """
    _sparse_coo_tensor_with_dims _sparse_coo_tensor_with_dims_and_tensors _coalesced_
    sparse_resize_ sparse_resize_and_clear_ resize_as_sparse_ copy_sparse_to_sparse_ copy_ clone
    zero_ _to_copy _nested_tensor_size _nested_tensor_strides _nested_tensor_storage_offsets
    """.split()
)
"""On sparse and nested tensors, these only call dense operators on the parts."""


def install() -> None:
    """Replaces every kernel of PyTorch's own that is machine code."""
    dense = [name for name in _operators_of("CUDA") if packet_of(name) not in _LAUNCH_NOTHING]
    shared = _operators_of("CompositeExplicitAutograd")
    dense += [name for name in shared if packet_of(name) in _SKIP_THE_DISPATCHER]
    _replace("aten", "CUDA", dense, kernels.dense_kernel)
    for key in _SPARSE_AND_NESTED_KEYS:
        names = [name for name in _operators_of(key) if _computes(name)]
        _replace("aten", key, names, kernels.sparse_or_nested_kernel)
    refusals = [(name, _refuse_quantized) for name in _operators_of("QuantizedCUDA")]
    private.replace_kernels("aten", "QuantizedCUDA", refusals)
    for namespace in _OTHER_NAMESPACES:
        _replace(namespace, "CUDA", _operators_of("CUDA", namespace), kernels.dense_kernel)


def _operators_of(key: str, namespace: str = "aten") -> list[str]:
    return [name for name in private.operators_of(key) if name.startswith(f"{namespace}::")]


def _replace(
    namespace: str, key: str, names: list[str], choose_kernel: Callable[[Signature], Compute]
) -> None:
    operators = [(name, Operator(name, choose_kernel)) for name in names]
    private.replace_kernels(namespace, key, operators)


def _computes(name: str) -> bool:
    """Whether an operator on sparse or nested tensors makes new values."""
    packet = packet_of(name)
    if packet in _LAUNCH_NOTHING or packet in _STRUCTURAL:
        return False
    schema = private.schema(name)
    is_query = bool(schema.returns) and not any("Tensor" in result for result in schema.returns)
    # The random ones call a dense operator on the parts, and so get its stream.
    is_random = torch.Tag.nondeterministic_seeded in private.tags(name)
    return not (schema.returns_view or is_query or is_random)


def _refuse_quantized(*_args: Any, **_kwargs: Any) -> NoReturn:
    raise NotImplementedError(
        "softwarp does not support quantized CUDA tensors, such as those of dtype torch.qint8"
    )
