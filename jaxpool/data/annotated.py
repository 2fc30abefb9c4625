"""Data sets cut from annotated recordings: the events, and background from the gaps between them."""

import contextlib
import os
import re
import statistics
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PureWindowsPath

import numpy as np

from jaxpool.data.annotations import AUDACITY_ROW, Event, events_by_file, read_any_table
from jaxpool.data.audio import audio_seconds, blame
from jaxpool.data.clips import FileClip
from jaxpool.data.dataset import Dataset
from jaxpool.data.decoders import read_head
from jaxpool.data.names import first_names, locator, plain
from jaxpool.data.scan import some
from jaxpool.errors import JaxpoolError, require

_POINT_SECONDS = 1.0  # What is taken round a label that has no length.
_MARGIN_SECONDS = 0.1  # Boxes are drawn tight, and sounds ring on.
_PIECE_SECONDS = (0.5, 5.0)
_BACKGROUND_CLIPS = 100  # Or as many as there are events, if that is more.


def find_annotations(files: Sequence[Path]) -> list[Path]:
    """The Raven and Audacity tables among `files`, known by how they begin."""
    tables = []
    for path in files:
        if path.name.lower().endswith((".txt", ".tsv", ".csv")):
            with contextlib.suppress(JaxpoolError, OSError):
                head = read_head(path).decode("utf-8-sig", "replace")
                if AUDACITY_ROW.match(head) or "begintime(s)" in plain(head):
                    tables.append(path)
    return tables


def read_annotations(
    tables: Sequence[Path], recordings: Sequence[Path], columns: Mapping[str, str]
) -> dict[Path, list[Event]]:
    """The events of each recording that one of the `tables` is about."""
    index = _Recordings(recordings)
    found: dict[Path, set[Event]] = {}
    for path in tables:
        with blame(path):
            table = read_any_table(path, columns)
            for written, events in (events_by_file(table) or ({} if table.has("path") else {"": []})).items():
                found.setdefault(index.find(path, written), set()).update(events)
    return {recording: sorted(events) for recording, events in found.items()}


def cut_annotated(events: Mapping[Path, Sequence[Event]], tables: Sequence[Path], background: str) -> Dataset:
    """A clip for each event, and pieces of the gaps labelled `background`. Each recording is a group.

    The pieces are about as long as the events, so that length does not give the class away.
    """
    events = {path: list(map(_widen_point, marked)) for path, marked in events.items()}
    rows = [(FileClip(path, start, end), label) for path in events for start, end, label in events[path]]
    require(rows, f"{some(tables)}: no event is marked")
    typical = statistics.median(event.end - event.start for marked in events.values() for event in marked)
    seconds = float(np.clip(typical, *_PIECE_SECONDS))
    pieces = [(path, *span) for path in events for span in _gap_pieces(path, events[path], seconds)]
    kept = np.linspace(0, len(pieces) - 1, min(len(pieces), max(len(rows), _BACKGROUND_CLIPS)))
    rows += [(FileClip(*pieces[round(position)]), background) for position in kept]
    clips, labels = zip(*rows, strict=True)
    return Dataset(clips, labels, tuple(first_names(clip.path for clip in clips)), None, tuple(tables))


class _Recordings:
    """Finds the recording that a table is about, in a time that does not depend on how many there are."""

    def __init__(self, recordings: Sequence[Path]) -> None:
        self._locate = locator()
        self._by_stem: dict[str, list[Path]] = {}
        self._beside: dict[tuple[Path, str], list[Path]] = {}
        for path in recordings:
            self._by_stem.setdefault(plain(path.stem), []).append(path)
            self._beside.setdefault((path.parent, plain(path.stem)), []).append(path)

    def find(self, table: Path, written: str) -> Path:
        """The file that the table names, or else the one that it is named after, or else the only one."""
        if written and os.path.isfile(named := self._locate(table.parent, written)):
            return named
        if written:
            stems = [PureWindowsPath(written).stem]
        else:  # `dawn.Table.1.selections.txt` or `dawn_labels.txt`: the longest beginning that fits.
            stems = [table.name[: cut.start()] for cut in re.finditer(r"[\W_]", table.name)][::-1]
        stem = next((stem for stem in map(plain, stems) if stem in self._by_stem), "")
        matches = self._beside.get((table.parent, stem)) or self._by_stem.get(stem, [])
        numbered = re.search(r"\d", table.name.split(".")[0])  # Likely one of a series, without its audio.
        if not matches and not written and len(self._by_stem) == 1 and not numbered:
            (matches,) = self._by_stem.values()
            matches = [path for path in matches if path.parent == table.parent] or matches
        require(len(matches) < 2, f"it could be about any of {some(matches)}; keep just one beside it")
        require(
            matches,
            f"its recording, {written or table.name.split('.')[0] + '.*'}, was not found; "
            "put it beside the table" + ("" if written else ", and name the table after it"),
        )
        return matches[0]


def _widen_point(event: Event) -> Event:
    if event.end > event.start:
        return event
    return Event(max(event.start - _POINT_SECONDS / 2, 0), event.end + _POINT_SECONDS / 2, event.label)


def _gap_pieces(path: Path, events: Sequence[Event], seconds: float) -> Iterator[tuple[float, float]]:
    try:
        length = audio_seconds(path)
    except JaxpoolError:
        return  # Reading its events reports it, together with all other bad files.
    free = 0.0
    for start, end, _ in [*sorted(events), Event(length, length, "")]:
        gap = min(start, length) - _MARGIN_SECONDS - free
        count = round(max(gap, 0) / seconds)
        for piece in range(count):
            yield round(free + gap * piece / count, 3), round(free + gap * (piece + 1) / count, 3)
        free = max(free, end + _MARGIN_SECONDS)
