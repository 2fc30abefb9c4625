"""The nearest words of each frame, and sums over the frames that chose each word."""

import functools

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxpool.blocks import map_frames
from jaxpool.solver import lane_by_lane

# Frames searched at once: their distances stay in the cache, and memory does not grow with the clip.
_BLOCK = 1024
# Words in a group. Taking each group's least distance is several times faster than `argmin` over them all.
_GROUP = 40


def _least(values: Array, count: int) -> tuple[Array, Array]:
    """The rows of each column's `count` least values, and those values; both `[count, columns]`."""
    rows = jax.lax.broadcasted_iota(jnp.float32, values.shape, 0)

    def take(rest: Array, _: None) -> tuple[Array, tuple[Array, Array]]:
        least = rest.min(axis=0)
        row = jnp.where(rest == least, rows, len(values) - 1).min(axis=0)
        return jnp.where(rows == row, jnp.inf, rest), (row.astype(jnp.int32), least)

    return jax.lax.scan(take, values, length=count)[1]


def _search(frames: Array, table: Array, length: ArrayLike | None, *, count: int) -> tuple[Array, Array]:
    """For each frame x, the rows of `table` whose products with [x, 1] are least, and those products."""

    def search_block(block: Array) -> tuple[Array, Array]:
        extended = jnp.pad(block, ((0, 0), (0, 1)), constant_values=1)
        scores = jnp.matmul(table, extended.T, precision="highest").reshape(-1, _GROUP, len(block))
        # The nearest `count` words lie in the nearest `count` groups.
        groups, _ = _least(scores.min(axis=1), min(count, len(scores)))
        candidates = jnp.take_along_axis(scores, groups[:, None], axis=0, mode="promise_in_bounds")
        places, least = _least(candidates.reshape(-1, len(block)), count)
        chosen = jnp.take_along_axis(groups, places // _GROUP, axis=0, mode="promise_in_bounds")
        return (chosen * _GROUP + places % _GROUP).T, least.T

    return map_frames(search_block, frames, most=_BLOCK, length=length)


def nearest_words(
    frames: Array, words: Array, *, count: int = 1, length: ArrayLike | None = None
) -> tuple[Array, Array]:
    """Finds each frame's nearest words by exhaustive search. No gradient flows through it.

    Args:
      frames: `[time, features]`.
      words: `[words, features]`.
      count: how many to find; at most the number of words.
      length: where only padding follows, whose results mean nothing.

    Returns:
      The words' indices and their squared Euclidean distances, both `[time, count]`, nearest first.
    """
    frames, words = jax.lax.stop_gradient((frames, words))
    # Measuring from the words' mean keeps a large offset from swallowing the distances.
    origin = words.mean(axis=0)
    frames, words = frames - origin, words - origin
    # [-2w, |w|²]·[x, 1] is the squared distance less |x|². Words that fill the last group are out of reach.
    spare = -len(words) % _GROUP
    squares = jnp.pad(jnp.sum(words**2, axis=1), (0, spare), constant_values=1e37)
    table = jnp.column_stack([jnp.pad(-2 * words, ((0, spare), (0, 0))), squares])
    ids, least = lane_by_lane(functools.partial(_search, count=count))(frames, table, length)
    return jnp.minimum(ids, len(words) - 1), jnp.maximum(least + jnp.sum(frames**2, 1, keepdims=True), 0)


def exact_sums(values: Array, places: Array, size: int, *, bound: ArrayLike) -> Array:
    """`jax.ops.segment_sum` in fixed point, as float sums on a GPU differ from run to run.

    Args:
      values: `[items, ...]`.
      places: `[items]`, the sum that each item goes to; none, if it is `size` or more.
      size: how many sums.
      bound: what no sum exceeds in magnitude, for all columns or for each; above 0. Values are rounded to
        about `bound / 2^30`.
    """
    # A power of two leaves whole numbers exact.
    unit = jnp.ldexp(jnp.ones((), values.dtype), jnp.frexp(jnp.asarray(bound, values.dtype))[1] - 30)
    return jax.ops.segment_sum(jnp.round(values / unit).astype(jnp.int32), places, size) * unit
