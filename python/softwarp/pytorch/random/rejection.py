"""The distributions whose threads draw until they accept a number.

All threads go round together, and each round keeps only those that still wait.
"""

from __future__ import annotations

import math

import torch
from torch import Tensor

from softwarp.pytorch.kernels.table import aten, compute_type, kernel, require_floating
from softwarp.pytorch.random.elementwise import throwaway
from softwarp.pytorch.random.philox import Philox, Threads

_SMALL_RATE = 64
"""Below this, cuRAND's Poisson sampler is Knuth's."""

_BINOMIAL_THREADS = 128
_BINOMIAL_TURNS = 8
"""How many elements each thread of the binomial kernel takes."""


def _indices(condition: Tensor) -> Tensor:
    return condition.nonzero().flatten()


@kernel("poisson")
def _poisson(philox: Philox, rates: Tensor, _generator: object = None) -> Tensor:
    require_floating("poisson_cuda", rates)
    offset = philox.take(20)
    flat = rates.flatten()
    # For large rates cuRAND has approximations of its own. Those keep the CPU's exact samples.
    generator = torch.Generator().manual_seed(hash((philox.seed, offset)))
    counts = torch.poisson(flat.double(), generator)

    threads = Threads(philox.seed, offset, torch.arange(len(flat)))
    waiting = _indices(flat < _SMALL_RATE)
    product = flat[waiting].float().exp()
    count = 0
    while len(waiting):
        product *= threads.uniform(waiting)
        counts[waiting] = count
        waiting = waiting[product > 1]
        product = product[product > 1]
        count += 1
    return counts.view(rates.shape).to(rates.dtype)


@kernel("_standard_gamma")
def _gamma(philox: Philox, shapes: Tensor, _generator: object = None) -> Tensor:
    """Marsaglia and Tsang, "A simple method for generating gamma variables", 2000."""
    require_floating("gamma_cuda", shapes)
    alpha = shapes.flatten().to(compute_type(shapes), copy=True)
    threads = Threads(philox.seed, philox.take(10), torch.arange(len(alpha)))
    result = torch.where(alpha >= 0, alpha.sign(), math.nan)
    waiting = _indices(alpha > 0)

    # The method needs a shape of at least 1. A smaller one is raised, and its sample scaled.
    small = _indices((alpha > 0) & (alpha < 1))
    result[small] = (1 - threads.uniform(small).to(alpha.dtype)) ** (1 / alpha[small])
    alpha[small] += 1

    while len(waiting):
        d = alpha[waiting] - 1 / 3
        x = threads.normal(waiting).to(alpha.dtype)
        v = (1 + x / (9 * d).sqrt()) ** 3
        # A thread whose cube is not positive draws another normal number at once.
        is_candidate = v > 0
        u = torch.ones_like(v)
        u[is_candidate] = 1 - threads.uniform(waiting[is_candidate]).to(alpha.dtype)
        is_squeezed = u < 1 - 0.0331 * x**4
        is_accepted = is_candidate & (is_squeezed | (u.log() < x * x / 2 + d * (1 - v + v.log())))
        result[waiting[is_accepted]] *= (d * v)[is_accepted]
        waiting = waiting[~is_accepted]
    return result.view(shapes.shape).to(shapes.dtype).clamp_(min=torch.finfo(shapes.dtype).tiny)


@kernel("_sample_dirichlet")
def _dirichlet(philox: Philox, concentrations: Tensor, _generator: object = None) -> Tensor:
    gammas = _gamma(philox, concentrations)
    limits = torch.finfo(gammas.dtype)
    return (gammas / gammas.sum(-1, keepdim=True)).clamp_(limits.tiny, 1 - limits.eps)


@kernel("binomial")
def _binomial(philox: Philox, trials: Tensor, chances: Tensor, _generator: object = None) -> Tensor:
    require_floating("binomial_cuda", trials)
    dtype = compute_type(trials)
    # The CPU's kernel checks the arguments.
    shape = aten.binomial(trials.to(dtype), chances.to(compute_type(chances)), **throwaway()).shape
    n = trials.to(dtype).expand(shape).flatten()
    p = chances.to(dtype).expand(shape).flatten()

    elements = torch.arange(len(n))
    tile = _BINOMIAL_THREADS * _BINOMIAL_TURNS
    thread_of = elements // tile * _BINOMIAL_THREADS + elements % _BINOMIAL_THREADS
    turn_of = elements % tile // _BINOMIAL_THREADS
    threads = Threads(philox.seed, philox.take(42), elements)

    # Both samplers count the rarer outcome.
    rarer = torch.minimum(p, 1 - p)
    counts = torch.where(p.isnan(), p, 0)
    is_open = (n > 0) & (rarer > 0)
    for turn in range(_BINOMIAL_TURNS):
        is_due = is_open & (turn_of == turn)
        is_large = n * rarer >= 10
        for sample, chosen in ((_by_waiting_times, ~is_large), (_by_rejection, is_large)):
            due = _indices(is_due & chosen)
            counts[due] = sample(threads, thread_of[due], n[due], rarer[due])
    counts = torch.where((p > 0.5) & (n > 0), n - counts, counts)
    return counts.view(shape).to(trials.dtype)


def _low_bits(threads: Threads, drawing: Tensor) -> Tensor:
    """The binomial kernel's uniform numbers: in [0, 1), from the low 24 bits of a word."""
    return (threads.word(drawing) & 0xFFFFFF).float().mul_(2.0**-24)


def _by_waiting_times(threads: Threads, thread_of: Tensor, n: Tensor, p: Tensor) -> Tensor:
    """Counts the geometric gaps between successes that fit in the trials."""
    counts = torch.zeros_like(n)
    used = torch.zeros_like(n)
    waiting = torch.arange(len(n))
    while len(waiting):
        u = _low_bits(threads, thread_of[waiting]).to(n.dtype)
        used[waiting] += (u.log() / (-p[waiting]).log1p()).ceil()
        waiting = waiting[used[waiting] <= n[waiting]]
        counts[waiting] += 1
    return counts


def _by_rejection(threads: Threads, thread_of: Tensor, trials: Tensor, chances: Tensor) -> Tensor:
    """Algorithm BTRS of Hörmann, "The generation of binomial random variates", 1993."""
    counts = trials.clone()
    waiting = _indices(trials.isfinite())
    while len(waiting):
        n = trials[waiting].double()
        p = chances[waiting].double()
        deviation = (n * p * (1 - p)).sqrt()
        b = 1.15 + 2.53 * deviation
        a = -0.0873 + 0.0248 * b + 0.01 * p
        u = _low_bits(threads, thread_of[waiting]).double() - 0.5
        v = _low_bits(threads, thread_of[waiting]).double()
        edge = 0.5 - u.abs()
        k = ((2 * a / edge + b) * u + n * p + 0.5).floor()

        is_squeezed = (edge >= 0.07) & (v <= 0.92 - 4.2 / b)
        height = v * (2.83 + 5.1 / b) * deviation / (a / edge**2 + b)
        mode = ((n + 1) * p).floor()
        is_under = height.log() <= _log_weight(k, n, p) - _log_weight(mode, n, p)
        is_accepted = (k >= 0) & (k <= n) & (is_squeezed | is_under)
        counts[waiting[is_accepted]] = k[is_accepted].to(counts.dtype)
        waiting = waiting[~is_accepted]
    return counts


def _log_weight(k: Tensor, n: Tensor, p: Tensor) -> Tensor:
    """The logarithm of the chance of `k` successes, but for a term that does not depend on `k`."""
    return k * p.logit() - (k + 1).lgamma() - (n - k + 1).lgamma()
