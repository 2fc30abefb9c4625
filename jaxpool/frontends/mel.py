"""Mel spectrograms of 25 ms frames, 10 ms apart, at any sample rate."""

import numpy as np
from jax.typing import ArrayLike

from jaxpool.errors import require
from jaxpool.frontends.spectrogram import band_power, log_power
from jaxpool.padded import Padded
from jaxpool.stage import FrontEnd

_WINDOW_SECONDS = 0.025
_HOP_SECONDS = 0.010

# Slaney's scale is linear up to 1 kHz, which is 15 mel, and logarithmic from there.
_KNEE_HZ = 1000.0
_KNEE_MEL = 15.0
_LOG_STEP = np.log(6.4) / 27


def _band_edges(bands: int, top: float) -> np.ndarray:
    """`[bands + 2]` frequencies from 0 to `top` Hz, evenly spaced in mel."""
    top_mel = _KNEE_MEL * min(top / _KNEE_HZ, 1) + np.log(max(top / _KNEE_HZ, 1)) / _LOG_STEP
    mels = np.linspace(0, top_mel, bands + 2)
    return _KNEE_HZ * np.where(mels < _KNEE_MEL, mels / _KNEE_MEL, np.exp(_LOG_STEP * (mels - _KNEE_MEL)))


def _window_width(rate: float) -> int:
    return 2 * round(rate * _WINDOW_SECONDS / 2)


def mel_bank(rate: float, *, bands: int, top: float | None = None, fft: int | None = None) -> np.ndarray:
    """Triangular filters of unit area on Slaney's mel scale, as in `librosa.filters.mel`.

    Args:
      rate: samples a second.
      bands: how many filters.
      top: where the last filter ends, in Hz; at most half the rate, which is the default.
      fft: the FFT's size. By default the least power of two that holds 25 ms and leaves no filter empty.

    Returns:
      `[fft // 2 + 1, bands]`.
    """
    edges = _band_edges(bands, min(top or rate / 2, rate / 2))
    if fft is None:
        fft = 1 << max(_window_width(rate) - 1, int(rate / edges[2])).bit_length()
    bins = np.fft.rfftfreq(fft, 1 / rate)[:, None]
    low, centre, high = edges[:-2], edges[1:-1], edges[2:]
    triangles = np.minimum((bins - low) / (centre - low), (high - bins) / (high - centre))
    return (np.maximum(triangles, 0) * 2 / (high - low)).astype(np.float32)


def frame_power(clip: Padded, bank: np.ndarray) -> Padded:
    """Power in the bands of `bank`, `[fft // 2 + 1, bands]`, under a 25 ms Hann window every 10 ms.

    As in librosa, frames are centred and a clip of n samples has `1 + n // hop` of them.
    """
    hop = round(clip.rate * _HOP_SECONDS)
    window = np.hanning(_window_width(clip.rate) + 1)[:-1].astype(np.float32)
    frames, length = 1 + len(clip.values) // hop, 1 + clip.length // hop
    power = band_power(clip.values, window, bank, hop=hop, frames=frames, length=length)
    return Padded.masked(power, length, clip.rate / hop)


def log_mel(clip: Padded, *, bands: int = 70, floor: ArrayLike = 1.0, unit_rms: bool = True) -> Padded:
    """log(1 + mel power / floor): a log-mel spectrogram that is never negative.

    Args:
      clip: `[time]` samples.
      bands: mel bands from 0 Hz to half the rate.
      floor: the power below which the scale turns from logarithmic to linear.
      unit_rms: whether to scale the clip to a root mean square of 1 first.

    Returns:
      `[frames, bands]`, about 100 frames a second.
    """
    return log_power(frame_power(clip, mel_bank(clip.rate, bands=bands)), clip if unit_rms else None, floor)


class LogMel(FrontEnd):
    """A non-negative log-mel spectrogram. See `log_mel` for the settings."""

    bands: int = 70
    floor: float = 1.0
    unit_rms: bool = True

    def __post_init__(self) -> None:
        require(self.bands >= 1, f"bands must be at least 1, not {self.bands}")
        require(self.floor > 0, f"floor must be above 0, not {self.floor}")

    def __call__(self, clip: Padded) -> Padded:
        return log_mel(clip, bands=self.bands, floor=self.floor, unit_rms=self.unit_rms)
