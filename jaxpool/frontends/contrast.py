"""Summaries of modulation envelopes that heed the contrast between channels more than their level."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpool.errors import require
from jaxpool.frontends.covariance import log_covariance
from jaxpool.frontends.modulation import SCALES
from jaxpool.padded import Padded
from jaxpool.stage import Stage

# Added to envelopes before their logarithm, so that silent moments add no noise.
_ENVELOPE_FLOOR = 0.01


def log_contrast(
    statistics: Array, *, groups: int = 8, floor: ArrayLike = 3e-3, share: ArrayLike = 0.7
) -> Array:
    """Logarithms of pooled envelopes, each less a `share` of their mean in its group of bands.

    The mean is mostly the group's level, which tells of the microphone and the distance as much as of the
    source. With a share of 1 this resembles the normalised scattering of Andén and Mallat (2014).

    Args:
      statistics: `[any * groups]`, not negative, with the group varying fastest.
      groups: as given to `modulation`.
      floor: added before the logarithm.
      share: from 0 to 1.
    """
    require(len(statistics) % groups == 0, f"{groups} groups do not divide {len(statistics)} features")
    logs = jnp.log(jnp.abs(statistics) + floor).reshape(-1, groups)
    return (logs - share * logs.mean(axis=0)).ravel()


class LogContrast(Stage):
    """Compresses pooled modulation envelopes and discounts each group's level. See `log_contrast`."""

    groups: int = 8
    floor: float = 3e-3
    share: float = 0.7

    def __post_init__(self) -> None:
        require(self.groups >= 1, "groups must be at least 1")
        require(self.floor > 0, "floor must be positive")

    def __call__(self, clip: Array) -> Array:
        return log_contrast(clip, groups=self.groups, floor=self.floor, share=self.share)


def channel_correlation(
    envelopes: Padded, *, scales: int = len(SCALES), groups: int = 8, parts: int = 2, floor: ArrayLike = 0.1
) -> Array:
    """Which kinds of modulation come at the same moments, such as the click and the ring of a strike.

    Each log envelope is taken less the mean over channels. There is then one series for each channel at rate
    0, one for each other rate (the mean over scales) and one for each signed scale (the mean over those
    rates). The result is the matrix logarithm of their correlation over time.

    Args:
      envelopes: `[time, channels * groups]` from `modulation`.
      scales: how many were given to `modulation`.
      groups: as given to `modulation`.
      parts: ranges of the spectrum, each with a matrix of its own. It must divide `groups`.
      floor: added to each eigenvalue.

    Returns:
      `[parts * series * (series + 1) / 2]`, the upper triangles by rows.
    """
    time, features = envelopes.values.shape
    fits = features % groups == 0 and (features // groups - scales) % (2 * scales - 1) == 0
    require(fits, f"{features} features are not from a Modulation of {scales} scales and {groups} groups")
    logs = jnp.log(jnp.abs(envelopes.values) + _ENVELOPE_FLOOR).reshape(time, -1, parts, groups // parts)
    marginals = _marginals(features // groups, scales)
    series = jnp.einsum("tcp,cs->pts", logs.mean(axis=3), marginals, precision="highest") * envelopes.mask
    series = (series - series.sum(axis=1, keepdims=True) / envelopes.length) * envelopes.mask
    series /= jnp.sqrt(jnp.sum(series**2, axis=1, keepdims=True) + 1e-6)
    return jax.vmap(lambda part: log_covariance(part, 1, floor=floor))(series).ravel()


class ChannelCorrelation(Stage):
    """Pools modulation envelopes into the correlation of their channels. See `channel_correlation`."""

    scales: int = len(SCALES)
    groups: int = 8
    parts: int = 2
    floor: float = 0.1

    def __post_init__(self) -> None:
        require(min(self.scales, self.groups, self.parts) >= 1, "scales, groups and parts must be at least 1")
        require(self.groups % self.parts == 0, "parts must divide groups")
        require(self.floor > 0, "floor must be positive")

    def __call__(self, clip: Padded) -> Array:
        return channel_correlation(
            clip, scales=self.scales, groups=self.groups, parts=self.parts, floor=self.floor
        )


def _marginals(channels: int, scales: int) -> np.ndarray:
    """`[channels, series]` weights that give each series of `channel_correlation`."""
    contrasts = np.eye(channels, dtype=np.float32) - 1 / channels
    moving = contrasts[:, scales:].reshape(channels, -1, 2 * scales - 1)
    return np.hstack([contrasts[:, :scales], moving.mean(axis=2), moving.mean(axis=1)])
