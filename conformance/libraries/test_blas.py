"""cuBLAS against numpy."""

from itertools import product

import numpy as np
import pytest
from client import (
    COMPUTE_16F,
    COMPUTE_32F,
    COMPUTE_32I,
    COMPUTE_64F,
    IS_SOFTWARP,
    R8I,
    R16BF,
    R16F,
    R32F,
    R32I,
    R64F,
    TYPES,
    Array,
    blas,
    close,
    cuda,
    generator,
    only_softwarp,
    padded,
    pointers,
    random,
    replay,
    to_bf16,
)

handle = blas.make("Create_v2")
each_type = pytest.mark.parametrize("t", TYPES)
INVALID_VALUE, NOT_SUPPORTED = 7, 15


def call(name, *arguments):
    getattr(blas, name)(handle, *arguments)


def op(code, matrix):
    return [matrix, matrix.T, matrix.conj().T][code]


def half(uplo, matrix):
    return [np.tril, np.triu][uplo](matrix)


def only(uplo, matrix):
    """With NaN in the triangle that must not be used."""
    return np.where(half(uplo, np.ones(matrix.shape)) > 0, matrix, np.nan).astype(matrix.dtype)


def band(matrix, below, above):
    """The band of a matrix: as a whole matrix, and stored by diagonals."""
    whole = np.triu(np.tril(matrix, above), -below)
    stored = np.full((below + above + 1, matrix.shape[1]), np.nan, matrix.dtype)
    for i, j in np.ndindex(matrix.shape):
        if -above <= i - j <= below:
            stored[above + i - j, j] = matrix[i, j]
    return whole, stored


def packed(uplo, matrix):
    return matrix.T[half(uplo, np.ones(matrix.shape)).T > 0]


def triangular(dtype, n, uplo, diag):
    """A well-conditioned matrix, and what BLAS takes it for."""
    a = (random(dtype, n, n) / n + 2 * np.eye(n)).astype(dtype)
    meant = half(uplo, a)
    if diag:
        np.fill_diagonal(meant, 1)
    return a, meant


def mirrored(t):
    """The prefix of each kind of symmetric routine of a type, with the transposition it has."""
    return [("sy", 1)] + [("he", 2)] * (t in "CZ")


@each_type
@pytest.mark.parametrize("suffix", ["_v2", "_v2_64"])
def test_level_1(t, suffix):
    dtype, n = TYPES[t], 3000
    real = np.finfo(dtype).dtype
    x, y, alpha = random(dtype, 2 * n), random(dtype, n), random(dtype)
    backwards = x[::2][::-1]
    dx, dy = Array(x), Array(y)
    result = np.zeros((), dtype)
    for name, left in {"dot": x} .items() if t in "SD" else {"dotu": x, "dotc": x.conj()}.items():
        call(t + name + suffix, n, dx, -2, dy, 1, result)
        close(result, left[::2][::-1].astype(complex) @ y, 1000 * np.finfo(dtype).eps)
    prefix, size = {"C": "Sc", "Z": "Dz"}.get(t, t), np.zeros((), real)
    sizes = abs(y.real) + abs(y.imag)
    for name, expected in {"nrm2": np.linalg.norm(y), "asum": sizes.sum()}.items():
        call(prefix + name + suffix, n, dy, 1, size)
        close(size, expected)
    index = np.full((), -1, np.int64 if "64" in suffix else np.int32)
    for name, expected in {"amax": sizes.argmax(), "amin": sizes.argmin()}.items():
        call(f"I{t.lower()}{name}{suffix}", n, dy, 1, index)
        assert index == expected + 1
    call(f"{t}axpy{suffix}", n, alpha, dx, -2, dy, 1)
    call(f"{t}scal{suffix}", n, alpha, dy, 1)
    close(dy.get(), alpha * (alpha * backwards + y))
    call(f"{t}copy{suffix}", n, dx, -2, dy, 1)
    assert (dy.get() == backwards).all()
    dz = Array(y)
    call(f"{t}swap{suffix}", n, dy, 1, dz, 1)
    call(f"{t}rot{suffix}", n, dy, 1, dz, 1, np.array(0.6, real), alpha)
    close(dy.get(), 0.6 * y + alpha * backwards)
    close(dz.get(), 0.6 * backwards - alpha.conj() * y)


