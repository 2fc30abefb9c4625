"""The constant-Q transform, an octave at a time on a signal whose rate is halved again and again."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpool.blocks import even_block, map_blocks
from jaxpool.errors import require
from jaxpool.frontends.spectrogram import log_power
from jaxpool.padded import Padded
from jaxpool.stage import FrontEnd

# The highest bin lies just under this share of the sample rate.
_TOP = 0.45

# Samples transformed at once, so that memory does not grow with the clip.
_BLOCK = 1 << 17

# A half-band low-pass filter. Octaves are analysed well under its cut-off, so it can be short.
_LOW_PASS_REACH = 11
_LOW_PASS = (
    np.sinc(np.arange(-_LOW_PASS_REACH, _LOW_PASS_REACH + 1) / 2) / 2 * np.kaiser(2 * _LOW_PASS_REACH + 1, 8)
)


def cqt_frequencies(rate: float, *, octaves: int = 8, bins_per_octave: int = 8) -> np.ndarray:
    """The centre of each bin of `constant_q` in Hz, lowest first."""
    return rate * _TOP * 2 ** (np.arange(-octaves * bins_per_octave, 0) / bins_per_octave)


def _window_widths(frequencies: np.ndarray) -> np.ndarray:
    """In samples, for one octave's `frequencies` in cycles a sample."""
    ratio = 2 ** (2 / len(frequencies))
    return (ratio + 1) / (ratio - 1) / frequencies


def _octave_filters(frequencies: np.ndarray, frame: int) -> np.ndarray:
    """`[rows, stride, outputs]`: filters over an odd number of rows of `stride` samples.

    The outputs are each bin's real part at the middle of the middle row, then the imaginary parts, then the
    middle row at half the rate. `frequencies` are one octave's, in cycles a sample.
    """
    widths = _window_widths(frequencies)
    stride = min(frame, 1 << int(np.log2(widths.min() / 2)))
    halo = int(np.ceil(max((widths.max() - stride) / 2, _LOW_PASS_REACH) / stride))
    times = np.arange(-halo * stride, (halo + 1) * stride)[:, None]

    offsets = times - stride / 2
    windows = np.where(np.abs(offsets) < widths / 2, np.cos(np.pi * offsets / widths) ** 2, 0)
    waves = windows / np.linalg.norm(windows, axis=0) * np.exp(2j * np.pi * frequencies * offsets)
    taps = np.arange(-_LOW_PASS_REACH, _LOW_PASS_REACH + 1)
    halving = np.interp(times - np.arange(0, stride, 2), taps, _LOW_PASS, left=0, right=0)
    return np.hstack([waves.real, waves.imag, halving]).reshape(2 * halo + 1, stride, -1).astype(np.float32)


def _power(samples: Array, frequencies: np.ndarray, hop: int) -> Array:
    """`[len(samples) // hop, octaves * bins]` for `[octaves, bins]` frequencies in cycles a sample."""
    frames, bins = len(samples) // hop, frequencies.shape[1]
    powers = []
    for octave, centres in enumerate(frequencies[::-1]):
        # The top two octaves both use the full rate.
        shrink = 1 << max(octave - 1, 0)
        filters = jnp.asarray(_octave_filters(centres * shrink, hop // shrink))
        rows = samples.reshape(1, -1, filters.shape[1])
        outputs = jax.lax.conv_general_dilated(
            rows, filters, (1,), "SAME", dimension_numbers=("NWC", "WIO", "NWC"), precision="highest"
        )
        real, imaginary, halved = jnp.split(outputs, [bins, 2 * bins], axis=-1)
        powers.append(shrink * (real**2 + imaginary**2).reshape(frames, -1, bins).mean(axis=1))
        if octave:
            samples = halved.ravel()
    return jnp.hstack(powers[::-1])


def constant_q(clip: Padded, *, octaves: int = 8, bins_per_octave: int = 8, hop: int = 256) -> Padded:
    """Constant-Q power (Brown, 1991), with the Hann windows of `librosa.cqt`. Unit white noise gives 1.

    High bins have windows far shorter than a frame. Each frame holds the mean power of enough overlapping
    windows to cover it, so no click falls between frames.

    Args:
      clip: `[time]` samples.
      octaves: how many, down from 0.45 of the sample rate; see `cqt_frequencies`.
      bins_per_octave: sets Q, the cycles in a window, to about 1.44 times itself.
      hop: samples in a frame; a power of two, and at least `2 ** (octaves - 1)`.

    Returns:
      `[ceil(time / hop), octaves * bins_per_octave]`, lowest bin first.
    """
    frequencies = cqt_frequencies(1, octaves=octaves, bins_per_octave=bins_per_octave).reshape(octaves, -1)
    frames, length = -(-len(clip.values) // hop), (clip.length + hop - 1) // hop
    block = even_block(frames, max(_BLOCK // hop, 1))
    # Frames on each side of a block that the longest window and the low-pass filters can reach.
    margin = int(
        np.ceil((_window_widths(frequencies[0])[0] / 2 + _LOW_PASS_REACH * 2 ** (octaves - 2)) / hop)
    )
    padded = jnp.pad(
        clip.values, (margin * hop, (frames + -frames % block + margin) * hop - len(clip.values))
    )

    def transform(first: ArrayLike) -> Array:
        samples = jax.lax.dynamic_slice_in_dim(padded, first * hop, (block + 2 * margin) * hop)
        return _power(samples, frequencies, hop)[margin:-margin]

    return Padded.masked(
        map_blocks(transform, rows=frames, block=block, length=length), length, clip.rate / hop
    )


def log_constant_q(
    clip: Padded, *, octaves: int = 8, bins_per_octave: int = 8, hop: int = 256, floor: ArrayLike = 1e-3
) -> Padded:
    """log(1 + power / floor), for the `constant_q` power of the clip scaled to a root mean square of 1."""
    power = constant_q(clip, octaves=octaves, bins_per_octave=bins_per_octave, hop=hop)
    return log_power(power, clip, floor)


class LogConstantQ(FrontEnd):
    """A non-negative log constant-Q spectrogram. See `constant_q` and `log_constant_q` for the settings."""

    octaves: int = 8
    bins_per_octave: int = 8
    hop: int = 256
    floor: float = 1e-3

    def __post_init__(self) -> None:
        require(self.octaves >= 1, f"octaves must be at least 1, not {self.octaves}")
        require(self.bins_per_octave >= 4, f"bins_per_octave must be at least 4, not {self.bins_per_octave}")
        least = 1 << (self.octaves - 1)
        require(
            self.hop >= least and self.hop.bit_count() == 1,
            f"hop must be a power of two, at least {least} for {self.octaves} octaves, not {self.hop}",
        )
        require(self.floor > 0, f"floor must be above 0, not {self.floor}")

    def __call__(self, clip: Padded) -> Padded:
        return log_constant_q(
            clip, octaves=self.octaves, bins_per_octave=self.bins_per_octave, hop=self.hop, floor=self.floor
        )
