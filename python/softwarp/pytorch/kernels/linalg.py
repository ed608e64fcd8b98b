"""Factorisations that cuSOLVER has and LAPACK lacks, or lays out in another way."""

from __future__ import annotations

import torch
from torch import Tensor

from softwarp.pytorch.kernels.table import aten, kernel


@kernel("linalg_lu_factor_ex")
def _lu_factor(
    matrices: Tensor, *, pivot: bool = True, check_errors: bool = False
) -> tuple[Tensor, Tensor, Tensor]:
    # With pivots in any case: that checks the argument, and gives results of the right layout.
    factors, pivots, info = aten.linalg_lu_factor_ex(matrices, check_errors=check_errors and pivot)
    if pivot:
        return factors, pivots, info

    factors.copy_(matrices)
    info.zero_()
    steps = pivots.size(-1)
    for step in range(steps):
        diagonal = factors[..., step, step]
        info.masked_fill_((diagonal == 0) & (info == 0), step + 1)
        column = factors[..., step + 1 :, step, None]
        column /= torch.where(diagonal == 0, 1, diagonal)[..., None, None]
        factors[..., step + 1 :, step + 1 :] -= column * factors[..., step, None, step + 1 :]
    if check_errors:
        aten._linalg_check_errors(info, "torch.linalg.lu_factor_ex", is_matrix=matrices.dim() == 2)
    return factors, pivots.copy_(torch.arange(1, steps + 1)), info


@kernel("linalg_lu")
def _lu(matrices: Tensor, *, pivot: bool = True) -> tuple[Tensor, Tensor, Tensor]:
    factors, pivots, _info = _lu_factor(matrices, pivot=pivot)
    permutation, lower, upper = aten.lu_unpack(factors, pivots, True, pivot)
    return permutation, lower, upper


@kernel("_linalg_svd")
def _svd(
    matrices: Tensor,
    full_matrices: bool = False,
    compute_uv: bool = True,
    *,
    driver: str | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    if driver not in (None, "gesvd", "gesvdj", "gesvda"):
        raise RuntimeError(f"torch.linalg.svd: unknown svd driver {driver} in svd_cusolver")
    left, values, right = aten._linalg_svd(matrices, full_matrices, compute_uv)
    return left, values, right.contiguous()


@kernel("linalg_eig")
def _eig(matrices: Tensor) -> tuple[Tensor, Tensor]:
    values, vectors = aten.linalg_eig(matrices)
    return values, vectors.contiguous()
