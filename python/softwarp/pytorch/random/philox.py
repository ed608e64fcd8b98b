"""Philox4x32-10 (Salmon and others, "Parallel random numbers: as easy as 1, 2, 3", 2011).

CUDA kernels give each thread a subsequence of its own. A block of four 32-bit words is a function
of the seed, the subsequence and a counter, so all threads' blocks can be computed at once. Words
are kept in `int64` tensors, the only ones that have all the arithmetic.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import torch
from torch import Tensor

WORDS_PER_BLOCK = 4

_MULTIPLIERS = torch.tensor([[0xD2511F53], [0xCD9E8D57]], device="cpu")
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_WORD = 0xFFFFFFFF
_CHUNK = 1 << 14
"""How many blocks are computed at a time: few enough to stay in the cache."""

_BLOCK_THREADS = 256
_RESIDENT_THREADS = 132 * 2048
"""What an H100 holds at once. PyTorch launches no more, so large draws depend on it."""

Transform = Callable[[Tensor], Tensor]
"""Turns blocks, one in each column, into rows of values."""


class Philox:
    """A generator's state."""

    def __init__(self, seed: int, offset: int) -> None:
        self.seed = seed
        self.offset = offset
        """How many words of each subsequence have been used."""

    def take(self, words: int) -> int:
        """Uses up words of each subsequence, in whole blocks, and gives the first's offset."""
        start = self.offset
        self.offset += math.ceil(words / WORDS_PER_BLOCK) * WORDS_PER_BLOCK
        return start


def blocks(seed: int, counter: Tensor | int, subsequence: Tensor | int, rounds: int = 10) -> Tensor:
    """The blocks for counters and subsequences, which broadcast. The first axis is the word's."""
    counters = torch.as_tensor(counter) + torch.zeros_like(torch.as_tensor(subsequence))
    subsequences = torch.as_tensor(subsequence).expand_as(counters)
    inputs = torch.stack([counters.flatten(), subsequences.flatten()])
    keys = torch.tensor(
        [
            [
                [(seed + turn * _KEY_STEPS[0]) & _WORD],
                [((seed >> 32) + turn * _KEY_STEPS[1]) & _WORD],
            ]
            for turn in range(rounds)
        ]
    ).unbind()
    result = torch.empty(2, 2, inputs.size(1), dtype=torch.int64)
    for start in range(0, inputs.size(1), _CHUNK):
        chunk = inputs[:, start : start + _CHUNK]
        # `even` holds words 0 and 2, and `odd` words 1 and 3, with rubbish above bit 31.
        even = chunk & _WORD
        odd = chunk >> 32
        for key in keys:
            product = even.mul_(_MULTIPLIERS).flip(0)
            even = (product >> 32).bitwise_xor_(odd).bitwise_xor_(key).bitwise_and_(_WORD)
            odd = product
        result[:, 0, start : start + _CHUNK] = even
        result[:, 1, start : start + _CHUNK] = odd.bitwise_and_(_WORD)
    return result.view(WORDS_PER_BLOCK, *counters.shape)


def thread_count(elements: int) -> int:
    """How many threads PyTorch launches for a grid-stride loop."""
    return min(math.ceil(elements / _BLOCK_THREADS) * _BLOCK_THREADS, _RESIDENT_THREADS)


def grid_stride(philox: Philox, elements: int, per_block: int, transform: Transform) -> Tensor:
    """The values of a grid-stride loop in which each block serves `per_block` turns of a thread."""
    threads = thread_count(elements)
    turns = math.ceil(elements / (threads * per_block))
    first = philox.take(turns * WORDS_PER_BLOCK) // WORDS_PER_BLOCK
    subsequences = torch.arange(threads)
    values = [transform(blocks(philox.seed, first + turn, subsequences)) for turn in range(turns)]
    return torch.cat(values).flatten()[:elements]


def uniform(words: Tensor) -> Tensor:
    """An `f32` in (0, 1] from each word, as `curand_uniform` makes it."""
    return words.float().mul_(2.0**-32).add_(2.0**-33)


def uniform_double(words: Tensor) -> Tensor:
    """An `f64` in (0, 1] from each two rows of words, as `curand_uniform2_double` makes it."""
    return (words[0::2] ^ (words[1::2] << 21)).double().mul_(2.0**-53).add_(2.0**-54)


def normal(words: Tensor) -> Tensor:
    """A normal `f32` for each word."""
    return _box_muller(uniform(words))


def normal_double(words: Tensor) -> Tensor:
    """A normal `f64` for each two words."""
    return _box_muller(uniform_double(words))


def long_words(words: Tensor) -> Tensor:
    """64 bits from each two rows of words."""
    return (words[0::2] << 32) | words[1::2]


def _box_muller(uniforms: Tensor) -> Tensor:
    radius = uniforms[0::2].log().mul_(-2).sqrt_()
    angle = uniforms[1::2] * math.tau
    return torch.stack([angle.sin().mul_(radius), angle.cos().mul_(radius)], 1).flatten(0, 1)


class Threads:
    """Threads that each draw single numbers, as many as their own algorithm needs."""

    def __init__(self, seed: int, offset: int, subsequences: Tensor) -> None:
        self._seed = seed
        self._subsequences = subsequences
        self._offsets = torch.full_like(subsequences, offset)
        self._spare_normals = torch.full(subsequences.shape, math.nan, dtype=torch.float32)

    def word(self, threads: Tensor) -> Tensor:
        """The next word of each of some threads, which are given by index."""
        offsets = self._offsets[threads]
        self._offsets[threads] = offsets + 1
        words = blocks(self._seed, offsets // WORDS_PER_BLOCK, self._subsequences[threads])
        return words.gather(0, (offsets % WORDS_PER_BLOCK)[None])[0]

    def uniform(self, threads: Tensor) -> Tensor:
        """As `curand_uniform`."""
        return uniform(self.word(threads))

    def normal(self, threads: Tensor) -> Tensor:
        """As `curand_normal`, which makes two numbers and keeps the second for the next call."""
        values = self._spare_normals[threads]
        self._spare_normals[threads] = math.nan
        has_none = values.isnan()
        drawing = threads[has_none]
        first, second = normal(torch.stack([self.word(drawing), self.word(drawing)]))
        values[has_none] = first
        self._spare_normals[drawing] = second
        return values
