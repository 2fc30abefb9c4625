"""Frames to histograms of audio words, one for each segment."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpool.compact import Compact, CompactSource
from jaxpool.encoders.kmeans import kmeans
from jaxpool.encoders.nearest import exact_sums, nearest_words
from jaxpool.errors import require
from jaxpool.examples import Examples
from jaxpool.padded import Padded
from jaxpool.stage import learned, static

_ASSIGNMENTS = ("hard", "multiple", "soft")
# More training frames than this for each word hardly move it.
_MOST_FRAMES_A_WORD = 500


def segment_histograms(votes: Padded, ids: Array, *, words: int, segment: int = 40, hop: int = 40) -> Compact:
    """Adds up each word's votes over segments of frames. The last segment may be shorter.

    Args:
      votes: `[time, n]`, each from 0 to 1.
      ids: `[time, n]`, the word that each vote is for; distinct within a frame.
      words: the size of the codebook.
      segment: frames in a segment.
      hop: frames between the starts of segments; at most `segment`.

    Returns:
      `[segments, words]` without the unused words' columns; `compact.expand` puts them back.
    """
    kept = min(words, ids.size)
    used = jnp.zeros(words, jnp.int32).at[jnp.where(votes.mask, ids, words)].set(1, mode="drop")
    slots = jnp.where(used, jnp.cumsum(used) - 1, kept)

    rows = 1 + -(-max(len(ids) - segment, 0) // hop)
    length = 1 + (jnp.maximum(votes.length - segment, 0) + hop - 1) // hop
    # A frame lies in the last segment that starts at or before it and, with overlap, in some before that.
    times = jnp.arange(len(ids))[:, None]
    owners = times // hop - jnp.arange(-(-segment // hop))[:, None, None]
    inside = votes.mask & (owners >= 0) & (owners < length) & (times < owners * hop + segment)
    places = jnp.where(inside, owners * kept + slots[ids], rows * kept)
    counts = exact_sums(
        jnp.broadcast_to(votes.values, places.shape).ravel(), places.ravel(), rows * kept, bound=segment
    )
    return Compact(Padded(counts.reshape(rows, kept), length, votes.rate / hop), slots, kept)


class Codebook(CompactSource):
    """Learns words by k-means, and turns `[time, features]` frames into `[segments, words]` histograms.

    Attributes:
      words: the size of the codebook.
      segment: frames in a segment.
      hop: frames between the starts of segments. None is no overlap.
      assignment: a frame gives one vote to its nearest word ("hard") or to each of its nearest `neighbours`
        ("multiple"), or shares one among those in proportion to exp(−distance² / 2σ²) ("soft").
      neighbours: how many words a frame votes for, unless the assignment is hard.
      sigma: σ of soft assignment, in the frames' units.
      passes: the least number of visits that k-means pays a training frame, on average.
    """

    words: int = 2000
    segment: int = 40
    hop: int | None = None
    assignment: str = "hard"
    neighbours: int = 5
    sigma: float = 1.0
    passes: float = static(default=1.5)
    centres: Array | np.ndarray | None = learned()

    def __post_init__(self) -> None:
        for name in ("words", "segment", "neighbours", "passes"):
            require(getattr(self, name) >= 1, f"{name} must be at least 1, not {getattr(self, name)}")
        require(
            self.hop is None or 1 <= self.hop <= self.segment,
            f"hop must be from 1 to segment ({self.segment}), not {self.hop}",
        )
        require(
            self.assignment in _ASSIGNMENTS,
            f"assignment must be one of {_ASSIGNMENTS}, not {self.assignment!r}",
        )
        require(self.sigma > 0, f"sigma must be above 0, not {self.sigma}")

    def fit(self, examples: Examples) -> Self:
        require(examples.inputs[0].ndim == 2, "Codebook needs sequences of frames: put it before the pooling")
        frames, _ = examples.sample_frames(_MOST_FRAMES_A_WORD * self.words)
        return self.replace(centres=np.asarray(kmeans(frames, self.words, passes=self.passes)))

    def compact(self, clip: Padded) -> Compact:
        assert self.centres is not None, "Codebook must be fitted first"
        count = 1 if self.assignment == "hard" else min(self.neighbours, self.words)
        ids, distances = nearest_words(
            clip.values, jnp.asarray(self.centres), count=count, length=clip.length
        )
        soft = self.assignment == "soft"
        votes = jax.nn.softmax(-distances / (2 * self.sigma**2)) if soft else jnp.ones_like(distances)
        return segment_histograms(
            clip.with_values(votes), ids, words=self.words, segment=self.segment, hop=self.hop or self.segment
        )