def test_the_norm_neither_overflows_nor_underflows():
    norm = np.zeros(())
    for scale in 1e200, 1e-200:
        call("Dnrm2_v2", 2, Array([3 * scale, 4 * scale]), 1, norm)
        close(norm / scale, 5)


@each_type
def test_rotg(t):
    for _ in range(6):
        a, b, s = (random(TYPES[t]) for _ in range(3))
        r, c = a.copy(), np.zeros((), np.finfo(a.dtype).dtype)
        call(f"{t}rotg_v2", r, b.copy(), c, s)
        close(np.array([c * a + s * b, c * b - s.conj() * a]), [r, 0])


@pytest.mark.parametrize("given", [(2, 3, 5, 1), (2, 3, 1, 5), (1e-9, 1e-10, 4, 1), (2, 3, 5, 0)])
def test_rotmg(given):
    d1, d2, x1, y1 = (np.array(value, float) for value in given)
    x, y, param = Array([x1]), Array([y1]), np.zeros(5)
    length = d1 * x1**2 + d2 * y1**2
    call("Drotmg_v2", d1, d2, x1, y1, param)
    call("Drotm_v2", 1, x, 1, y, 1, param)
    close(np.array([x.get()[0] / x1, y.get()[0], d1 * x1**2 / length]), [1, 0, 1], 1e-6)


@each_type
def test_general_level_2(t):
    dtype, m, n = TYPES[t], 37, 23
    a, alpha, beta = random(dtype, m, n), random(dtype), random(dtype)
    whole, stored = band(a, 4, 2)
    for trans in range(3):
        rows, columns = op(trans, a).shape
        x, y = random(dtype, columns), random(dtype, rows)
        forms = [("gemv", (), a, a), ("gbmv", (4, 2), whole, stored)]
        for name, widths, meant, given in forms:
            dy = Array(y)
            rest = (alpha, *padded(given), Array(x[::-1]), -1, beta, dy, 1)
            call(f"{t}{name}_v2", trans, m, n, *widths, *rest)
            close(dy.get(), alpha * op(trans, meant) @ x + beta * y)
    x, y = random(dtype, m), random(dtype, n)
    for name, right in ({"ger": y} if t in "SD" else {"geru": y, "gerc": y.conj()}).items():
        da, lda = padded(a)
        call(f"{t}{name}_v2", m, n, alpha, Array(x), 1, Array(y), 1, da, lda)
        close(da.get()[:m], a + alpha * np.outer(x, right))


@each_type
@pytest.mark.parametrize("uplo", [0, 1])
def test_symmetric_level_2(t, uplo):
    dtype, n, k = TYPES[t], 19, 3
    x, y, alpha, beta = random(dtype, n), random(dtype, n), random(dtype), random(dtype)
    for kind, mirror in mirrored(t):
        a = random(dtype, n, n)
        a = a + op(mirror, a)
        has_all = t in "SD" or kind == "he"
        forms = [(f"{kind}mv", (), a, padded(only(uplo, a)))]
        if has_all:
            stored = band(a, k * (1 - uplo), k * uplo)[1]
            forms.append((f"{kind[0]}bmv", (k,), band(a, k, k)[0], padded(stored)))
            forms.append((f"{kind[0]}pmv", (), a, [Array(packed(uplo, a))]))
        for name, width, meant, given in forms:
            dy = Array(y)
            call(f"{t}{name}_v2", uplo, n, *width, alpha, *given, Array(x), 1, beta, dy, 1)
            close(dy.get(), alpha * meant @ x + beta * y)
        square = alpha.real.copy() if kind == "he" else alpha
        pair = alpha * x[:, None] * op(mirror, y[:, None])
        for rank, arguments, added in [
            ("r", (square, Array(x), 1), square * x[:, None] * op(mirror, x[:, None])),
            ("r2", (alpha, Array(x), 1, Array(y), 1), pair + op(mirror, pair)),
        ]:
            da, lda = padded(only(uplo, a))
            call(f"{t}{kind}{rank}_v2", uplo, n, *arguments, da, lda)
            close(da.get()[:n], only(uplo, a + added))
            if has_all:
                da = Array(packed(uplo, a))
                call(f"{t}{kind[0]}p{rank}_v2", uplo, n, *arguments, da)
                close(da.get(), packed(uplo, a + added))


