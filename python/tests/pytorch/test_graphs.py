"""Operators in CUDA graphs, and `torch.compile`."""

import ctypes
import gc

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from softwarp.pytorch import graphs


def captured(function):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = function()
    return graph, result


def test_work_happens_at_replay_and_not_at_capture():
    x = torch.ones(5, device="cuda")
    divisors = torch.full((5,), 2, device="cuda")
    graph, total = captured(lambda: (x.mul_(3).long() // divisors).sum())
    assert x.tolist() == [1] * 5
    for want in (5, 20):
        graph.replay()
        assert total.item() == want


def test_replays_draw_what_eager_calls_would():
    generator = torch.Generator("cuda")
    x = torch.ones(1, 2, 8, 8, device="cuda")

    def draw():
        attended = F.scaled_dot_product_attention(x, x, F.dropout(x), dropout_p=0.5)
        chosen = torch.multinomial(torch.rand(8, device="cuda", generator=generator), 8)
        return attended + chosen

    def seed():
        torch.manual_seed(5)
        generator.manual_seed(6)

    graph = torch.cuda.CUDAGraph()
    graph.register_generator_state(generator)
    with torch.cuda.graph(graph):
        result = draw()
    seed()
    want = [draw(), draw()]
    seed()
    for expected in want:
        graph.replay()
        assert torch.equal(result, expected)


def test_a_training_step():
    def trained(use_graph):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 1))
        model.cuda()
        optimizer = torch.optim.Adam(model.parameters(), capturable=True, fused=True)
        x = torch.randn(6, 4, device="cuda")

        def step():
            optimizer.zero_grad()
            model(x).square().mean().backward()
            optimizer.step()

        step()
        if use_graph:
            step = captured(step)[0].replay
        step()
        step()
        return model.state_dict()

    assert_close(trained(use_graph=True), trained(use_graph=False), atol=0, rtol=0)


def test_a_graph_of_two_streams():
    x = torch.arange(4.0, device="cuda")
    side = torch.cuda.Stream()

    def fork_and_join():
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            squares = x * x
        doubles = x + x
        torch.cuda.current_stream().wait_stream(side)
        return squares + doubles

    graph, result = captured(fork_and_join)
    graph.replay()
    assert result.tolist() == [0, 3, 8, 15]


def test_pinned_memory_is_read_at_replay_and_numbers_at_capture():
    pinned = torch.zeros(2).pin_memory()
    number = torch.tensor(10.0)
    graph, result = captured(lambda: pinned.to("cuda", non_blocking=True) * number)
    pinned.fill_(2)
    number.fill_(100)
    graph.replay()
    assert result.tolist() == [20, 20]


@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
@pytest.mark.parametrize(
    "function",
    [torch.nonzero, torch.unique, torch.Tensor.cpu, lambda x: x[x > 0], lambda x: x.equal(x)],
)
def test_what_needs_the_host_cannot_be_captured(function):
    x = torch.ones(3, device="cuda")
    with pytest.raises(RuntimeError, match="captur"):
        captured(lambda: function(x))


def test_an_error_in_a_replay_is_raised():
    x = torch.arange(3.0, device="cuda")
    index = torch.tensor([7], device="cuda")
    graph, result = captured(lambda: x.index_select(0, index))
    with pytest.raises((IndexError, RuntimeError), match="out of"):
        graph.replay()
    index.fill_(2)
    graph.replay()
    assert result.item() == 2


def test_waiting_with_the_gil_held_does_not_hang():
    x = torch.zeros(3, device="cuda")
    graph, _ = captured(lambda: [x.add_(1) for _ in range(50)])
    graph.replay()
    assert ctypes.PyDLL("libcudart.so.13").cudaDeviceSynchronize() == 0
    assert x[0].item() == 50


def test_nodes_go_with_their_graph():
    def count():
        gc.collect()
        return sum(type(each) is graphs.Node for each in gc.get_objects())

    before = count()
    graph, _ = captured(lambda: torch.ones(3, device="cuda"))
    assert count() == before + 1
    del graph
    assert count() == before


def test_a_graph_keeps_no_tensor_alive():
    x = torch.ones(3, device="cuda")
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        before = torch.cuda.memory_allocated()
        (x + 1).sin_().sum()
        assert torch.cuda.memory_allocated() == before


def test_dynamo_does_not_trace_the_kernels_at_a_graph_break():
    def function(x):
        positions = torch._dynamo.disable(torch.nonzero, recursive=False)(x.sin() > 0)
        return positions.flatten() * positions.sum().item()

    def backend(graph, _inputs):
        targets.extend(str(node.target) for node in graph.graph.nodes)
        return graph

    targets = []
    x = torch.arange(5.0, device="cuda")
    assert torch.compile(function, backend=backend)(x).tolist() == [6, 12, 18]
    assert "sin" in targets
    assert not any("empty" in target or "set_" in target for target in targets)


@pytest.mark.parametrize(
    "mode",
    [
        "reduce-overhead",
        pytest.param("default", marks=pytest.mark.slow),
        pytest.param("max-autotune", marks=pytest.mark.slow),
    ],
)
def test_inductor_calls_operators_between_its_kernels(mode):
    """It asserts that their results have the strides that a GPU's would."""

    def function(x, weight):
        tokens = F.conv2d(x, weight).flatten(2).mT[:, None].contiguous()
        return F.scaled_dot_product_attention(tokens, tokens, tokens).sum()

    torch._dynamo.reset()
    compiled = torch.compile(function, mode=mode)
    weight = torch.randn(8, 2, 3, 3, device="cuda").mul_(0.2).requires_grad_()
    for _ in range(3):
        x = torch.randn(2, 2, 6, 6, device="cuda")
        results = []
        for each in (compiled, function):
            total = each(x, weight)
            results.append([total.clone(), torch.autograd.grad(total, weight)[0].clone()])
        assert_close(*results, atol=2e-2, rtol=1e-2)


@pytest.mark.slow
def test_compiled_dropout_differs_between_replays():
    compiled = torch.compile(lambda x: F.dropout(x), mode="reduce-overhead")
    x = torch.ones(200, device="cuda")
    assert len({tuple(compiled(x).tolist()) for _ in range(4)}) == 4
