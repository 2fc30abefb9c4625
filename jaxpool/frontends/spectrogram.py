"""The short-time power spectrum that every front end starts from."""

import functools
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpool.blocks import even_block, map_blocks
from jaxpool.errors import require
from jaxpool.padded import Padded
from jaxpool.stage import FrontEnd, Stage

# Frames transformed at once, so that memory does not grow with the clip.
_BLOCK = 1024
_BANDS_AT_ONCE = 96


def band_power(
    samples: Array,
    window: np.ndarray,
    bank: np.ndarray,
    *,
    hop: int,
    frames: int,
    length: ArrayLike | None = None,
) -> Array:
    """Power in each band of a filter bank, frame by frame.

    Frame t is centred on sample `t * hop`; samples outside the clip count as zero.

    Args:
      samples: `[time]`.
      window: `[width]`, no wider than the FFT.
      bank: `[fft // 2 + 1, bands]` weights on the power of each FFT bin; its shape sets the FFT's size.
      hop: samples between frames.
      frames: how many frames to return.
      length: how many of them are needed. The others may be left as zeros.

    Returns:
      `[frames, bands]`.
    """
    width, fft = len(window), 2 * (len(bank) - 1)
    block = even_block(frames, _BLOCK)
    padded = jnp.pad(samples, (width // 2, max(0, (frames + -frames % block) * hop + width - len(samples))))

    def transform(first: ArrayLike) -> Array:
        starts = (first + jnp.arange(block)) * hop
        pieces = jax.vmap(lambda start: jax.lax.dynamic_slice(padded, (start,), (width,)))(starts)
        spectrum = jnp.fft.rfft(pieces * window, fft)
        parts = []
        for bins, weights in _diagonal_blocks(bank):
            part = spectrum[:, bins]
            parts.append(jnp.matmul(part.real**2 + part.imag**2, weights, precision="highest"))
        return jnp.concatenate(parts, axis=1)

    return map_blocks(transform, rows=frames, block=block, length=length)


def _diagonal_blocks(bank: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """Runs of bands with only the bins that they use. Most of a bank is zeros."""
    for weights in np.array_split(bank, -(-bank.shape[1] // _BANDS_AT_ONCE), axis=1):
        used = np.count_nonzero(weights, axis=1) > 0
        bins = slice(used.argmax(), len(used) - used[::-1].argmax())
        yield bins, weights[bins]


def log_power(power: Padded, samples: Padded | None, floor: ArrayLike) -> Padded:
    """log(1 + power / floor), as if the clip's `samples`, where given, had a root mean square of 1."""
    level = 1.0 if samples is None else jnp.maximum(jnp.sum(samples.values**2) / samples.length, 1e-18)
    return Padded(jnp.log1p(power.values / level / floor), power.length, power.rate)


def band_edges(bands: int) -> np.ndarray:
    """`[bands + 2]` fractions of the sample rate that, at 16 kHz, span 30 Hz to 8 kHz evenly in mel."""
    lowest, knee = 30 / 16_000, 700 / 16_000
    return knee * np.expm1(np.linspace(np.log1p(lowest / knee), np.log1p(0.5 / knee), bands + 2))


@functools.cache
def spectrogram_tables(window: int, bands: int) -> tuple[np.ndarray, np.ndarray]:
    """A Hann window of unit energy, and `[fft // 2 + 1, bands]` triangles on `band_edges`.

    Each triangle sums to 1, and none is narrower than an FFT bin.
    """
    taper = np.hanning(window + 2)[1:-1]
    fft = 1 << (window - 1).bit_length()
    edges = band_edges(bands)
    offsets = np.fft.rfftfreq(fft)[:, None] - edges[1:-1]
    widths = np.maximum(np.diff(edges), 1 / fft)
    weights = np.maximum(0, np.minimum(1 + offsets / widths[:-1], 1 - offsets / widths[1:]))
    taper, weights = taper / np.linalg.norm(taper), weights / weights.sum(axis=0)
    return taper.astype(np.float32), weights.astype(np.float32)


def spectrogram(clip: Padded, *, window: int = 400, hop: int = 96, bands: int = 64) -> Padded:
    """Mel power whose windows and bands scale with the sample rate. Unit white noise gives 1 in each band.

    Args:
      clip: `[time]` samples.
      window: samples in a Hann window.
      hop: samples between frames.
      bands: how many; see `spectrogram_tables`.

    Returns:
      `[ceil(time / hop), bands]`.
    """
    taper, bank = spectrogram_tables(window, bands)
    frames, length = -(-len(clip.values) // hop), (clip.length + hop - 1) // hop
    power = band_power(clip.values, taper, bank, hop=hop, frames=frames, length=length)
    return Padded.masked(power, length, clip.rate / hop)


class Spectrogram(FrontEnd):
    """Mel power. `window` and `hop` are in samples, so the working rate scales them. See `spectrogram`."""

    window: int = 400
    hop: int = 96
    bands: int = 64

    def __post_init__(self) -> None:
        require(self.window >= 16, "window must be at least 16 samples")
        require(self.hop >= 1 and self.bands >= 1, "hop and bands must be at least 1")

    def __call__(self, clip: Padded) -> Padded:
        return spectrogram(clip, window=self.window, hop=self.hop, bands=self.bands)


class FourthRoot(Stage):
    """Compresses power much as loudness does. Unlike a logarithm, it needs no floor under silence."""

    def __call__(self, clip: Padded) -> Padded:
        return clip.with_values(jnp.sqrt(jnp.sqrt(jnp.abs(clip.values))))
