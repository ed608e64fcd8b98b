"""cuBLASLt against numpy."""

import numpy as np
import pytest
from client import COMPUTE_32F, E4M3, IS_SOFTWARP, R16BF, R32F, Array, Library, close, from_bf16, generator, random, to_bf16

lt = Library("libcublasLt.so.13", "cublasLt")
handle, workspace = lt.make("Create"), Array(np.zeros(1 << 22, np.uint8))
MODE, TRANSA, EPILOGUE, BIAS, AUX, AUX_LD, A_SCALE = 2, 3, 7, 8, 11, 12, 17
M, N, K = 128, 32, 48
one, zero = np.array(1, np.float32), np.array(0, np.float32)


def layout(code, rows, columns, leading=None, attributes=()):
    made = lt.make("MatrixLayoutCreate", code, rows, columns, leading or rows)
    for attribute, value in attributes:
        lt.MatrixLayoutSetAttribute(made, attribute, np.array(value), value.nbytes)
    return made


def matmul(attributes, arrays, layouts, alpha=one, beta=zero):
    descriptor = lt.make("MatmulDescCreate", COMPUTE_32F, R32F)
    for attribute, value in attributes.items():
        value = np.array(int(value), np.int32 if attribute < BIAS else np.int64)
        lt.MatmulDescSetAttribute(descriptor, attribute, value, value.nbytes)
    preference, size = lt.make("MatmulPreferenceCreate"), workspace.host.nbytes
    lt.MatmulPreferenceSetAttribute(preference, 1, np.array(size), 8)
    result, count = np.zeros(12, np.int64), np.zeros((), np.int32)
    lt.MatmulAlgoGetHeuristic(handle, descriptor, *layouts, preference, 1, result, count)
    assert count == 1
    a, b, c, d = zip(arrays, layouts, strict=True)
    lt.Matmul(handle, descriptor, alpha, *a, *b, beta, *c, *d, result, workspace, size, 0)
    lt.MatmulDescDestroy(descriptor)
    return arrays[3].get()


def product(attributes, a, b, **scalars):
    d = Array(np.zeros((M, N), np.float32))
    transposed = attributes.get(4, 0)
    b = b.T if transposed else b
    layouts = [layout(R32F, *each.shape) for each in (a, b, d.host, d.host)]
    return matmul(attributes, [Array(a), Array(b), d, d], layouts, **scalars)


def gelu(x):
    return x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


@pytest.fixture
def factors():
    return random(np.float32, M, K), random(np.float32, K, N)


@pytest.mark.parametrize("code", [1, 2, 4, 6, 32, 36])
def test_bias_and_activation(code, factors):
    bias = random(np.float32, M, 1)
    x = factors[0] @ factors[1] + bias * bool(code & 4)
    expected = gelu(x) if code & 32 else np.maximum(x, 0) if code & 2 else x
    attributes = {EPILOGUE: code, BIAS: Array(bias) if code & 4 else 0}
    close(product(attributes, *factors), expected, 1e-3)


@pytest.mark.parametrize("code", [1, 2, 32])
def test_a_bias_that_the_epilogue_would_ignore_is_refused(code, factors):
    with pytest.raises(AssertionError, match="cublasLtMatmul gave 7"):
        product({EPILOGUE: code, BIAS: Array(np.zeros(M, np.float32))}, *factors)


@pytest.mark.parametrize("is_gelu", [False, True])
def test_forward_and_backward(is_gelu, factors):
    bias = random(np.float32, M, 1)
    x = np.float64(factors[0]) @ factors[1] + bias
    aux = Array(np.zeros((M, N), np.float32) if is_gelu else np.zeros((M // 8, N), np.uint8))
    shared = {BIAS: Array(bias), AUX: aux, AUX_LD: M}
    forward = product({EPILOGUE: 164 if is_gelu else 134} | shared, *factors)
    if is_gelu:
        close(aux.get(), x)
    else:
        assert (np.unpackbits(aux.get(), 0, bitorder="little") == (forward > 0)).all()
    slope = (gelu(x + 1e-6) - gelu(x - 1e-6)) / 2e-6 if is_gelu else forward > 0
    expected = (x - bias) * slope
    close(product({EPILOGUE: 208 if is_gelu else 152} | shared, *factors), expected, 1e-3)
    close(shared[BIAS].get()[:, 0], expected.sum(1), 1e-3)


def test_gradients_of_a_bias(factors):
    a, b = factors
    for code, sums in [(256, a.sum(1)), (512, b.sum(0))]:
        gradient = Array(np.zeros_like(sums))
        close(product({EPILOGUE: code, BIAS: gradient, 4: 1}, a, b), a @ b)
        close(gradient.get(), sums)


@pytest.mark.skipif(not IS_SOFTWARP, reason="an H100 has no algorithm for this in f32")
def test_alpha_for_each_row(factors):
    alpha = random(np.float32, M, 1)
    close(product({MODE: 4}, *factors, alpha=Array(alpha)), alpha * (factors[0] @ factors[1]))


def test_batches_of_bf16_in_rows_and_out_of_place():
    a, b, c = (generator.integers(-2, 3, (2, *shape)) for shape in [(M, K), (K, N), (M, N)])
    arrays = [Array(to_bf16(each).T) for each in (a, b, c, 0 * c)]
    layouts = []
    for each in a, b, c, c:
        attributes = [(1, np.int32(1)), (5, np.int32(2)), (6, np.int64(each[0].size))]
        layouts.append(layout(R16BF, *each.shape[1:], each.shape[2], attributes))
    assert (from_bf16(matmul({}, arrays, layouts, beta=one)).T == a @ b + c).all()


def test_fp8_with_a_scale():
    a, b = generator.integers(0, 4, (K, M)), generator.integers(0, 4, (K, N))
    codes, d = np.uint8([0, 0x38, 0x40, 0x44]), Array(np.zeros((M, N), np.float32))
    layouts = [layout(E4M3, K, M), layout(E4M3, K, N), layout(R32F, M, N), layout(R32F, M, N)]
    attributes = {TRANSA: 1, A_SCALE: Array(np.float32(0.5))}
    found = matmul(attributes, [Array(codes[a]), Array(codes[b]), d, d], layouts)
    assert (found == a.T @ b / 2).all()


def test_bad_descriptors():
    descriptor, a = lt.make("MatmulDescCreate", COMPUTE_32F, R32F), Array(np.zeros(64))
    assert lt.status("MatmulDescSetAttribute", descriptor, TRANSA, one, 2) == 7
    square, wide = layout(R32F, 4, 4), layout(R32F, 4, 8)
    rest = (zero, a, square, a, square, 0, 0, 0, 0)
    assert lt.status("Matmul", handle, descriptor, one, a, wide, a, square, *rest) == 7
