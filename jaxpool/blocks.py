"""Long clips, a block at a time: memory stays bounded, and blocks of nothing but padding are skipped."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike


def map_blocks(
    transform: Callable[[ArrayLike], Any], *, rows: int, block: int, length: ArrayLike | None
) -> Any:
    """Joins `transform(first)`, which gives the `block` rows from `first` on, into `rows` rows.

    Blocks that begin at or after `length`, if it is given, may be left as zeros.
    """
    if rows <= block:
        return jax.tree.map(lambda part: part[:rows], transform(0))
    transform = jax.jit(transform, inline=True)  # Traced once, for its shape and for the loop.
    firsts, needed = (
        jnp.arange(0, rows, block),
        _longest_in_batch(jnp.asarray(rows if length is None else length)),
    )
    shapes = jax.eval_shape(transform, firsts[0])

    def skip(_: Array) -> Any:
        return jax.tree.map(jnp.zeros_like, shapes)

    parts = jax.lax.map(lambda first: jax.lax.cond(first < needed, transform, skip, first), firsts)
    return jax.tree.map(lambda part: part.reshape(-1, *part.shape[2:])[:rows], parts)


def map_frames(
    transform: Callable[[Array], Any], frames: Array, *, most: int, length: ArrayLike | None
) -> Any:
    """`map_blocks` for a `transform` that treats each row apart, in blocks of at most `most` rows."""
    block = even_block(len(frames), most)
    padded = jnp.pad(frames, ((0, -len(frames) % block), (0, 0)))

    def from_row(first: ArrayLike) -> Any:
        return transform(jax.lax.dynamic_slice_in_dim(padded, first, block))

    return map_blocks(from_row, rows=len(frames), block=block, length=length)


def even_block(rows: int, most: int) -> int:
    """The size of the fewest equal blocks, of at most `most`, that cover `rows`."""
    return -(-rows // -(-rows // most))


@jax.custom_batching.custom_vmap
def _longest_in_batch(length: Array) -> Array:
    """One length for all lanes of a `vmap`. A condition that differed among them would run both ways."""
    return length


@_longest_in_batch.def_vmap
def _(lanes: int, batched: Any, lengths: Array) -> tuple[Array, bool]:
    return _longest_in_batch(lengths.max()), False
