"""What the classifiers' approximations cost in accuracy, beside their exact forms.

python benchmarks/large_sets.py --data=esc50-16k/clips.csv

Many examples are made by cutting each recording into brief pieces, described by log-mel statistics. The
pieces of the set's first test fold are held out.
"""

import time
from collections.abc import Iterator
from unittest import mock

import jax
import numpy as np
from absl import app, flags
from timing import print_table

import jaxpool
from jaxpool.classifiers import svm_blocks
from jaxpool.extraction import extract
from jaxpool.runtime.batching import Program
from jaxpool.runtime.monitor import Monitor

DATA = flags.DEFINE_string("data", None, "Labelled clips with folds.", required=True)
PIECE_SECONDS = 0.125
# The exact ridge holds a square of this size.
RIDGE_EXAMPLES = 20_000


def pieces(dataset: jaxpool.Dataset) -> tuple[np.ndarray, np.ndarray]:
    """A vector for each piece that is not silent, and the row of its recording."""
    clips, rows = [], []
    for row, clip in enumerate(dataset.clips):
        samples, rate = clip.read()
        size = round(PIECE_SECONDS * rate)
        audible = [
            part for part in samples[: len(samples) // size * size].reshape(-1, size) if part.std() > 1e-4
        ]
        clips += [jaxpool.ArrayClip(part, rate) for part in audible]
        rows += [row] * len(audible)
    program = Program([(jaxpool.LogMel(floor=0.01), jaxpool.Statistics())])
    [vectors] = extract(jaxpool.Audio(), program, clips, monitor=Monitor()).results
    return np.asarray(vectors.values), np.array(rows)


def rows() -> Iterator[list[object]]:
    dataset = jaxpool.load_dataset(DATA.value)
    vectors, owners = pieces(dataset)
    labels = np.unique(dataset.labels, return_inverse=True)[1][owners]
    tested = np.isin(owners, dataset.folds[0].test)
    vectors = (vectors - vectors[~tested].mean(axis=0)) / vectors[~tested].std(axis=0)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    train = np.random.default_rng(0).permutation(np.flatnonzero(~tested))

    def score(stage: jaxpool.Stage, some: np.ndarray) -> list[str]:
        copies, start = np.zeros(len(some), bool), time.perf_counter()
        fitted = stage.fit(
            jaxpool.Examples(vectors[some], labels[some], owners[some], copies, labels.max() + 1)
        )
        seconds = time.perf_counter() - start
        logits = jax.lax.map(jax.jit(fitted.__call__), vectors[tested], batch_size=256)
        return [f"{100 * np.mean(logits.argmax(axis=1) == labels[tested]):.1f}", f"{seconds:.0f}"]

    for kernel in ("linear", "gaussian"):
        with mock.patch.object(svm_blocks, "_count_parts", np.ones_like):
            exact = score(jaxpool.SVM(kernel=kernel), train)
        yield [f"SVM, {kernel}", len(train), *exact, *score(jaxpool.SVM(kernel=kernel), train)]
    some = train[:RIDGE_EXAMPLES]
    yield [
        "Ridge",
        len(some),
        *score(jaxpool.Ridge(landmarks=len(some)), some),
        *score(jaxpool.Ridge(), some),
    ]


def main(_: list[str]) -> None:
    print_table(["classifier", "examples", "exact, %", "seconds", "as it runs, %", "seconds"], rows())


if __name__ == "__main__":
    app.run(main)
