"""Accuracy, false alarms, speed and memory of `detect`, on mixtures of held-out ESC-10 clips.

Usage: python benchmarks/detection.py --esc10=FOLDER --esc50=FOLDER [--config=default] [--hours=5]

The model learns from folds 1 to 3. The clips of folds 4 and 5 are trimmed, shuffled and laid 2 to 12 s apart
in ten-minute mixtures, 6 dB over the background's mean power. Real backgrounds are ESC-50 recordings of other
classes from the same two folds, each looped, at equal power, with a crossfade of 1 s.
"""

import argparse
import itertools
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

import numpy as np
import soundfile
from processes import JAXPOOL, run
from timing import print_table

import jaxpool
from jaxpool.data.annotations import Event
from jaxpool.data.audio import resample
from jaxpool.detection.segments import SegmentCounts, count_segments

RATE = 16_000
LENGTH = 600 * RATE
AMBIENT = "wind crickets insects chirping_birds frog engine train airplane washing_machine vacuum_cleaner"

Sound = tuple[str, np.ndarray]
Background = Callable[[np.random.Generator], np.ndarray]


def unit(samples: np.ndarray) -> np.ndarray:
    return (samples / np.sqrt(np.mean(samples**2))).astype(np.float32)


def held_out(dataset: jaxpool.Dataset, labels: Collection[str]) -> list[list[Sound]]:
    """For each source recording of folds 4 and 5, its clips less the ends that lie 46 dB under the peak."""
    sources = defaultdict(list)
    for row in np.concatenate([fold.test for fold in dataset.folds[3:]]):
        if (label := dataset.labels[row]) in labels:
            samples = resample(*dataset.clips[row].read(), RATE)
            audible = np.flatnonzero(np.abs(samples) > 0.005 * np.abs(samples).max())
            sources[label, dataset.groups[row]].append((label, unit(samples[audible[0] : audible[-1] + 1])))
    return list(sources.values())


def unbroken(sources: Sequence[Sequence[Sound]]) -> list[list[Sound]]:
    """The clips that sound throughout, and so can be looped."""
    return list(filter(None, ([sound for sound in each if len(sound[1]) > 4.5 * RATE] for each in sources)))


def crossfade(parts: Sequence[np.ndarray], overlap: int) -> np.ndarray:
    rise = np.sqrt(np.linspace(0, 1, overlap, dtype=np.float32))
    joined = [parts[0][:-overlap]]
    for before, part in itertools.pairwise(parts):
        joined += [before[-overlap:] * rise[::-1] + part[:overlap] * rise, part[overlap:-overlap]]
    return np.concatenate(joined)


