"""From clips on disk to the results of chains: read, prepare, run and cache."""

import dataclasses
import hashlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxpool.data.audio import blame
from jaxpool.data.clips import Clip
from jaxpool.errors import JaxpoolError
from jaxpool.inputs import Input
from jaxpool.runtime.batching import Program
from jaxpool.runtime.cache import Store, signature
from jaxpool.runtime.monitor import Monitor
from jaxpool.runtime.results import Collector, Result, Results
from jaxpool.runtime.threads import in_stripes


class Facts(NamedTuple):
    """What reading a recording showed.

    Attributes:
      fingerprint: equal for clips that decode to the same values.
      rate: its own sample rate; 0 for features.
      seconds: its length.
      silent: whether it never changes.
    """

    fingerprint: bytes
    rate: int
    seconds: float
    silent: bool


@dataclasses.dataclass(frozen=True)
class Extraction:
    """What became of some clips. Everything but `problems` covers the readable ones, in order.

    Attributes:
      rows: their positions among all the clips.
      results: for each chain.
      facts: about each recording.
      problems: by position, a message that names each other clip and its fault.
    """

    rows: list[int]
    results: list[Results]
    facts: list[Facts]
    problems: dict[int, str]


def extract(
    source: Input,
    program: Program,
    clips: Sequence[Clip],
    *,
    monitor: Monitor,
    cache: Store | None = None,
) -> Extraction:
    """Runs a program on every clip that can be read. Only the results stay in memory."""
    # A user's stage may read anything, so nothing tells when its results go stale.
    cache = cache if program.built_in and source.is_built_in() else None
    work_key = signature((source, program.chains)) if cache else ""
    facts: dict[int, Facts] = {}
    keys: dict[int, str] = {}
    problems: dict[int, str] = {}
    collector = Collector(len(clips))

    def uncached(rows: Iterator[int]) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        for row in rows:
            stored = None
            try:
                if cache:
                    keys[row] = hashlib.sha256(f"{work_key} {clips[row].digest()}".encode()).hexdigest()
                    stored = cache.get(keys[row])
                if stored is None:
                    facts[row], values = _read(clips[row], source)
            except JaxpoolError as error:
                problems[row] = str(error)
                continue
            if stored is None:
                # Augmentation follows from the sound itself, not from its name or place.
                yield row, values, np.frombuffer(facts[row].fingerprint, np.uint32, 2)
            else:
                facts[row], results = _from_arrays(stored)
                collector.add(row, results)
                advance()

    def work(rows: Iterator[int]) -> None:
        for row, results in program.stream(uncached(rows), rate=source.row_rate(), total=len(clips)):
            collector.add(row, results)
            advance()
            if cache:
                cache.put(keys[row], _to_arrays(facts[row], results))

    with monitor.task("reading and front ends", len(clips)) as advance:
        in_stripes(work, len(clips))
    if cache:
        cache.trim()
    rows = sorted(facts)
    return Extraction(rows, collector.results(), [facts[row] for row in rows], dict(sorted(problems.items())))


def unreadable(clips: Sequence[Clip], *, monitor: Monitor) -> dict[int, str]:
    """By position, a message for each clip that cannot be read."""
    problems: dict[int, str] = {}

    def work(rows: Iterator[int]) -> None:
        for row in rows:
            try:
                clips[row].read()
            except JaxpoolError as error:
                problems[row] = str(error)
            advance()

    with monitor.task("looking for bad files", len(clips)) as advance:
        in_stripes(work, len(clips))
    return dict(sorted(problems.items()))


def _read(clip: Clip, source: Input) -> tuple[Facts, np.ndarray]:
    values, rate = recording = clip.read()
    fingerprint = hashlib.sha256(np.ascontiguousarray(values).data).digest()[:16]
    seconds, silent = len(values) / (rate or source.row_rate()), bool(values.min() == values.max())
    with blame(clip.name):
        return Facts(fingerprint, rate or 0, seconds, silent), source(recording)


def _to_arrays(facts: Facts, results: Sequence[Result]) -> dict[str, np.ndarray]:
    return {
        "fingerprint": np.frombuffer(facts.fingerprint, np.uint8),
        "numbers": np.array([*facts[1:], *(result.rate or 0 for result in results)], float),
        **{str(i): result.values for i, result in enumerate(results)},
    }


def _from_arrays(arrays: dict[str, np.ndarray]) -> tuple[Facts, list[Result]]:
    rate, seconds, silent, *rates = arrays["numbers"].tolist()
    facts = Facts(arrays["fingerprint"].tobytes(), int(rate), seconds, bool(silent))
    return facts, [Result(arrays[str(i)], rate or None) for i, rate in enumerate(rates)]
