"""Classifies a stream of pieces in batches, while the next ones are being read and cut."""

import collections
import functools
import itertools
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpool.data.audio import Recording
from jaxpool.detection.evidence import Answer
from jaxpool.detection.pieces import Piece
from jaxpool.fusion import fuse
from jaxpool.model import Model, softmax
from jaxpool.runtime.batching import NO_KEY, Program
from jaxpool.runtime.results import Collector
from jaxpool.runtime.threads import cores
from jaxpool.stage import Stage

# A batch ends at this many samples to classify, or at this many pieces.
_BATCH_SAMPLES = 1 << 20
_BATCH_PIECES = 1024
# One thread reads and cuts, and it keeps no more than this many busy.
_MOST_THREADS = 4
# A piece is heard for this long, so that a 5 s sound and its margins need no larger bucket.
_HEARD_SECONDS = 5.12

_Batch = tuple[list[Piece], list[Recording]]


def answer_pieces(model: Model, pieces: Iterable[tuple[Piece, Recording]]) -> Iterator[Answer]:
    """The answer for each piece, given with its sound. A plain one gets probabilities of 0."""
    recipe, threads = model.recipe, min(cores(), _MOST_THREADS)
    batches = _batches(pieces)
    first = next(batches)
    # A brief recording's one or two pieces are not worth padding to a batch.
    total = 1 if len(first[0]) <= 2 else _BATCH_PIECES
    classifier = Program([(_WithFamiliarity(recipe.classifier),)]) if recipe.classifier else None
    answer = functools.partial(
        _answer_batch, model, Program(list(recipe.branches.values())), classifier, total
    )
    waiting: collections.deque[Future[list[Answer]]] = collections.deque()
    # The same threads throughout, unlike calls of `predict`: each new one would leave its heap behind.
    with ThreadPoolExecutor(threads) as pool:
        for batch in itertools.chain([first], batches):
            waiting.append(pool.submit(answer, batch))
            if len(waiting) > threads:
                yield from waiting.popleft().result()
        for future in waiting:
            yield from future.result()


def _batches(pieces: Iterable[tuple[Piece, Recording]]) -> Iterator[_Batch]:
    """Runs of pieces, with the sounds of those that are not plain."""
    run: list[Piece] = []
    sounds: list[Recording] = []
    count = 0
    for piece, (samples, rate) in pieces:
        run.append(piece)
        if not piece.plain:
            most = int(_HEARD_SECONDS * (rate or 0))
            sounds.append(Recording(samples[max(len(samples) - most, 0) // 2 :][:most], rate))
            count += len(samples)
        if count >= _BATCH_SAMPLES or len(run) >= _BATCH_PIECES:
            yield run, sounds
            run, sounds, count = [], [], 0
    yield run, sounds


def _answer_batch(
    model: Model, branches: Program, classifier: Program | None, total: int, batch: _Batch
) -> list[Answer]:
    pieces, sounds = batch
    heard: Iterator[tuple[np.ndarray, float]] = iter(())
    if sounds:
        collector = Collector(len(sounds))
        clips = ((i, model.recipe.input(sound), NO_KEY) for i, sound in enumerate(sounds))
        for i, results in branches.stream(clips, rate=model.recipe.input.row_rate(), total=total):
            collector.add(i, results)
        rows = np.asarray(fuse(model.recipe, collector.results()).values)
        if classifier:
            rows = np.asarray(classifier.on_vectors(rows, total=total)[0].values)
        classes = len(model.labels)
        familiarity = rows[:, classes] if rows.shape[1] > classes else itertools.repeat(np.nan)
        heard = zip(softmax(rows[:, :classes]), familiarity, strict=False)
    nothing = np.zeros(len(model.labels)), 0.0
    return [Answer(piece, *(nothing if piece.plain else next(heard))) for piece in pieces]


class _WithFamiliarity(Stage):
    """A classifier's logits and then, if it can tell, its familiarity."""

    classifier: Stage

    def __call__(self, clip: Array) -> Array:
        familiarity = getattr(self.classifier, "familiarity", None)
        return jnp.append(self.classifier(clip), familiarity(clip)) if familiarity else self.classifier(clip)