@each_type
def test_triangular_level_2(t):
    dtype, n, k = TYPES[t], 17, 3
    for uplo, trans, diag in product(range(2), range(3), range(2)):
        a, meant = triangular(dtype, n, uplo, diag)
        x, widths = random(dtype, n), (k * (1 - uplo), k * uplo)
        for name, matrix, given in [
            ("tr", meant, padded(only(uplo, a))),
            ("tb", band(meant, *widths)[0], (k, *padded(band(a, *widths)[1]))),
            ("tp", meant, [Array(packed(uplo, a))]),
        ]:
            dx = Array(x)
            call(f"{t}{name}mv_v2", uplo, trans, diag, n, *given, dx, 1)
            close(dx.get(), op(trans, matrix) @ x)
            call(f"{t}{name}sv_v2", uplo, trans, diag, n, *given, dx, 1)
            close(dx.get(), x)


@each_type
@pytest.mark.parametrize("shape", [(1, 1, 1), (33, 7, 5), (210, 101, 400), (5, 4, 0)])
def test_gemm(t, shape):
    dtype, (m, n, k) = TYPES[t], shape
    alpha, beta, c = random(dtype), random(dtype), random(dtype, m, n)
    a, b = random(dtype, m, k), random(dtype, k, n)
    for ta, tb in [(0, 0), (1, 0), (2, 1), (0, 2), (2, 2)]:
        dc, ldc = padded(c)
        factors = (*padded(op(ta, a)), *padded(op(tb, b)))
        call(f"{t}gemm_v2", ta, tb, m, n, k, alpha, *factors, beta, dc, ldc)
        close(dc.get()[:m], alpha * a @ b + beta * c)
        assert np.isnan(dc.get()[m:]).all()


@pytest.mark.parametrize(
    "types",
    [
        (R16F, R16F, COMPUTE_16F), (R16F, R16F, COMPUTE_32F), (R16F, R32F, COMPUTE_32F),
        (R16BF, R16BF, COMPUTE_32F), (R16BF, R32F, COMPUTE_32F), (R8I, R32I, COMPUTE_32I),
        (R8I, R32F, COMPUTE_32F), (R32F, R32F, COMPUTE_32F), (R64F, R64F, COMPUTE_64F),
    ],
)  # fmt: skip
def test_mixed_and_batched_gemm(types):
    """Small integers make every type exact."""
    encode = {R16F: np.float16, R16BF: to_bf16, R8I: np.int8, R32I: np.int32}
    encode |= {R32F: np.float32, R64F: np.float64}
    factor, result, compute = types
    scalar = {COMPUTE_16F: np.float16, COMPUTE_32I: np.int32, COMPUTE_64F: np.float64}
    alpha, beta = (np.array(value, scalar.get(compute, np.float32)) for value in (2, -1))
    m, n, k, count = 16, 8, 12, 3
    a, b, c = (generator.integers(-3, 4, (*shape, count)) for shape in [(k, m), (k, n), (m, n)])
    expected = encode[result](2 * np.einsum("kmi,kni->mni", a, b) - c)
    a, b, c = encode[factor](a), encode[factor](b), encode[result](c)
    start = (1, 0, m, n, k, alpha)
    dc = Array(c)
    factors = (Array(a), factor, k, m * k, Array(b), factor, k, n * k)
    call("GemmStridedBatchedEx", *start, *factors, beta, dc, result, m, m * n, count, compute, -1)
    assert (dc.get() == expected).all()
    da, db, dc = ([Array(each[..., i]) for i in range(count)] for each in (a, b, c))
    factors = (pointers(da), factor, k, pointers(db), factor, k)
    call("GemmBatchedEx", *start, *factors, beta, pointers(dc), result, m, count - 1, compute, -1)
    call("GemmEx", *start, da[2], factor, k, db[2], factor, k, beta, dc[2], result, m, compute, -1)
    assert (np.stack([each.get() for each in dc], -1) == expected).all()


