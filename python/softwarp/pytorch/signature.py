"""What an operator does with its arguments, worked out once from its schema."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor

from softwarp.pytorch import private
from softwarp.pytorch.tensors import tensors_in

Args = tuple[Any, ...]
Kwargs = dict[str, Any]

_NUMBER_TYPES = frozenset({bool, int, float, complex})

_RUNNING_STATISTICS = frozenset({"running_mean", "running_var"})
_UPDATES_STATISTICS = frozenset(
    {
        "native_batch_norm",
        "cudnn_batch_norm",
        "batch_norm_update_stats",
        "batch_norm_gather_stats",
        "batch_norm_gather_stats_with_counts",
    }
)
"""These write their running statistics, though their schemas do not say so."""


def packet_of(name: str) -> str:
    """The name that all overloads of an operator share: `add` for `aten::add.Tensor`."""
    return name.partition("::")[2].partition(".")[0]


class TensorParameter(NamedTuple):
    """A parameter that takes a tensor, or a list of them."""

    name: str
    position: int | None
    """`None` for one that goes by keyword."""
    is_written: bool

    def value(self, args: Args, kwargs: Kwargs) -> Any:
        """Its argument in a call. The dispatcher leaves out those that have their default."""
        if self.position is None:
            return kwargs.get(self.name)
        return args[self.position] if self.position < len(args) else None


class Signature:
    """The parameters of one overload, such as `aten::add.Tensor`."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.short_name = name.partition("::")[2]
        self.packet = packet_of(name)
        self.is_foreach = self.packet.startswith("_foreach")
        self.operator = private.entry_point(name)
        self.tags = private.tags(name)
        # A backward pass that has the tag repeats the numbers of its forward pass.
        is_seeded = torch.Tag.nondeterministic_seeded in self.tags
        self.is_random = is_seeded and not self.packet.endswith("_backward")

        parameters = private.schema(name).parameters
        self._positions = {
            parameter.name: position
            for position, parameter in enumerate(parameters)
            if not parameter.is_keyword
        }
        self.tensors = [
            self._describe(parameter) for parameter in parameters if "Tensor" in parameter.type
        ]
        self._written = [parameter for parameter in self.tensors if parameter.is_written]
        self.outputs = [
            parameter.name
            for parameter in parameters
            if parameter.is_keyword and parameter.is_written
        ]
        """The names of the `out=` parameters."""
        self._may_be_numbers = [
            position
            for position, parameter in enumerate(parameters)
            if parameter.type in ("Tensor", "Optional[Tensor]") and not parameter.is_keyword
        ]
        if private.takes_numbers_as_tensors(self.packet):
            self._may_be_numbers = []

    def _describe(self, parameter: private.Parameter) -> TensorParameter:
        name = parameter.name
        is_statistic = self.packet in _UPDATES_STATISTICS and name in _RUNNING_STATISTICS
        is_written = parameter.is_written or is_statistic
        return TensorParameter(name, self._positions.get(name), is_written)

    def argument(self, name: str, args: Args, kwargs: Kwargs) -> Any:
        """The argument of that name, or `None` if it has its default."""
        position = self._positions.get(name)
        if position is None:
            return kwargs.get(name)
        return args[position] if position < len(args) else None

    def written(self, args: Args, kwargs: Kwargs) -> list[Tensor]:
        """The tensors that a call writes."""
        written = []
        for parameter in self._written:
            written += tensors_in(parameter.value(args, kwargs))
        return written

    def wrap_numbers(self, args: Args) -> Args:
        """Undoes the dispatcher's turning of a wrapped number into a Python one."""
        for position in self._may_be_numbers:
            if position < len(args) and type(args[position]) in _NUMBER_TYPES:
                wrapped = _wrap_number(args[position], tensors_in(args))
                args = (*args[:position], wrapped, *args[position + 1 :])
        return args


def _wrap_number(number: complex, others: list[Tensor]) -> Tensor:
    """A tensor that takes the part of a number in type promotion, as precisely as it can."""
    if not others:
        return torch.tensor(number)
    other = others[-1]
    promoted = torch.result_type(other, number)
    if other.dim() == 0 or promoted != other.dtype:
        return torch.tensor(number, dtype=promoted)
    # Beside a tensor of its own kind that has axes, the width of a scalar does not count.
    if isinstance(number, int):
        return torch.tensor(number)
    return torch.tensor(number, dtype=torch.float64 if isinstance(number, float) else torch.cdouble)
