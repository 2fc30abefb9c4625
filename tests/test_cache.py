import os
import sys
import time
import types
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
import soundfile

import jaxpool
from jaxpool import own_code
from jaxpool.data.clips import FileClip
from jaxpool.runtime import traces
from jaxpool.runtime.cache import Store


@pytest.fixture
def run(tone_folder, tmp_path, monkeypatch):
    """Evaluates with an empty cache of its own; returns the confidences and how many files were decoded."""
    monkeypatch.setenv("JAXPOOL_CACHE", str(tmp_path / "cache"))
    reads, read = [], FileClip.read
    monkeypatch.setattr(FileClip, "read", lambda clip: reads.append(clip) or read(clip))

    def run(changes=None, cache=True):
        reads.clear()
        recipe = jaxpool.configure(jaxpool.load_config("mfcc"), changes or {})
        evaluation = jaxpool.evaluate(recipe, jaxpool.load_dataset(tone_folder), folds=2, cache=cache)
        return evaluation.confidence.tolist(), len(reads)

    return run


def test_features_are_keyed_by_content_and_settings(run, tone_folder, tmp_path):
    fresh, _ = run(cache=False)
    assert not (tmp_path / "cache").exists()
    assert run() == (fresh, 30)
    assert run() == (fresh, 0)
    assert run({"classifier.kernel": "linear"})[1] == 0
    assert run({"input.rate": 8000})[1] == 30

    path = tone_folder / "low/0.wav"
    before = path.stat()
    soundfile.write(path, soundfile.read(path)[0][::-1], 16_000, "FLOAT")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert run()[1] == 1


def test_a_corrupt_or_unusable_cache_costs_only_time(run, tmp_path, monkeypatch):
    fresh, _ = run()
    flipped, cut, empty, swapped, other, *_ = (tmp_path / "cache/features").iterdir()
    flipped.write_bytes(flipped.read_bytes()[:-30] + b"\xff" * 30)
    cut.write_bytes(cut.read_bytes()[:100])
    empty.write_bytes(b"")
    swapped.write_bytes(other.read_bytes())
    assert run() == (fresh, 4)
    assert run() == (fresh, 0)
    monkeypatch.setenv("JAXPOOL_CACHE", str(other))
    assert run() == (fresh, 30)


class Own(jaxpool.Stage):
    def __call__(self, clip):
        return clip


def test_a_users_stage_is_never_cached(run):
    changes = {"mfcc.mfcc": (jaxpool.MFCC(), Own())}
    assert [run(changes)[1] for _ in range(2)] == [30, 30]


def test_the_version_of_a_users_code_follows_its_imports(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "modules", dict(sys.modules))
    monkeypatch.setattr(own_code, "_STARTED", time.time() + 600)
    helper = sys.modules["helper"] = types.ModuleType("helper")
    helper.__file__ = str(tmp_path / "helper.py")

    def version(factor):
        (tmp_path / "helper.py").write_text(f"FACTOR = {factor}")
        return own_code.code_version([Own])

    assert version(1) == version(1) != version(2)
    assert (
        len({own_code.code_version([type("InANotebook", (), {"__module__": "nowhere"})]) for _ in range(2)})
        == 2
    )
    monkeypatch.setattr(own_code, "_STARTED", 0)  # Edited since it was imported.
    assert version(1) != version(1)


def test_a_trace_is_reused_for_the_same_settings_only(tmp_path, monkeypatch):
    monkeypatch.setattr(traces, "_store", Store(tmp_path))
    clip, traced = jaxpool.Padded.whole(np.arange(6.0).reshape(3, 2), 50.0), []

    def run(stage):
        return jax.jit(lambda *given: traces.call_remembered(lambda s, c: traced.append(1) or s(c), *given))(
            stage, clip
        )

    for order in (1, 1, 2, 1):
        result = run(jaxpool.Chi2Map(order=order))
        assert result.rate == 50
        np.testing.assert_allclose(result.values, jaxpool.Chi2Map(order=order)(clip).values, atol=1e-6)
    assert len(traced) == 2


def test_the_least_recently_used_entries_go_first(tmp_path):
    for age, key in enumerate("abc"):
        Store(tmp_path).put(key, {"x": np.zeros(1000, np.uint8)})
        os.utime(tmp_path / f"{key}.entry", (age, age))
    store = Store(tmp_path, limit=2500)
    store.get("a")
    store.put("d", {"x": np.zeros(1000, np.uint8)})
    store.trim()
    assert sorted(path.stem for path in tmp_path.iterdir()) == ["a", "d"]


def test_concurrent_writers_never_show_half_an_entry(tmp_path):
    def write_and_read(value):
        Store(tmp_path).put("key", {"x": np.full(50_000, value)})
        return len(set(Store(tmp_path).get("key")["x"].tolist()))

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(write_and_read, range(40))) == {1}


def test_a_half_written_compilation_is_replaced_without_a_word(start, tone_folder, tmp_path):
    def train():
        flags = "--config=gmm", f"--data={tone_folder}", f"--model={tmp_path}/model", "--nocache"
        process = start("train", *flags, env={"JAXPOOL_CACHE": str(tmp_path)})
        assert "cache" not in process.communicate()[1] and process.returncode == 0

    train()
    [entry] = (tmp_path / "compiled").glob("*fit_mixture*-cache")
    size = entry.stat().st_size
    os.truncate(entry, size // 2)
    train()
    assert entry.stat().st_size > 0.9 * size
