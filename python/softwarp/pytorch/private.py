"""Every name that PyTorch does not promise to keep. Other modules use its public interface alone.

Names are looked up as this module loads, so that `install` can report one that has moved.
Operators are the exception: they go by their names in the dispatcher, and one that a release lacks
is simply never called.
"""

from __future__ import annotations

import functools
import os
import warnings
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import torch
from torch import Tensor, _prims_common
from torch.distributed import distributed_c10d

from softwarp.hooks import Target

_C: Any = torch._C

RELEASE = tuple(int(part) for part in torch.__version__.split(".")[:2])
"""The major and minor version of PyTorch."""

# The dispatcher.

Overload = Callable[..., Any]
"""One overload of an operator, such as `torch.ops.aten.add.Tensor`."""

operators_of: Callable[[str], list[str]] = _C._dispatch_get_registrations_for_dispatch_key
"""The operators that have a kernel of their own for a dispatch key."""

can_dispatch: Callable[[str, str], bool] = _C._dispatch_has_computed_kernel_for_dispatch_key
takes_numbers_as_tensors: Callable[[str], bool] = _C._should_allow_numbers_as_tensors
without_torch_function: Callable[[], AbstractContextManager[None]] = _C.DisableTorchFunction
without_torch_dispatch: Callable[[], AbstractContextManager[None]] = _C._DisableTorchDispatch
without_autocast: Callable[[], AbstractContextManager[None]] = _C._DisableAutocast

_DispatchKey = _C.DispatchKey
_COMPOSITE = _DispatchKey.CompositeImplicitAutograd
_DispatchKeySet = _C.DispatchKeySet
_get_kernel = _C._dispatch_get_computed_kernel_for_dispatch_key
_get_schema = _C._get_schema
_open_library = _C._dispatch_library
_libraries: list[object] = []
"""PyTorch drops a library's kernels with the library."""


class Parameter(NamedTuple):
    """One argument in an operator's schema."""

    name: str
    type: str
    is_keyword: bool
    is_written: bool


class Schema(NamedTuple):
    """What an operator declares of itself."""

    parameters: list[Parameter]
    returns: list[str]
    returns_view: bool


def schema(name: str) -> Schema:
    """The schema of an operator that is named as in `aten::add.Tensor`."""
    packet, _, variant = name.partition(".")
    declared = _get_schema(packet, variant)
    parameters = [
        Parameter(
            argument.name,
            str(argument.type),
            argument.kwarg_only,
            argument.alias_info is not None and argument.alias_info.is_write,
        )
        for argument in declared.arguments
    ]
    returns_view = any(
        result.alias_info is not None and not result.alias_info.is_write
        for result in declared.returns
    )
    return Schema(parameters, [str(result.type) for result in declared.returns], returns_view)


def overload(name: str) -> Overload:
    """The operator that is named as in `aten::add.Tensor`."""
    namespace, _, rest = name.partition("::")
    packet, _, variant = rest.partition(".")
    found: Overload = getattr(getattr(getattr(torch.ops, namespace), packet), variant or "default")
    return found


def entry_point(name: str) -> Overload:
    """What an operator calls, one Python frame sooner."""
    operator: Any = overload(name)
    function: Overload = operator._op
    return function


def tags(name: str) -> list[torch.Tag]:
    """The tags of an operator."""
    operator: Any = overload(name)
    return list(operator.tags)


def call_composite(name: str, *args: Any, **kwargs: Any) -> Any:
    """Calls PyTorch's definition of an operator in terms of others, past any replacement."""
    operator: Any = overload(name)
    return operator._op_dk(_COMPOSITE, *args, **kwargs)


def cuda_kernel(name: str) -> Overload:
    """The kernel that an operator has for CUDA tensors now, for calling after it is replaced."""
    kernel = _get_kernel(name, _DispatchKey.CUDA)
    return functools.partial(kernel.call_boxed, _DispatchKeySet(_DispatchKey.CUDA))


def replace_kernels(namespace: str, key: str, kernels: Iterable[tuple[str, Overload]]) -> None:
    """Makes each function the kernel of its operator, for one dispatch key.

    `torch.library.Library` would do, but it lets nobody else replace the same kernel afterwards.
    """
    library = _open_library("IMPL", namespace, "", __file__, 0)
    _libraries.append(library)
    dispatch_key = getattr(_DispatchKey, key)
    with warnings.catch_warnings():
        # PyTorch warns that a kernel is being replaced.
        warnings.simplefilter("ignore")
        for name, kernel in kernels:
            library.impl(name, dispatch_key, kernel, False)


def disable_generated_kernels() -> None:
    """Stops PyTorch from putting Triton and CuTe kernels of its own in front of some operators.

    They would compute the same after seconds of compiling, and `--check` would report on them.
    TorchScript's fuser, in the releases that have it, would compile to machine code.
    """
    os.environ.setdefault("TORCH_DISABLE_NATIVE_JIT", "1")
    if hasattr(_C, "_jit_override_can_fuse_on_gpu"):
        _C._jit_override_can_fuse_on_gpu(False)


