"""Whole layers and training loops, against the same on the CPU."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right
from torch.nn.utils.rnn import pack_padded_sequence
from torch.testing import assert_close

FUSED_BACKENDS = [
    SDPBackend.FLASH_ATTENTION,
    SDPBackend.EFFICIENT_ATTENTION,
    SDPBackend.CUDNN_ATTENTION,
]


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def assert_same_on_both(module, compute, tolerance=1e-4):
    """Compares `compute(module, device)`, the gradients of its sum, and the module's buffers."""
    results = []
    for device in ("cuda", "cpu"):
        twin = copy.deepcopy(module).to(device)
        output = compute(twin, device)
        output.sin().sum().backward()
        results.append([output, [each.grad for each in twin.parameters()], list(twin.buffers())])
    assert results[0][0].is_cuda
    assert_close(*results, check_device=False, atol=tolerance, rtol=tolerance)


def losses(device, optimizer, autocast=None, **options):
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(32, 4, 64, dropout=0.0, batch_first=True)
    model = nn.Sequential(nn.Embedding(50, 32), layer, nn.RMSNorm(32), nn.Linear(32, 50)).to(device)
    optimizer = optimizer(model.parameters(), lr=0.01, **options)
    scaler = torch.amp.GradScaler(device, 256, enabled=autocast == torch.float16)
    tokens = torch.arange(34, device=device).view(2, 17)
    found = []
    for _ in range(4):
        with torch.autocast(device, autocast, enabled=autocast is not None):
            loss = F.cross_entropy(model(tokens[:, :-1]).mT, tokens[:, 1:])
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        found.append(loss.item())
    return found


@pytest.mark.parametrize("optimizer", [torch.optim.AdamW, torch.optim.SGD])
@pytest.mark.parametrize("options", [{"foreach": True}, {"fused": True}])
def test_optimizers(optimizer, options):
    want = losses("cpu", optimizer)
    assert losses("cuda", optimizer, **options) == pytest.approx(want, abs=1e-4)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast(dtype):
    want = losses("cpu", torch.optim.AdamW)
    assert losses("cuda", torch.optim.AdamW, dtype, fused=True) == pytest.approx(want, abs=0.03)


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("training", [True, False])
def test_convolutional_network(memory_format, training):
    model = nn.Sequential(
        nn.Conv2d(3, 4, 3, bias=False),
        nn.BatchNorm2d(4),
        nn.MaxPool2d(2),
        nn.ConvTranspose2d(4, 4, 2, groups=4),
        nn.GroupNorm(2, 4),
    ).train(training)
    x = torch.randn(2, 3, 8, 8).contiguous(memory_format=memory_format)
    assert_same_on_both(model, lambda model, device: model(x.to(device)))


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.LSTM(3, 4, num_layers=2, bidirectional=True),
        lambda: nn.LSTM(3, 4, proj_size=2, bias=False),
        lambda: nn.GRU(3, 4, num_layers=2, bidirectional=True),
        lambda: nn.RNN(3, 4, nonlinearity="relu"),
    ],
)
def test_recurrent_layers(make, is_packed):
    x = torch.randn(5, 3, 3)

    def compute(layer, device):
        if is_packed:
            return layer(pack_padded_sequence(x.to(device), [2, 5, 3], enforce_sorted=False))[
                0
            ].data
        return layer(x.to(device))[0]

    assert_same_on_both(make(), compute)
    assert torch.backends.cudnn.enabled


def test_a_recurrent_layer_in_other_modes():
    layer = nn.GRU(3, 4, num_layers=2, dropout=0.5).cuda()
    x = torch.randn(5, 2, 3, device="cuda")
    assert not torch.equal(layer(x)[0], layer(x)[0])
    want = layer.eval()(x)[0]
    with torch.inference_mode(), torch.autocast("cuda"):
        assert_close(layer(x)[0], want.half(), atol=3e-3, rtol=0)


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_embedding_bags(mode):
    indices = torch.tensor([1, 4, 0, 4, 2, 3])
    offsets = torch.tensor([0, 2, 2, 6])
    bags = nn.EmbeddingBag(5, 3, mode=mode, include_last_offset=True, padding_idx=3)
    assert_same_on_both(bags, lambda bags, device: bags(indices.to(device), offsets.to(device)))


def test_sparse_gradients():
    def trained(device):
        table = nn.Embedding.from_pretrained(torch.eye(4), freeze=False, sparse=True).to(device)
        optimizer = torch.optim.SparseAdam(table.parameters(), lr=0.1)
        for _ in range(2):
            table(torch.tensor([1, 3, 1], device=device)).square().sum().backward()
        optimizer.step()
        return table.weight

    assert_close(trained("cuda").cpu(), trained("cpu"))


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_the_encoders_fast_path():
    encoder = nn.TransformerEncoder(
        nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), 2
    ).eval()
    x = torch.randn(2, 5, 16)
    is_padding = torch.arange(5) >= torch.tensor([[3], [5]])
    with torch.no_grad():
        want = encoder(x, src_key_padding_mask=is_padding)
        got = encoder.cuda()(x.cuda(), src_key_padding_mask=is_padding.cuda())
    assert_close(got.cpu(), want)


