"""The pointwise halves of LSTM and GRU cells, which PyTorch fuses only on a GPU."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from softwarp.pytorch.kernels.table import kernel, require_floating, require_same_type, widen


def _biased(gates: Tensor, bias: Tensor | None) -> Tensor:
    require_floating("_thnn_fused_cell_cuda", gates)
    require_same_type(gates, bias)
    return widen(gates) if bias is None else widen(gates) + bias


def _rounded(like: Tensor, *results: Tensor | None) -> tuple[Tensor | None, ...]:
    return tuple(None if each is None else each.to(like.dtype).contiguous() for each in results)


@kernel("_thnn_fused_lstm_cell")
def _lstm_cell(
    input_gates: Tensor,
    hidden_gates: Tensor,
    cell: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor | None, ...]:
    require_same_type(input_gates, hidden_gates, cell)
    i, f, g, o = (_biased(input_gates, input_bias) + _biased(hidden_gates, hidden_bias)).chunk(4, 1)
    gates = [i.sigmoid(), f.sigmoid(), g.tanh(), o.sigmoid()]
    i, f, g, o = gates
    new_cell = f * cell + i * g
    return _rounded(cell, o * new_cell.tanh(), new_cell, torch.cat(gates, 1))


@kernel("_thnn_fused_lstm_cell_backward_impl")
def _lstm_cell_backward(
    of_hidden: Tensor | None,
    of_new_cell: Tensor | None,
    cell: Tensor,
    new_cell: Tensor,
    gates: Tensor,
    has_bias: bool,
) -> tuple[Tensor | None, ...]:
    if of_hidden is None and of_new_cell is None:
        return None, None, None
    i, f, g, o = widen(gates).chunk(4, 1)
    squashed = widen(new_cell).tanh()
    of_hidden = torch.zeros_like(o) if of_hidden is None else widen(of_hidden)
    total = of_hidden * o * (1 - squashed**2)
    if of_new_cell is not None:
        total += of_new_cell
    of_gates = torch.cat(
        [
            total * g * i * (1 - i),
            total * cell * f * (1 - f),
            total * i * (1 - g**2),
            of_hidden * squashed * o * (1 - o),
        ],
        1,
    )
    return _rounded(cell, of_gates, total * f, of_gates.sum(0) if has_bias else None)


@kernel("_thnn_fused_gru_cell")
def _gru_cell(
    input_gates: Tensor,
    hidden_gates: Tensor,
    hidden: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor | None, ...]:
    require_same_type(input_gates, hidden_gates, hidden)
    input_reset, input_update, input_new = _biased(input_gates, input_bias).chunk(3, 1)
    hidden_reset, hidden_update, hidden_new = _biased(hidden_gates, hidden_bias).chunk(3, 1)
    reset = (input_reset + hidden_reset).sigmoid()
    update = (input_update + hidden_update).sigmoid()
    new = (input_new + reset * hidden_new).tanh()
    saved = torch.cat([reset, update, new, widen(hidden), hidden_new], 1)
    return _rounded(hidden, new + update * (hidden - new), saved)


@kernel("_thnn_fused_gru_cell_backward")
def _gru_cell_backward(
    gradient: Tensor, saved: Tensor, has_bias: bool
) -> tuple[Tensor | None, ...]:
    reset, update, new, hidden, hidden_new = widen(saved).chunk(5, 1)
    of_update = gradient * (hidden - new) * update * (1 - update)
    of_new = gradient * (1 - update) * (1 - new**2)
    of_reset = of_new * hidden_new * reset * (1 - reset)
    of_input_gates = torch.cat([of_reset, of_update, of_new], 1)
    of_hidden_gates = torch.cat([of_reset, of_update, of_new * reset], 1)
    return _rounded(
        saved,
        of_input_gates,
        of_hidden_gates,
        gradient * update,
        of_input_gates.sum(0) if has_bias else None,
        of_hidden_gates.sum(0) if has_bias else None,
    )


@kernel("_cudnn_rnn_flatten_weight")
def _flatten_weights(weights: list[Tensor], *_layout: Any) -> Tensor:
    """The weights stay where they are, as nothing here needs them in one buffer."""
    return torch.cat([weight.flatten() for weight in weights])
