"""What chains make of clips, and where it is gathered."""

import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxpool.errors import require
from jaxpool.runtime.memory import MemoryWatch

# While a classifier is fitted, each vector exists about this many times: centred, fused and whitened too.
_VECTOR_COPIES = 4


class Result(NamedTuple):
    """What a chain made of one clip: a sequence of `rate` rows a second or, if that is None, a vector."""

    values: np.ndarray
    rate: float | None


class Results(NamedTuple):
    """What a chain made of many clips: a list of sequences or, if `rate` is None, `[clips, features]`."""

    values: Sequence[np.ndarray] | np.ndarray
    rate: float | None

    def take(self, rows: np.ndarray | slice) -> "Results":
        if isinstance(self.values, np.ndarray):
            return Results(self.values[rows], self.rate)
        return Results([self.values[i] for i in np.arange(len(self.values))[rows]], self.rate)


class Collector:
    """Gathers clips' results from any thread and in any order. It refuses early what will not fit."""

    def __init__(self, clips: int) -> None:
        self._done, self._watch = np.zeros(clips, bool), MemoryWatch(clips)
        self._columns: list[tuple[Any, float | None]] = []
        self._lock = threading.Lock()

    def add(self, row: int, results: Sequence[Result]) -> None:
        """Copies in what each chain made of the clip at `row`."""
        with self._lock:
            self._columns = self._columns or [(self._room(result), result.rate) for result in results]
        for (column, _), (values, rate) in zip(self._columns, results, strict=True):
            require(
                rate or len(values) == column.shape[1],
                "A branch's vectors differ in size. A stage must pool over time, or return a Padded.",
            )
            column[row] = values.copy() if rate else values
        self._done[row] = True
        self._watch.add(sum(values.nbytes * (1 if rate else _VECTOR_COPIES) for values, rate in results))

    def results(self) -> list[Results]:
        """For each chain, the results of the clips that were added, in the order of their rows."""
        rows = slice(None) if self._done.all() else np.flatnonzero(self._done)
        return [Results(*column).take(rows) for column in self._columns]

    def _room(self, first: Result) -> Any:
        clips = len(self._done)
        return [None] * clips if first.rate else np.empty((clips, len(first.values)), first.values.dtype)
