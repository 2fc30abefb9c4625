"""Events marked in long recordings: Raven selection tables, Audacity labels and tables like them."""

import dataclasses
import io
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from jaxpool.data.audio import PathLike, blame
from jaxpool.data.listed import read_spans, time_columns
from jaxpool.data.names import plain, tidy, unify_labels
from jaxpool.data.table import Table, parse_table, read_text
from jaxpool.errors import JaxpoolError, require

UNNAMED = "event"
AUDACITY_ROW = re.compile(r"\s*\d+([.,]\d+)? *\t *\d+([.,]\d+)? *(\t|\r|\n|$)")
# Raven's own columns, and measurements that give their unit.
_UNITS = r"m?s|k?Hz(/m?s)?|dB.*|U|bits|samples|frames|%"
_RAVEN_COLUMN = re.compile(rf"selection|view|channel|(begin|end) .*|.*\(({_UNITS})\)|", re.IGNORECASE)
_NOTES = re.compile(r"notes?|comments?", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?\d+(?:[.,](\d+))?([eE][-+]?\d+)?")


class Event(NamedTuple):
    """A sound from `start` to `end`, in seconds from the start of its recording."""

    start: float
    end: float
    label: str


def read_events(
    path: PathLike, *, recording: PathLike | None = None, columns: Mapping[str, str] | None = None
) -> list[Event]:
    """The events of a Raven table, Audacity labels or a table with start, end and label, in order of time.

    Args:
      recording: where the table names files, the one whose events are wanted.
      columns: the table's own header for any of "path", "label", "start" and "end".
    """
    with blame(path):
        table = read_any_table(Path(path), columns or {})
        if recording is not None:
            return events_of(table, [recording])[0]
        return _of_one_recording(list(events_by_file(table).values()))


def events_of(table: Table, recordings: Sequence[PathLike]) -> list[list[Event]]:
    """The events of each recording. A table that names no files is about whichever is asked for."""
    by_file = events_by_file(table)
    if "" in by_file:
        return [_of_one_recording([by_file[""]])] * len(recordings)
    # Tables travel without their folders, so those decide only between files of one name.
    by_ending: dict[tuple[str, ...], list[str]] = {}
    for file in by_file:
        for ending in _endings(file):
            by_ending.setdefault(ending, []).append(file)
    shared = [
        next((ending for ending in _endings(os.path.abspath(recording)) if ending in by_ending), ())
        for recording in recordings
    ]
    # A row about north/a.wav is not also about south/a.wav, if both are asked for.
    closest = {
        file: len(ending) for ending in sorted(set(shared), key=len) for file in by_ending.get(ending, ())
    }
    found = {
        ending: _of_one_recording(
            [by_file[file] for file in by_ending.get(ending, ()) if closest[file] == len(ending)]
        )
        for ending in set(shared)
    }
    return [found[ending] for ending in shared]


def read_any_table(path: Path, columns: Mapping[str, str]) -> Table:
    """Reads a table with a header, or Audacity's labels, which have none and may be empty."""
    text = read_text(path) if os.path.getsize(path) else ""
    if text.strip() and not AUDACITY_ROW.match(text):
        return parse_table(text, columns)
    rows = [
        (number, [cell.strip() for cell in (line + "\t\t").split("\t")[:3]])
        for number, line in enumerate(io.StringIO(text, newline=""), 1)
        if line.strip() and not line.startswith("\\")  # A backslash begins a label's range of frequencies.
    ]
    # Its own three columns have no headers to be named by, but may be ignored.
    kept = {role: name for role, name in columns.items() if role in ("group", "fold") or name == "none"}
    return Table(("start", "end", "label"), rows, "\t", kept)


def marks_events(table: Table) -> bool:
    """Whether the table annotates whole recordings, rather than listing clips."""
    is_raven = table.has("selection") and table.has("begintime")
    return is_raven or (table.has("start") and table.has("end") and not table.has("path"))


def events_by_file(table: Table, unnamed: str = UNNAMED) -> dict[str, list[Event]]:
    """The events under each file's name as the table writes it, or under "" if it names none."""
    table.filled("start")
    spans = read_spans(table)
    files = table.filled("path") if table.has("path") else [""] * len(spans)
    # Raven's times run on through a sequence of files.
    in_sequence = len(set(files)) > 1 and (table.has("beginfile") or table.has("beginpath"))
    require(
        table.has("fileoffset") or not in_sequence,
        "its times run across several files; in Raven, add the measurement `File Offset (s)` and save again",
    )
    found: dict[str, set[Event]] = {}  # Raven repeats a selection for each view and channel.
    for (line, _), file, (start, end), label in zip(
        table.rows, files, spans, _labels(table, unnamed), strict=True
    ):
        if start is None or end is None or end < start:
            raise JaxpoolError(f"line {line}: an event needs an end, no earlier than its start")
        found.setdefault(file, set()).add(Event(start, end, tidy(label)))
    return {file: sorted(events) for file, events in found.items()}


def label_column(table: Table) -> int | None:
    """The label column, or else the one column that the user added, or else the notes."""
    if "label" in table.columns or any(table.cells("label")):
        return table.find("label")
    roles = ("path", "fold", "duration", "offset", *time_columns(table), *table.columns)
    taken = {table.find(role) for role in roles if role}
    used = [
        column
        for column, name in enumerate(table.header)
        if column not in taken
        and not _RAVEN_COLUMN.fullmatch(name)
        and _holds_names([cells[column] for _, cells in table.rows if cells[column]])
    ]
    added = [column for column in used if not _NOTES.fullmatch(table.header[column])]
    if found := added or used:
        require(
            len(found) == 1 and (added or all(cells[found[0]] for _, cells in table.rows)),
            f"its labels may be in {' or '.join(repr(table.header[column]) for column in found)}; name their "
            "column with --label_column, or say --label_column=none if all events are alike",
        )
    return found[0] if found else None


def _labels(table: Table, unnamed: str) -> list[str]:
    """With no column of labels, all events are alike."""
    if (column := label_column(table)) is None:
        return [unnamed] * len(table.rows)
    return dataclasses.replace(table, columns={"label": table.header[column]}).filled("label")


def _holds_names(cells: Sequence[str]) -> bool:
    """Codes such as `7` and `1.2` may be names, but numbers with more decimals are measurements."""
    numbers = [number for cell in cells if (number := _NUMBER.fullmatch(cell))]
    return bool(cells) and (len(numbers) < len(cells) or all(len(number[1] or "") < 2 for number in numbers))


def _of_one_recording(candidates: Sequence[list[Event]]) -> list[Event]:
    require(len(candidates) < 2, f"it marks events in {len(candidates)} recordings, where one is needed")
    events = candidates[0] if candidates else []
    labels = unify_labels([event.label for event in events])
    return [event._replace(label=label) for event, label in zip(events, labels, strict=True)]


def _endings(path: str) -> list[tuple[str, ...]]:
    """All of the path's parts, then ever fewer of the last ones."""
    parts = tuple(map(plain, PureWindowsPath(path).parts))
    return [parts[first:] for first in range(len(parts))]