# Dynamo.

_frames = _C._dynamo.eval_frame
_set_frame_strategy = _frames.set_code_exec_strategy
_SKIP_WITH_CALLEES = _frames._FrameExecStrategy(
    _frames._FrameAction.SKIP, _frames._FrameAction.SKIP
)


def hide_from_dynamo(function: Callable[..., Any]) -> None:
    """Keeps `torch.compile` from tracing a function that it meets at a graph break."""
    _set_frame_strategy(function.__code__, _SKIP_WITH_CALLEES)


# Tensors.

storage_at: Callable[[int, torch.device, int], torch.UntypedStorage] = (
    _C._construct_storage_from_data_pointer
)
"""A storage of some bytes at an address. It does not own them, and cannot grow."""

set_conjugate_bit: Callable[[Tensor, bool], None] = _C._set_conj
set_negative_bit: Callable[[Tensor, bool], None] = _C._set_neg
suggest_memory_format: Callable[[Tensor], torch.memory_format] = _prims_common.suggest_memory_format
is_zero_tensor: Callable[[Tensor], bool] = Tensor._is_zerotensor
coo_indices: Callable[[Tensor], Tensor] = Tensor._indices
coo_values: Callable[[Tensor], Tensor] = Tensor._values
nested_from_buffer: Callable[..., Tensor] = torch._nested_view_from_buffer
_NESTED_LAYOUT = (
    Tensor._nested_tensor_size,
    Tensor._nested_tensor_strides,
    Tensor._nested_tensor_storage_offsets,
)


def nested_layout(tensor: Tensor) -> list[Tensor]:
    """The sizes, strides and offsets of a nested tensor's parts, for `nested_from_buffer`."""
    return [part(tensor) for part in _NESTED_LAYOUT]


# Devices and streams. The public forms of these cost ten times as much.

current_device: Callable[[], int] = _C._cuda_getDevice
current_raw_stream: Callable[[int], int] = _C._cuda_getCurrentRawStream
is_capturing: Callable[[], bool] = _C._cuda_isCurrentStreamCapturing
enable_cudnn: Callable[[bool], None] = _C._set_cudnn_enabled


def replace_cudnn_reserve_size(function: Callable[[Tensor, bool], int]) -> None:
    """Replaces the query of batch normalisation's scratch space, which would start cuDNN."""
    _C._get_cudnn_batch_norm_reserve_space_size = function


NVRTC_LOADER = os.path.join(os.path.dirname(torch.__file__), "lib", "libcaffe2_nvrtc.so")
"""A library that links NVRTC, wherever this installation has that."""


def replace_sleep(sleep: Callable[[int], None]) -> None:
    """Replaces the kernel behind `torch.cuda._sleep`, which keeps a stream busy for some cycles."""
    _C._cuda_sleep = sleep


def replace_jiterator(launch: Callable[..., Tensor | tuple[Tensor, ...]]) -> None:
    """Replaces what compiles and launches the functions of `torch.cuda.jiterator`."""
    _C._cuda_jiterator_compile_and_launch_kernel = launch


# Process groups.

_c10d: Any = distributed_c10d
_create_group = _c10d._new_process_group_helper
_work_from_future = _C._distributed_c10d._create_work_from_future
_backend_of = _c10d.ProcessGroup._get_backend
_set_default_backend = _c10d.ProcessGroup._set_default_backend
_groups = _c10d._world
_GlooOptions = _c10d.ProcessGroupGloo._Options

AllreduceOptions = _c10d.AllreduceOptions
AllToAllOptions = _c10d.AllToAllOptions
GLOO_BACKENDS = (_c10d.ProcessGroupGloo, _c10d._ProcessGroupWrapper)
"""Gloo's back end, and what `TORCH_DISTRIBUTED_DEBUG=DETAIL` wraps it in."""


def substitute_backends(substitute: Callable[[str], str]) -> None:
    """Makes new process groups with other back ends, under the names that the program gave."""

    def create_group(
        size: int, rank: int, ranks: list[int], backend: str, *args: Any, **kwargs: Any
    ) -> Any:
        requested = _c10d.BackendConfig(backend)
        by_device = requested.get_device_backend_map()
        if all(substitute(name) == name for name in by_device.values()):
            return _create_group(size, rank, ranks, backend, *args, **kwargs)
        actual = ",".join(f"{device}:{substitute(name)}" for device, name in by_device.items())
        group, store = _create_group(size, rank, ranks, actual, *args, **kwargs)
        if isinstance(group, _c10d.ProcessGroup):
            _set_default_backend(group, _c10d.ProcessGroup.BackendType.GLOO)
            _groups.pg_map[group] = (backend, store)
            _groups.pg_backend_config[group] = str(requested)
        return group, store

    _c10d._new_process_group_helper = create_group
    # NCCL makes a group by splitting its parent, with calls that no other back end has.
    _c10d._get_split_source = lambda *_: None
    # In older releases, `split_group` copies the options of its parent, as only NCCL's allow.
    if not hasattr(_GlooOptions, "__deepcopy__"):
        _GlooOptions.__deepcopy__ = _copy_gloo_options


