"""Spectro-temporal modulation: how fast, and how finely across bands, a spectrogram varies."""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpool.blocks import even_block, map_blocks
from jaxpool.errors import require
from jaxpool.padded import Padded
from jaxpool.stage import Stage

RATES = (0.0, 0.006, 0.012, 0.024, 0.048, 0.096, 0.192, 0.384)
SCALES = (0.0, 0.04, 0.08, 0.16, 0.32)

# A filter's deviation in frequency: a share of its centre, or a fixed one for the low-pass across bands.
_BANDWIDTH = 0.35
_SCALE_LOW_PASS = 0.02
# Gaussian tails are cut at this many deviations.
_TAIL = 4.5
# Clips of more frames than the first are filtered in blocks of the second.
_WHOLE = 1024
_BLOCK = 256


def modulation(
    frames: Padded,
    *,
    rates: tuple[float, ...] = RATES,
    scales: tuple[float, ...] = SCALES,
    step: int = 16,
    groups: int = 8,
) -> Padded:
    """Envelopes of a bank of two-dimensional Morlet filters, after Chi, Ru and Shamma (2005).

    A channel pairs a rate with a scale. Scales take both signs, for rising and falling patterns, except at
    rate 0, where the two are equal. Beyond its edges the spectrogram counts as zero.

    Args:
      frames: `[time, bands]` compressed power.
      rates: in cycles a frame, rising from 0, which is a low-pass at half the next rate.
      scales: in cycles a band, rising from 0.
      step: frames averaged into one row of the result; a power of two.
      groups: ranges of bands over which each envelope is averaged.

    Returns:
      `[ceil(time / step), channels * groups]`, ordered by rate, then signed scale, then group.
    """
    time, bands = frames.values.shape
    require(groups <= bands, f"groups must be at most the {bands} bands, not {groups}")
    steps, length = -(-time // step), (frames.length + step - 1) // step
    block = even_block(steps, max((_WHOLE if time <= _WHOLE else _BLOCK) // step, 1)) * step
    filters = [_TimeFilter.at(rate, low_pass=rates[1] / 2, step=step) for rate in rates]
    slow = tuple(each for each in filters if each.stride == step)
    fast = tuple(filters[len(slow) :])
    slow_reach = max(each.reach for each in slow) if time > block else 0
    fast_reach = max((each.reach for each in fast), default=0)
    margin = max(slow_reach, fast_reach)
    padded = jnp.pad(frames.values, ((margin, margin + step + -time % block), (0, 0)))
    across, grouping = _band_filters(bands, scales, groups)

    def envelopes(over_time: Array) -> Array:
        """`[steps, 2 outputs, bands]` real, then imaginary parts to `[steps, outputs, 2 band outputs]`."""
        real, imaginary = jnp.split(_product(over_time, across), 2, axis=1)
        (a, b), (c, d) = jnp.split(real, 2, axis=2), jnp.split(imaginary, 2, axis=2)
        return jnp.sqrt(jnp.concatenate([(a - d) ** 2 + (b + c) ** 2, (a + d) ** 2 + (b - c) ** 2], axis=2))

    def transform(first: ArrayLike) -> Array:
        start = first * step
        # Slow filters are about as long as a block. Fast ones need only the frames around each step.
        near = jax.lax.dynamic_slice_in_dim(padded, start + (margin - slow_reach), block + 2 * slow_reach)
        rows = [envelopes(_product(_time_filters(slow, block, step, slow_reach), near))]
        if fast:
            width = step + 2 * fast_reach
            size = block + (width - 1) // step * step
            near = jax.lax.dynamic_slice_in_dim(padded, start + (margin - fast_reach), size)
            runs = _runs(near, width, step)
            # Adding zero gives each run its own weights, so that XLA need not transpose the runs.
            weights = _time_filters(fast, step, step, fast_reach) + 0 * runs[:, :1, :1]
            outputs = envelopes(_product(weights, runs))
            ends = np.cumsum([step // each.stride for each in fast])
            rows += [part.mean(axis=1, keepdims=True) for part in jnp.split(outputs, ends[:-1], axis=1)]
        channels = _product(jnp.concatenate(rows, axis=1), grouping).reshape(block // step, -1)
        return channels[:, (len(scales) - 1) * groups :]

    rows = map_blocks(transform, rows=steps, block=block // step, length=length)
    return Padded.masked(rows, length, frames.rate / step)


class Modulation(Stage):
    """Turns a compressed spectrogram into a sequence of modulation envelopes. See `modulation`."""

    rates: tuple[float, ...] = RATES
    scales: tuple[float, ...] = SCALES
    step: int = 16
    groups: int = 8

    def __post_init__(self) -> None:
        for name, centres in (("rates", self.rates), ("scales", self.scales)):
            rising = len(centres) > 1 and centres[0] == 0 and (np.diff(centres) > 0).all()
            require(rising and centres[-1] <= 0.5, f"{name} must rise from 0 to at most 0.5")
        require(self.step >= 1 and self.step.bit_count() == 1, "step must be a power of two")
        require(self.groups >= 1, "groups must be at least 1")

    def __call__(self, clip: Padded) -> Padded:
        return modulation(clip, rates=self.rates, scales=self.scales, step=self.step, groups=self.groups)


class _TimeFilter(NamedTuple):
    """A Morlet filter along time, in cycles a frame, applied every `stride` frames."""

    centre: float
    width: float
    stride: int

    @classmethod
    def at(cls, rate: float, *, low_pass: float, step: int) -> "_TimeFilter":
        # An envelope varies more slowly than its carrier, so about one output a cycle is enough.
        stride = step
        while stride > 2 and stride * rate > 0.8:
            stride //= 2
        return cls(rate, _BANDWIDTH * rate or low_pass, stride)

    @property
    def reach(self) -> int:
        return math.ceil(_TAIL / (2 * math.pi * self.width))


def _runs(frames: Array, width: int, step: int) -> Array:
    """`[runs, width, bands]`: the frames from each multiple of `step` on. Slices are faster than a gather."""
    steps = frames.reshape(-1, step, frames.shape[1])
    count = len(steps) - (width - 1) // step
    parts = [steps[i : i + count, : width - first] for i, first in enumerate(range(0, width, step))]
    return jnp.concatenate(parts, axis=1)


def _morlet(offsets: np.ndarray, centre: float, width: float) -> np.ndarray:
    """A Gaussian of unit area times a complex wave, less its mean unless it is a low-pass."""
    deviations = 2 * np.pi * width * offsets
    gaussian = np.where(np.abs(deviations) < _TAIL, np.exp(-0.5 * deviations**2), 0)
    mean = np.exp(-0.5 * (centre / width) ** 2) if centre else 0
    return np.sqrt(2 * np.pi) * width * gaussian * (np.exp(2j * np.pi * centre * offsets) - mean)


@functools.cache
def _time_filters(filters: tuple[_TimeFilter, ...], size: int, step: int, reach: int) -> np.ndarray:
    """`[size / step, 2 outputs a step, size + 2 reach]`: real, then imaginary weights on a run of frames."""
    offsets = np.arange(-size - reach, size + reach)
    places = np.arange(size + 2 * reach) + size - np.arange(0, size, step)[:, None]
    rows = []
    for centre, width, stride in filters:
        taps = _morlet(offsets, centre, width).astype(np.complex64)
        rows += [taps[places - output] for output in range((stride - 1) // 2, step, stride)]
    weights = np.stack(rows, axis=1)
    return np.concatenate([weights.real, weights.imag], axis=1)


@functools.cache
def _band_filters(bands: int, scales: tuple[float, ...], groups: int) -> tuple[np.ndarray, np.ndarray]:
    """`[bands, 2 outputs]` real and imaginary weights, and the matrix that averages outputs into groups.

    The second takes rising, then falling envelopes to the falling scales above 0, then all rising ones.
    """
    columns, owners = [], []
    for index, scale in enumerate(scales):
        per_group = max(1, round(1.25 * scale * bands / groups))
        centres = (np.arange(groups * per_group) + 0.5) * bands / (groups * per_group) - 0.5
        columns.append(
            _morlet(np.arange(bands)[:, None] - centres, scale, _BANDWIDTH * scale or _SCALE_LOW_PASS)
        )
        owners += list(index * groups + np.repeat(np.arange(groups), per_group))
    weights = np.hstack(columns)
    members = np.eye(len(scales) * groups)[owners]
    means = members / members.sum(axis=0)
    grouping = np.block([[0 * means[:, groups:], means], [means[:, groups:], 0 * means]])
    return np.hstack([weights.real, weights.imag]).astype(np.float32), grouping.astype(np.float32)


def _product(left: ArrayLike, right: ArrayLike) -> Array:
    # Weak channels are differences of strong terms, and their logarithms are taken.
    return jnp.matmul(left, right, precision="highest")
