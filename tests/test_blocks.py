import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxpool import Padded
from jaxpool.blocks import even_block, map_blocks
from jaxpool.frontends.spectrogram import spectrogram


def numbered(length, rows=10, block=3):
    return map_blocks(lambda first: 1 + first + jnp.arange(block), rows=rows, block=block, length=length)


@pytest.mark.parametrize(("length", "computed"), [(1, 3), (3, 3), (4, 6), (10, 10)])
def test_only_blocks_of_nothing_but_padding_are_skipped(length, computed):
    assert jax.jit(numbered)(length).tolist() == [*range(1, computed + 1), *[0] * (10 - computed)]


def test_a_batch_skips_what_its_longest_clip_skips():
    batched = jax.vmap(jax.vmap(numbered))
    lengths = np.array([[1, 2], [5, 1]])
    assert (batched(lengths) == numbered(5)).all()
    assert "cond[" in str(jax.make_jaxpr(batched)(lengths))


def test_blocks_are_few_and_even():
    for rows, most in np.random.default_rng(0).integers(1, 3000, (100, 2)):
        block, fewest = even_block(rows, most), -(-rows // most)
        assert block <= most and 0 <= block * fewest - rows < fewest


def test_gradients_pass_through_the_blocks():
    def energy(samples, length):
        return spectrogram(Padded(samples, length, 16_000), window=32, hop=16, bands=4).values.sum()

    slope = jax.jit(jax.vmap(jax.grad(energy)))
    samples, lengths = np.random.default_rng(0).standard_normal((2, 8000), np.float32), np.full(2, 8000)
    padded = slope(np.pad(samples, ((0, 0), (0, 50_000))), lengths)
    np.testing.assert_allclose(padded[:, :8000], slope(samples, lengths), rtol=1e-3, atol=1e-4)
