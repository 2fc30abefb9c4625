"""From a recording of any length to its events: read, cut, classify, weigh and join."""

import collections
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import soxr

from jaxpool.data.audio import Recording, stream_audio
from jaxpool.data.clips import Clip, FileClip
from jaxpool.data.in_memory import as_clip
from jaxpool.data.names import plain
from jaxpool.data.scan import some
from jaxpool.detection.answers import answer_pieces
from jaxpool.detection.evidence import Answer, weigh
from jaxpool.detection.pieces import Piece, Scale, cut_pieces
from jaxpool.detection.spectra import subtract_noise
from jaxpool.errors import JaxpoolError, require
from jaxpool.inputs import Audio
from jaxpool.model import Model, rate_warning

BACKGROUND = "background"
_BLOCK_SECONDS = 10


class Detection(NamedTuple):
    """A sound from `start` to `end`, in seconds from the start of its recording."""

    start: float
    end: float
    label: str
    probability: float


class Detections(NamedTuple):
    """What was found in one recording.

    Attributes:
      name: the recording's.
      events: in order of time. They do not overlap.
      seconds: the recording's length.
      highest: the top of the band that was searched, in Hz.
      warnings: a message for each reason to doubt the events.
    """

    name: str
    events: list[Detection]
    seconds: float
    highest: float
    warnings: list[str]


def detect(
    model: Model,
    recording: Any,
    *,
    rate: int | None = None,
    threshold: float = 0.5,
    background: str | Sequence[str] = (),
) -> Detections:
    """Finds the model's classes in a recording. A file is streamed, so it may be of any length.

    Args:
      model: one that was trained on audio.
      recording: a path, a `(samples, rate)` pair, an array with `rate`, or a clip.
      rate: in Hz, for an array that comes without one.
      threshold: the least probability of an event. A lower one misses less and raises more false alarms.
      background: classes that are never reported, besides one named "background".
    """
    [found] = detect_each(model, [as_clip(recording, rate=rate)], threshold=threshold, background=background)
    if isinstance(found, JaxpoolError):
        raise found
    return found


def detect_each(
    model: Model, clips: Iterable[Clip], *, threshold: float, background: str | Sequence[str]
) -> Iterator[Detections | JaxpoolError]:
    """`detect` on each clip in turn, or why it cannot be read. The pieces of brief ones share batches."""
    source, hidden = check_settings(model, threshold=threshold, background=background)
    begun: collections.deque[_Search] = collections.deque()
    owners: collections.deque[_Search] = collections.deque()  # Of the pieces that await their answers.

    def pieces() -> Iterator[tuple[Piece, Recording]]:
        for clip in clips:
            begun.append(search := _Search(model, source, hidden, clip))
            for piece in search.pieces():
                owners.append(search)
                yield piece

    for search, answers in itertools.groupby(answer_pieces(model, pieces()), lambda _: owners.popleft()):
        while (earlier := begun.popleft()) is not search:  # It gave no piece.
            yield earlier.result([], threshold)
        yield search.result(answers, threshold)
    yield from (search.result([], threshold) for search in begun)


class _Search:
    """One recording's way to its pieces, and from their answers to its events."""

    def __init__(self, model: Model, source: Audio, hidden: set[str], clip: Clip) -> None:
        self._model, self._source, self._hidden, self._clip = model, source, hidden, clip
        self._error: JaxpoolError | None = None

    def pieces(self) -> Iterator[tuple[Piece, Recording]]:
        try:
            self._own_rate = self._clip.rate() or 0
            require(self._own_rate, f"{self._clip.name}: it holds features, where audio is needed")
            # Whatever the model cannot hear must not make a piece stand out either.
            self._rate = int(min(self._own_rate, self._source.recorded_rate or self._source.row_rate()))
            self._scale = Scale.of(self._model.clip_seconds, self._rate)
            pieces = cut_pieces(_blocks(self._clip, self._own_rate, self._rate), self._scale)
            if not self._hidden:  # A model that knows the background has learned its sounds within it.
                pieces = _with_less_noise(pieces, self._scale)
            yield from ((piece, Recording(samples, self._rate)) for piece, samples in pieces)
        except JaxpoolError as error:
            self._error = error

    def result(self, answers: Iterable[Answer], threshold: float) -> Detections | JaxpoolError:
        if self._error:
            return self._error
        labels, rate, name = self._model.labels, self._rate, self._clip.name
        piece_seconds = self._scale.tile * self._scale.hop / rate
        events: list[Detection] = []
        end = 0.0
        for piece, evidence in weigh(
            answers, piece_seconds=piece_seconds, knows_background=bool(self._hidden)
        ):
            start, end, best = end, piece.stop / rate, int(evidence.argmax())
            if evidence[best] >= threshold and not piece.plain and labels[best] not in self._hidden:
                _append(events, Detection(start, end, labels[best], float(evidence[best])))
        warning = rate_warning(self._model, name, self._own_rate)
        # A long recording may have turned out to be damaged only now.
        return self._error or Detections(name, events, end, rate / 2, [warning] if warning else [])


def check_settings(
    model: Model, *, threshold: float, background: str | Sequence[str]
) -> tuple[Audio, set[str]]:
    """Refuses what suits no recording. Returns the model's input and its background classes."""
    source = model.recipe.input
    if not isinstance(source, Audio):
        raise JaxpoolError("The model learned from features, and `detect` needs one that learned from audio.")
    require(0 <= threshold <= 1, f"The threshold must lie between 0 and 1, not {threshold}.")
    names = [background] if isinstance(background, str) else list(map(str, background))
    for name in names:
        require(
            plain(name) in {BACKGROUND, *map(plain, model.labels)},
            f"The model has no class {name!r} to take as background. It has {some(model.labels, 30)}.",
        )
    return source, {label for label in model.labels if plain(label) in {BACKGROUND, *map(plain, names)}}


def _blocks(clip: Clip, own_rate: int, rate: int) -> Iterator[np.ndarray]:
    if isinstance(clip, FileClip) and clip.start is None and clip.end is None:
        blocks: Iterable[np.ndarray] = (
            block.values for block in stream_audio(clip.path, seconds=_BLOCK_SECONDS)
        )
    else:
        samples, size = clip.read().values, _BLOCK_SECONDS * own_rate
        blocks = (samples[i : i + size] for i in range(0, len(samples), size))
    if rate == own_rate:
        yield from blocks
        return
    resampler = soxr.ResampleStream(own_rate, rate, 1)
    yield from map(resampler.resample_chunk, blocks)
    yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)


def _with_less_noise(
    pieces: Iterable[tuple[Piece, np.ndarray]], scale: Scale
) -> Iterator[tuple[Piece, np.ndarray]]:
    """Lowers the latest plain noise in the pieces after it, for as long as it may still be there."""
    noise = None
    for piece, samples in pieces:
        if piece.plain:
            noise = piece.density
        elif noise is not None and (piece.density > noise / 2).all():
            samples = subtract_noise(samples, noise, scale.hop)
        elif not piece.salient:
            noise = None
        yield piece, samples


def _append(events: list[Detection], event: Detection) -> None:
    """Adds an event, or extends the last if this one continues it."""
    if events and (last := events[-1]).end == event.start and last.label == event.label:
        share = (event.end - event.start) / (event.end - last.start)
        probability = last.probability + share * (event.probability - last.probability)
        events[-1] = last._replace(end=event.end, probability=probability)
    else:
        events.append(event)
