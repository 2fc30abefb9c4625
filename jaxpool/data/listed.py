"""Data sets given as a table with a row for each clip."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from jaxpool.data.clips import FileClip
from jaxpool.data.dataset import Dataset
from jaxpool.data.folds import named_folds
from jaxpool.data.names import first_names, locator, plain
from jaxpool.data.table import Table, header_key
from jaxpool.errors import JaxpoolError, require
from jaxpool.splits import merge_groups

_LENGTHS = ("duration", "dur", "length", "len")
_OTHER_ENDS = ("finish", "finishtime", *_LENGTHS, "offset")  # Likeliest first.
# Headers that look like times, but whose unit or meaning is not certain.
_PART = r"(call|clip|event|seg|segment|t|time)?"
_NOT_TIME = r"(?!.*(year|month|day|date|hour|utc|clock|freq|hz|lat|lon))"
_UNIT = r"(time)?(in)?(ms|msecs?|milli[a-z]+|mins?|minutes|samples?|frames?|idx|index|pos|offset)?"
_LIKE_TIMES = {
    "start": re.compile(rf"{_NOT_TIME}{_PART}((start|begin|onset).*|offset{_UNIT})|from|tmin"),
    "end": re.compile(rf"{_PART}(end|stop|finish|offset|duration|length){_UNIT}|to|tmax"),
}
_NONZERO_TIME = re.compile(r"(?=.*[1-9])[\d.,:]+")


def read_listed(table: Table, path: Path) -> Dataset:
    """The clips of the table read from `path`. Rows that name one file share a group."""
    written, labels = table.filled("path"), table.filled("label")
    locate = locator()
    files = [locate(path.parent, name) for name in written]
    spans = read_spans(table)
    for (line, _), (start, end) in zip(table.rows, spans, strict=True):
        if end is not None and end <= (start or 0):
            raise JaxpoolError(
                f"line {line}: the end, {end:g} s, must come after the start, {start or 0:g} s"
            )
    names = list(map(os.fspath, files))
    _refuse_two_labels(table, list(zip(names, spans, strict=True)), labels)
    if any(span != (None, None) for span in spans):
        # Whole files under two names are caught by their samples, but different parts of them are not.
        names = first_names(files)
    return Dataset(
        tuple(FileClip(file, *span) for file, span in zip(files, spans, strict=True)),
        tuple(labels),
        join_groups(table.cells("group"), names) if table.has("group") else tuple(names),
        named_folds(table.filled("fold")) if table.has("fold") else None,
        (path,),
    )


def read_spans(table: Table) -> list[tuple[float | None, float | None]]:
    """Each row's start and end in seconds."""
    start, end = time_columns(table)
    if start is None or end is None:
        _refuse_unread_times(table, "end" if start else "start")
    spans = list(zip(*table.seconds(start or "start", end or "end"), strict=True))
    if end in _LENGTHS:
        spans = [(first, None if length is None else (first or 0) + length) for first, length in spans]
    if start and table.has("path") and table.has("fileoffset"):
        # Raven's other times run on through a sequence of files.
        for row, offset in enumerate(table.seconds("fileoffset", start)[0]):
            if offset is not None:
                first, last = spans[row]
                spans[row] = offset, None if last is None else round(offset + last - (first or 0), 9)
    return spans


def time_columns(table: Table) -> tuple[str | None, str | None]:
    """What `Table.find` calls the column of starts, and that of ends or lengths.

    A length with no start describes the whole file. `offset` is an end beside a start, and else a start.
    """
    start = "start" if table.has("start") else None
    if "end" in table.columns or table.has("end"):
        end = "end" if table.has("end") else None
    else:
        others = (name for name in _OTHER_ENDS if table.find(name) not in (None, table.find("start")))
        end = next(others, None)
    if (
        start is None
        and "start" not in table.columns
        and table.find("offset") not in (None, table.find(end or "end"))
    ):
        start = "offset" if end else None
    return start, end if start or end == "end" else None


def join_groups(names: Sequence[str], groups: Sequence[str]) -> tuple[str, ...]:
    """Joins the `groups` of clips that share a name, in any case or spacing. An empty name joins none."""
    keys = {name: plain(name) for name in set(names)}
    numbers = merge_groups([keys[name] or row for row, name in enumerate(names)], groups).tolist()
    titles: dict[int, str] = {}
    return tuple(
        titles.setdefault(number, name or group)
        for number, name, group in zip(numbers, names, groups, strict=True)
    )


def _refuse_two_labels(table: Table, clips: Sequence[tuple[str, object]], labels: Sequence[str]) -> None:
    first: dict[tuple[str, object], int] = {}
    for row, clip in enumerate(clips):
        if (earlier := first.setdefault(clip, row)) != row and plain(labels[earlier]) != plain(labels[row]):
            raise JaxpoolError(
                f"lines {table.rows[earlier][0]} and {table.rows[row][0]} label {clip[0]} as both "
                f"{labels[earlier]!r} and {labels[row]!r}, but a clip has one label. "
                "If the rows are parts of the file, name their times with --start_column and --end_column"
            )


def _refuse_unread_times(table: Table, role: str) -> None:
    """Reading past the part that a column seems to mark would learn other sounds under its label."""
    if role in table.columns:
        return
    for column, name in enumerate(table.header):
        if _LIKE_TIMES[role].fullmatch(header_key(name)) and column not in map(table.find, ("start", "end")):
            require(
                not any(_NONZERO_TIME.fullmatch(cells[column]) for _, cells in table.rows),
                f"its column {name!r} may mark parts of the files. If so, give each part's {role} in "
                f"seconds, in a column named `{role}` or by --{role}_column; "
                f"if not, say --{role}_column=none",
            )
