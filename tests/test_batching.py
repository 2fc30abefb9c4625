import gc
import pickle
import weakref

import jax.numpy as jnp
import numpy as np
import pytest

import jaxpool
from jaxpool import Padded, Stage
from jaxpool.runtime import memory
from jaxpool.runtime.batching import bucket_size, run_chains
from jaxpool.runtime.results import Collector, Result, Results

traces = []


class Scale(Stage):
    factor: float = 1.0
    name: str = ""

    @classmethod
    def is_built_in(cls):
        return True  # A user's stage is traced twice for each compilation.

    def __call__(self, clip):
        traces.append(self.name)
        return clip.with_values(clip.values * self.factor)


class Total(Stage):
    offset: float = 0.0

    def __call__(self, clip):
        return clip.values.sum(axis=0) + self.offset


def sequences(lengths):
    rng = np.random.default_rng(0)
    return Results([rng.standard_normal((length, 3), np.float32) for length in lengths], 100.0)


def test_a_shared_beginning_is_traced_once_and_so_are_many_floats():
    clips, factors = sequences([5, 9, 30]), np.linspace(1, 2, 11).tolist()
    grid = [(factor, offset) for offset in (0.0, 10.0) for factor in factors]
    chains = [(Scale(3.0, "shared"), Scale(factor, "swept"), Total(offset)) for factor, offset in grid]
    results = run_chains([*chains, chains[0][:1], (), chains[0]], clips)
    for (factor, offset), result in zip(grid, results, strict=False):
        expected = [3 * factor * clip.sum(axis=0) + offset for clip in clips.values]
        np.testing.assert_allclose(result.values, expected, rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose(results[-3].values[1], 3 * clips.values[1], rtol=1e-6)
    np.testing.assert_array_equal(results[-2].values[2], clips.values[2])
    np.testing.assert_array_equal(results[-1].values, results[0].values)
    assert traces.count("shared") == 1
    assert traces.count("swept") == 2  # Eight lanes at a time, and the remaining three.


def test_other_floats_compile_nothing():
    for factor in (1.0, 2.0, 3.0):
        run_chains([(Scale(factor, "again"), Total())], sequences([5, 9]))
    assert traces.count("again") == 1


def test_a_hundred_lengths_cost_a_handful_of_compilations():
    clips = sequences(range(10, 1010, 10))
    [result] = run_chains([(Scale(1.0, "lengths"),)], clips)
    assert [len(clip) for clip in result.values] == list(range(10, 1010, 10))
    assert traces.count("lengths") <= 5


def test_a_few_short_clips_share_the_longer_ones_program():
    run_chains([(Scale(1.0, "few"),)], sequences([10, 100, 200] + [500] * 40))
    assert traces.count("few") == 1


@pytest.mark.parametrize("rate", [0.5, 100.0, 8000, 16_000, 44_100, 384_000])
def test_padding_at_most_doubles_a_long_clip(rate):
    for length in np.random.default_rng(0).integers(20_000, 10**8, 50):
        assert length <= bucket_size(length, rate) <= 2 * length + 1


def test_a_users_stage_may_call_lapack():
    class Singular(Stage):
        def __call__(self, clip: Padded):
            return jnp.linalg.svd(clip.values, compute_uv=False)

    clips = sequences([60] * 200)
    expected = [np.linalg.svd(clip, compute_uv=False) for clip in clips.values]
    np.testing.assert_allclose(run_chains([(Singular(),)], clips)[0].values, expected, rtol=1e-4)


def test_results_that_cannot_fit_are_refused_after_a_few_clips(monkeypatch):
    monkeypatch.setattr(memory, "available_bytes", lambda: 10**9)
    watch = memory.MemoryWatch(10_000)
    with pytest.raises(jaxpool.JaxpoolError, match=r"about 10\.0 GB.*fewer or shorter"):
        for _ in range(32):
            watch.add(10**6)


def test_one_long_clip_is_not_taken_for_the_rule(monkeypatch):
    monkeypatch.setattr(memory, "available_bytes", lambda: 10**9)
    watch = memory.MemoryWatch(10_000)
    watch.add(10**8)
    assert [watch.add(10**4) for _ in range(100)] == [None] * 100


def test_results_come_back_in_the_order_of_their_rows_without_the_missing_ones():
    collector, frames = Collector(5), np.zeros((2, 1))
    for row in (4, 0, 3):
        frames[:] = row  # A batch's buffer may be used again.
        collector.add(row, [Result(frames, 10.0), Result(frames[0], None)])
    kept, vectors = collector.results()
    assert [clip[0, 0] for clip in kept.values] == vectors.values[:, 0].tolist() == [0, 3, 4]
    with pytest.raises(jaxpool.JaxpoolError, match="differ in size"):
        collector.add(1, [Result(frames, 10.0), Result(np.zeros(2), None)])


def test_a_model_that_has_predicted_can_be_pickled_and_freed(tones):
    model = jaxpool.fit(jaxpool.load_config("mfcc"), tones)
    answers = jaxpool.predict(model, tones.clips[:1])
    again = jaxpool.predict(pickle.loads(pickle.dumps(model)), tones.clips[:1])
    np.testing.assert_array_equal(again.probabilities, answers.probabilities)
    alive = weakref.ref(model)
    del model
    gc.collect()
    assert alive() is None