def _copy_gloo_options(options: Any, _memo: object) -> Any:
    copy = _GlooOptions()
    copy._devices = options._devices
    copy._threads = options._threads
    copy._timeout = options._timeout
    return copy


def unbox_group(boxed: Any) -> tuple[Any, bool]:
    """The CUDA back end of an operator's process group, and whether it was asked for as NCCL."""
    group = _c10d.ProcessGroup.unbox(boxed)
    is_nccl = "nccl" in _groups.pg_backend_config.get(group, "")
    return _backend_of(group, torch.device("cuda")), is_nccl


def unbox_reduction(boxed: Any) -> tuple[Any, Tensor | float | None]:
    """An operator's `ReduceOp.RedOpType`, and the factor of `PREMUL_SUM` if PyTorch tells it."""
    kind = _c10d.ReduceOp.RedOpType(boxed.op())
    if kind == _c10d.ReduceOp.PREMUL_SUM and hasattr(_c10d.ReduceOp, "unbox"):
        return kind, _c10d.ReduceOp.unbox(boxed).factor
    return kind, None


def replace_broadcasts(single: Overload, into: Overload, coalesced: Overload) -> None:
    """Replaces what is behind `torch.cuda.comm.broadcast` and `broadcast_coalesced`."""
    _C._broadcast = single
    _C._broadcast_out = into
    _C._broadcast_coalesced = coalesced


def boxed_work(future: torch.futures.Future[list[Tensor]]) -> object:
    """The `Work` that a collective operator returns. It ends when the future does."""
    return _work_from_future(future).boxed()


# Starting CUDA, extensions and Inductor. The last two take seconds to import, so `hooks` looks for
# their names when the program imports them, and reports one that has moved.

when_cuda_starts: Callable[[Callable[[], None]], None] = torch.cuda._lazy_call
enable_caching_allocator: Callable[[bool], None] = _C._cuda_cudaCachingAllocator_enable

EXTENSION_ARCHITECTURE_FLAGS = Target("torch.utils.cpp_extension", "_get_cuda_arch_flags")
INDUCTOR_GRAPH_RECORDER = Target("torch._inductor.compile_fx", "cudagraphify")

_HEURISTICS = "torch._inductor.runtime.triton_heuristics"
INDUCTOR_TIME_LAUNCHERS = Target(_HEURISTICS, "CachingAutotuner.benchmark_all_configs")
INDUCTOR_REFINE_LAUNCHER = Target(_HEURISTICS, "CachingAutotuner.coordinate_descent_tuning")

_SELECTION = "torch._inductor.select_algorithm"
INDUCTOR_TIME_CHOICES = Target(_SELECTION, "AlgorithmSelectorCache.benchmark_choices")
INDUCTOR_TIME_CHOICE = Target(_SELECTION, "AlgorithmSelectorCache.benchmark_choice")

INDUCTOR_TIMERS = [
    Target("torch._inductor.runtime.benchmarking", f"{timer}.benchmark_gpu")
    for timer in ("TritonBenchmarker", "InductorBenchmarker")
]


class GeneratedKernel:
    """A Triton kernel of Inductor's, by its `CachingAutotuner`."""

    def __init__(self, tuner: Any) -> None:
        self._tuner = tuner

    def launchers(self) -> list[object]:
        """One for each configuration that fits."""
        return list(self._tuner.launchers)

    def function(self) -> Callable[..., Any]:
        """The Python function that defines the kernel."""
        # A kernel that another process has compiled comes without it.
        if self._tuner.fn.fn is None:
            self._tuner.fn = self._tuner._reload_kernel().fn
        function: Callable[..., Any] = self._tuner.fn.fn
        return function

    def operands(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """A call's arguments by name, but for scratch space, whose use varies by configuration."""
        named = dict(zip(self._tuner.fn.arg_names, args, strict=False)) | kwargs
        return {name: value for name, value in named.items() if not name.startswith("ws_ptr")}

    def launch(self, launcher: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
        """Launches one configuration, and describes it."""
        self._tuner.reset_to_zero_args(*args, **kwargs)
        launcher(*args, **kwargs, stream=current_raw_stream(current_device()))
        return str(launcher.config)


def describe_choice(choice: Any) -> str:
    """The name and the parameters of one of Inductor's implementations of an operator."""
    return f"{choice.name}: {choice.description}"


def choice_operands(operands: Any) -> dict[str, Any]:
    """The tensors on which Inductor tries the implementations of an operator."""
    return {"inputs": operands.triton.input_tensors, "output": operands.triton.output_tensor}