@each_type
def test_symmetric_level_3(t):
    dtype, n, k = TYPES[t], 21, 9
    a, b, alpha, beta = random(dtype, n, k), random(dtype, n, k), random(dtype), random(dtype)
    for (kind, mirror), uplo, side in product(mirrored(t), range(2), range(2)):
        s = random(dtype, n, n)
        s = s + op(mirror, s)
        right, c = op(side, a), op(side, b)
        dc, ldc = padded(c)
        factors = (*padded(only(uplo, s)), *padded(right))
        call(f"{t}{kind}mm_v2", side, uplo, *c.shape, alpha, *factors, beta, dc, ldc)
        close(dc.get()[:-3], alpha * (right @ s if side else s @ right) + beta * c)

        trans = side * mirror
        square, kept = (each.real.copy() if kind == "he" else each for each in (alpha, beta))
        da, db = padded(op(trans, a)), padded(op(trans, b))
        pair = alpha * a @ op(mirror, b)
        for name, arguments, added in [
            ("rk_v2", (square, *da), square * a @ op(mirror, a)),
            ("r2k_v2", (alpha, *da, *db), pair + op(mirror, pair)),
        ]:
            dc, ldc = padded(only(uplo, s))
            call(t + kind + name, uplo, trans, n, k, *arguments, kept, dc, ldc)
            close(dc.get()[:n], only(uplo, added + kept * s))


@each_type
def test_triangular_level_3(t):
    dtype, shape = TYPES[t], (70, 45)
    for side, uplo, trans, diag in product(range(2), range(2), range(3), range(2)):
        a, meant = triangular(dtype, shape[side], uplo, diag)
        b, alpha = random(dtype, *shape), np.array(2, dtype)
        (da, lda), (db, ldb) = padded(only(uplo, a)), padded(b)
        start = (side, uplo, trans, diag, *shape, alpha)
        call(f"{t}trmm_v2", *start, da, lda, db, ldb, db, ldb)
        close(db.get()[:-3], 2 * (b @ op(trans, meant) if side else op(trans, meant) @ b))
        if diag:
            call(f"{t}trsm_v2", *start, da, lda, db, ldb)
        else:
            call(f"{t}trsmBatched", *start, pointers([da]), lda, pointers([db]), ldb, 1)
        close(db.get()[:-3], 4 * b)


@each_type
def test_geam_and_dgmm(t):
    dtype, m, n = TYPES[t], 9, 14
    a, b, alpha, beta = random(dtype, n, m), random(dtype, m, n), random(dtype), random(dtype)
    c, x = Array(b), random(dtype, n)
    call(f"{t}geam", 2, 0, m, n, alpha, *padded(a), beta, c, m, c, m)
    close(c.get(), alpha * op(2, a) + beta * b)
    call(f"{t}dgmm", 1, m, n, *padded(b), Array(x), 1, c, m)
    close(c.get(), b * x)