def test_ctc_loss_with_targets_on_the_host():
    scores = torch.randn(6, 2, 4).log_softmax(2)
    arguments = (torch.tensor([1, 2, 3], dtype=torch.int32), (6, 6), (2, 1))
    assert_close(F.ctc_loss(scores.cuda(), *arguments).cpu(), F.ctc_loss(scores, *arguments))


def output_and_gradients(attend, *operands):
    output = attend(*operands)
    return [output, *torch.autograd.grad(output.sin().sum(), operands)]


def operands(queries, keys, key_heads=4):
    shapes = [(2, 4, queries, 16), (2, key_heads, keys, 16), (2, key_heads, keys, 16)]
    return [torch.randn(shape, device="cuda").half().requires_grad_() for shape in shapes]


def assert_as_math(backend, tensors, **options):
    def attend(*tensors):
        return F.scaled_dot_product_attention(*tensors, **options)

    with sdpa_kernel(backend):
        got = output_and_gradients(attend, *tensors)
    with sdpa_kernel(SDPBackend.MATH):
        assert_close(got, output_and_gradients(attend, *tensors), atol=5e-3, rtol=5e-3)


@pytest.mark.parametrize("backend", FUSED_BACKENDS)
def test_attention(backend):
    assert_as_math(backend, operands(24, 24), is_causal=True, scale=0.3)
    assert_as_math(backend, operands(9, 40))
    if backend != SDPBackend.EFFICIENT_ATTENTION:
        assert_as_math(backend, operands(9, 40, key_heads=2), enable_gqa=True)
    if backend != SDPBackend.FLASH_ATTENTION:
        assert_as_math(backend, operands(9, 40), attn_mask=torch.rand(9, 40, device="cuda") > 0.3)


def test_attention_aligned_at_the_end():
    tensors = operands(9, 40)
    mask = torch.ones(9, 40, dtype=torch.bool, device="cuda").tril(31)
    got = F.scaled_dot_product_attention(*tensors, causal_lower_right(9, 40))
    with sdpa_kernel(SDPBackend.MATH):
        assert_close(got, F.scaled_dot_product_attention(*tensors, mask), atol=2e-3, rtol=0)


@pytest.mark.parametrize("backend", FUSED_BACKENDS)
def test_attention_drops_the_same_weights_in_both_passes(backend):
    def attend(*tensors):
        torch.manual_seed(1)
        with sdpa_kernel(backend):
            return F.scaled_dot_product_attention(*tensors, dropout_p=0.25)

    def by_hand(query, key, value):
        weights = (query.float() @ key.float().mT / 4).softmax(-1)
        return ((weights * is_kept / 0.75) @ value.float()).half()

    query, key, value = operands(40, 16)
    identity = torch.eye(16, dtype=torch.float16, device="cuda").repeat(2, 4, 1, 1)
    is_kept = attend(query * 0, key, identity) != 0
    assert is_kept.float().mean().item() == pytest.approx(0.75, abs=0.02)
    got = output_and_gradients(attend, query, key, value)
    assert_close(got, output_and_gradients(by_hand, query, key, value), atol=1e-2, rtol=1e-2)


def test_long_attention_takes_its_heads_in_turns():
    query, key, value = (torch.randn(1, 3, 1500, 8, device="cuda") for _ in range(3))
    want = F.scaled_dot_product_attention(query.cpu(), key.cpu(), value.cpu())
    assert_close(F.scaled_dot_product_attention(query, key, value).cpu(), want)


def test_attention_on_jagged_tensors():
    parts = [torch.randn(length, 2, 16, device="cuda").half() for length in (5, 11)]
    x = torch.nested.nested_tensor(parts, layout=torch.jagged).transpose(1, 2)
    got = F.scaled_dot_product_attention(x, x, x).unbind()
    want = [F.scaled_dot_product_attention(*[part.transpose(0, 1)] * 3) for part in parts]
    assert_close(list(got), want, atol=2e-3, rtol=0)


@pytest.mark.filterwarnings("ignore:ComplexHalf support")
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_fft(dtype):
    if dtype == torch.bfloat16 and torch.__version__ < "2.16":
        pytest.skip("this PyTorch has no FFT in bfloat16")
    x = torch.randn(3, 32, device="cuda").to(dtype)
    spectrum = torch.fft.rfft(x)
    assert_close(spectrum.cfloat(), torch.fft.rfft(x.float()), atol=0.05, rtol=0.01)
    assert_close(torch.fft.irfft(spectrum).float(), x.float(), atol=0.02, rtol=0.01)
