"""PyTorch's own samples of each operator, on CUDA tensors against CPU tensors.

Both sides run CPU kernels, so this tests the plumbing. In a new release of PyTorch, it finds the
operators that reach CUDA code without going through the dispatcher.
"""

import itertools
import sys

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map

SAMPLES = 4

ONLY_ON_A_CPU = {"sparse.mm.reduce", "torch.ops.aten._scaled_dot_product_flash_attention_for_cpu"}

NOT_COMPARED = ("empty", "as_strided", "native_batch_norm", "jiterator")
"""Unwritten memory, views beyond what `cpu()` copies, and results that only a GPU has."""


def on_cpu(value):
    if isinstance(value, torch.Tensor):
        return value.detach().cpu().requires_grad_(value.requires_grad)
    is_device = isinstance(value, (str, torch.device)) and str(value).startswith("cuda")
    return "cpu" if is_device else value


def differentiable(values):
    return [each for each in tree_leaves(values) if getattr(each, "requires_grad", False)]


def results_and_gradients(operator, arguments):
    first, args, kwargs = arguments
    results = operator(first, *args, **kwargs)
    tensors = [each for each in tree_leaves(results) if isinstance(each, torch.Tensor)]
    outputs = [each.to_dense().abs().sum() for each in differentiable(tensors)]
    inputs = differentiable(arguments)
    if not outputs or not inputs:
        return tensors
    return [*tensors, *torch.autograd.grad(outputs, inputs, allow_unused=True)]


def check(operator, name, dtype):
    has_gradients = operator.supports_autograd and dtype in operator.supported_backward_dtypes(
        "cuda"
    )
    samples = operator.sample_inputs("cuda", dtype, requires_grad=has_gradients)
    for sample in itertools.islice(samples, SAMPLES):
        arguments = (sample.input, sample.args, sample.kwargs)
        if torch.float16 in sample.args and name == "_softmax_backward_data":
            # Its second derivative fails on a GPU too.
            continue
        cpu_arguments = tree_map(on_cpu, arguments)
        got = results_and_gradients(operator, arguments)
        is_comparable = (
            dtype == torch.float32
            and dtype in operator.supported_dtypes("cpu")
            and sample.kwargs.get("pivot", True)
            and not (seeds_itself(operator) or operator.has_nondeterministic_output)
            and not any(word in name for word in NOT_COMPARED)
        )
        if is_comparable:
            want = results_and_gradients(operator, cpu_arguments)
            torch.testing.assert_close(
                got, want, check_device=False, equal_nan=True, atol=1e-4, rtol=1e-4
            )


def seeds_itself(operator):
    code = getattr(operator.op, "__code__", None)
    return code is not None and "wrapper_set_seed" in code.co_names


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_every_operator(dtype, run):
    # Importing the samples changes global settings, so that happens in a process of its own.
    assert run("", __file__, str(dtype).removeprefix("torch.")).status == 0


def main(dtype):
    from torch.testing._internal.common_methods_invocations import op_db

    failures = []
    for operator in op_db:
        name = f"{operator.name}.{operator.variant_test_name}".rstrip(".")
        if name not in ONLY_ON_A_CPU and dtype in operator.supported_dtypes("cuda"):
            try:
                check(operator, name, dtype)
            except Exception as error:
                failures.append(f"{name}: {str(error)[:200]}")
    assert not failures, "\n".join(failures)


if __name__ == "__main__":
    main(getattr(torch, sys.argv[1]))