@each_type
def test_batched_lu(t):
    dtype, n = TYPES[t], 12
    matrices = [random(dtype, n, n) + np.eye(n, dtype=dtype)[::-1] * 9 for _ in range(3)]
    matrices[2][:, 4] = 0
    factors, inverses = ([Array(each) for each in matrices] for _ in range(2))
    pivots, info = Array(np.zeros((n, 3), np.int32)), Array(np.full(3, -1, np.int32))
    call(f"{t}getrfBatched", n, pointers(factors), n, pivots, info, 3)
    assert list(info.get()) == [0, 0, 5]
    lu, permuted = factors[1].get(), matrices[1].copy()
    for row, other in enumerate(pivots.get()[:, 1] - 1):
        permuted[[row, other]] = permuted[[other, row]]
    close((np.tril(lu, -1) + np.eye(n, dtype=dtype)) @ np.triu(lu), permuted)
    call(f"{t}getriBatched", n, pointers(factors), n, pivots, pointers(inverses), n, info, 2)
    close(inverses[1].get(), np.linalg.inv(matrices[1]))
    for trans in range(3):
        b = random(dtype, n, 2)
        db, code = Array(b), np.ones((), np.int32)
        call(f"{t}getrsBatched", trans, n, 2, pointers(factors), n, pivots, pointers([db]), n, code, 1)
        close(db.get(), np.linalg.solve(op(trans, matrices[0]), b))
        assert code == 0


def test_device_scalars_are_read_in_stream_order_and_at_each_launch():
    own, stream = blas.make("Create_v2"), cuda.make("StreamCreateWithFlags", 1)
    blas.SetStream_v2(own, stream)
    blas.SetPointerMode_v2(own, 1)
    x, square = Array([1.0, 1.0]), Array(0.0)

    def submit():
        blas.Ddot_v2(own, 2, x, 1, x, 1, square)
        blas.Dscal_v2(own, 2, square, x, 1)

    submit()
    replay(stream, submit, 2)
    assert list(x.get()) == [8192, 8192]


def test_copies_with_strides():
    a, back = random(np.float32, 5, 4).copy("F"), np.zeros(4, np.float32)
    device = Array(np.zeros((7, 4), np.float32))
    blas.SetMatrix(5, 4, 4, a, 5, device, 7)
    blas.GetVector(4, 4, device, 7, back, 1)
    assert (device.get()[:5] == a).all() and (back == a[0]).all()


def test_bad_arguments_and_nans_that_are_not_read():
    one, zero, a = np.array(1.0), np.array(0.0), Array(np.eye(4))
    c = Array(np.full((4, 4), np.nan))
    good = [handle, 0, 0, 4, 4, 4, one, a, 4, a, 4, zero, c, 4]
    for place, bad, status in [(0, 0, 1), (1, 9, 7), (3, -1, 7), (8, 3, 7), (13, 0, 7)]:
        assert blas.status("Dgemm_v2", *good[:place], bad, *good[place + 1 :]) == status
    if IS_SOFTWARP:
        # NVIDIA documents this status for an increment of 0, but its library does not check.
        assert blas.status("Dgemv_v2", handle, 0, 4, 4, one, a, 4, a, 0, one, c, 1) == INVALID_VALUE
    mixed = (a, R64F, 4, a, R16F, 4, zero, c, R64F, 4, COMPUTE_64F, -1)
    assert blas.status("GemmEx", handle, 0, 0, 4, 4, 4, one, *mixed) == NOT_SUPPORTED
    blas.Dgemm_v2(*good)
    assert (c.get() == np.eye(4)).all()


@only_softwarp
def test_nothing_outside_an_allocation_is_touched(capfd):
    one, a = np.array(1.0), Array(np.ones(4))
    for n, x, step in [(5, a, 1), (4, a, -2), (4, np.ones(4), 1), (4, 0, 1), (2**62, a, 2**62)]:
        assert blas.status("Daxpy_v2_64", handle, n, one, x, step, a, 1) == INVALID_VALUE
    assert blas.status("Dscal_v2", handle, 4, a, a, 1) == INVALID_VALUE
    assert blas.status("XtCreate", one) == NOT_SUPPORTED
    said = capfd.readouterr().err
    assert "x needs 40 bytes" in said and "cublasXtCreate: softwarp does not implement" in said