def loop(takes: Sequence[Sound], seconds: float) -> np.ndarray:
    parts = [takes[i % len(takes)][1] for i in range(int(seconds / 4) + 2)]
    return crossfade(parts, RATE // 4)[: int(seconds * RATE)]


def noise(slope: float) -> Background:
    """Power falls as frequency to the power `slope`: 0 is white, 1 is pink."""
    shape = np.maximum(np.fft.rfftfreq(LENGTH, 1 / RATE), 20).astype(np.float32) ** (-slope / 2)
    return lambda rng: unit(np.fft.irfft(np.fft.rfft(rng.standard_normal(LENGTH, np.float32)) * shape))


def changing(sources: Sequence[Sequence[Sound]], seconds: int) -> Background:
    def make(rng: np.random.Generator) -> np.ndarray:
        drawn = rng.integers(len(sources), size=LENGTH // (seconds * RATE) + 1)
        return crossfade([loop(sources[i], seconds + 1) for i in drawn], RATE)[:LENGTH]

    return make


def mixtures(sounds: Sequence[Sound], background: Background) -> Iterator[tuple[np.ndarray, list[Event]]]:
    """As many as it takes to use every sound once."""
    rng = np.random.default_rng(0)
    waiting = [sounds[i] for i in rng.permutation(len(sounds))]
    while waiting:
        samples, events, end = background(rng), [], 0
        while waiting and (start := end + int(rng.uniform(2, 12) * RATE)) + len(waiting[-1][1]) <= LENGTH:
            label, sound = waiting.pop()
            end = start + len(sound)
            samples[start:end] += 10 ** (6 / 20) * sound
            events.append(Event(start / RATE, end / RATE, label))
        yield 0.01 * samples, events


def score(model: jaxpool.Model, sounds: Sequence[Sound], background: Background) -> list[object]:
    pairs = [
        (events, jaxpool.detect(model, samples, rate=RATE).events)
        for samples, events in mixtures(sounds, background)
    ]
    total = SegmentCounts.total(count_segments(pairs).values())
    rng = np.random.default_rng(1)
    alone = [jaxpool.detect(model, 0.01 * background(rng), rate=RATE) for _ in range(3)]
    alarms = sum(end - start for found in alone for start, end, _, _ in found.events) * RATE / (3 * LENGTH)
    return [
        len(pairs),
        *(f"{x:.3f}" for x in (total.precision, total.recall, total.f1)),
        f"{100 * alarms:.1f}",
    ]


def time_command(model: Path, samples: np.ndarray, repeats: int) -> list[object]:
    """Whole processes on a 16-bit WAV. Ten minutes run once to fill the caches, then thrice."""
    path = model.with_name("long.wav")
    with soundfile.SoundFile(path, "w", RATE, 1, "PCM_16") as file:
        for _ in range(repeats):
            file.write(samples)
    detect = [*JAXPOOL, "detect", f"--model={model}", f"--out={path}.csv", path]
    runs = [run(detect) for _ in range(4 if repeats == 1 else 1)][-3:]
    seconds = statistics.median(one.seconds for one in runs)
    return [10 * repeats, seconds, round(600 * repeats / seconds), round(1000 * runs[-1].gigabytes)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--esc10", required=True)
    parser.add_argument("--esc50", required=True)
    parser.add_argument("--config", default="default")
    parser.add_argument("--hours", type=float, default=5, help="of the long file; 0 times nothing")
    flags = parser.parse_args()

    esc10 = jaxpool.load_dataset(flags.esc10)
    training = esc10.take(np.concatenate([fold.test for fold in esc10.folds[:3]]))
    model = jaxpool.fit(jaxpool.load_config(flags.config), training)
    sources = held_out(esc10, model.labels)
    ambient = unbroken(held_out(jaxpool.load_dataset(flags.esc50), AMBIENT.split()))
    clips = [sound for source in sources for sound in source]
    rng = np.random.default_rng(0)
    loops = [(takes[0][0], loop(takes, rng.uniform(20, 60))) for takes in unbroken(sources)]
    cases = [
        ("clips", "white noise", clips, noise(0)),
        ("clips", "pink noise", clips, noise(1)),
        ("loops of 20 to 60 s", "pink noise", loops, noise(1)),
        ("clips", "real, changing every 30 s", clips, changing(ambient, 30)),
        ("clips", "real, changing every 5 s", clips, changing(ambient, 5)),
    ]
    header = [
        "events",
        "background",
        "mixtures",
        "precision",
        "recall",
        "F1",
        "alarms without events, % of time",
    ]
    print_table(header, ([*case[:2], *score(model, *case[2:])] for case in cases))
    if not flags.hours:
        return
    print()
    with tempfile.TemporaryDirectory() as folder:
        jaxpool.save_model(model, saved := Path(folder, "model.safetensors"))
        # On a real background every piece is classified, so this is the slow case.
        samples, _ = next(mixtures(clips, changing(ambient, 30)))
        rows = (time_command(saved, samples, repeats) for repeats in (1, round(6 * flags.hours)))
        print_table(["minutes", "whole process, s", "times real time", "peak memory, MB"], rows)


if __name__ == "__main__":
    main()
