"""Data sets cut from annotated recordings: the events, and background from the gaps between them."""

import contextlib
import dataclasses
import logging
import os
import re
import statistics
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PureWindowsPath

import numpy as np

from jaxpool.data.annotations import (
    AUDACITY_ROW,
    UNNAMED,
    Event,
    events_by_file,
    label_column,
    read_any_table,
)
from jaxpool.data.audio import audio_seconds, blame
from jaxpool.data.clips import FileClip
from jaxpool.data.dataset import Dataset
from jaxpool.data.decoders import read_head
from jaxpool.data.folders import are_classes, are_sides
from jaxpool.data.folds import named_folds, names_sides
from jaxpool.data.listed import join_groups
from jaxpool.data.names import first_names, locator, plain, shared_length
from jaxpool.data.scan import some
from jaxpool.errors import JaxpoolError, require

_log = logging.getLogger(__name__)

_POINT_SECONDS = 1.0  # What is taken round a label that has no length.
_MARGIN_SECONDS = 0.1  # Boxes are drawn tight, and sounds ring on.
_PIECE_SECONDS = (0.5, 5.0)
_BACKGROUND_CLIPS = 100  # Or as many as there are events, if that is more.


@dataclasses.dataclass
class _Marked:
    """What the tables say of one recording. An event with no label has "" for one."""

    path: Path
    table: Path
    events: set[Event] = dataclasses.field(default_factory=set)
    groups: set[str] = dataclasses.field(default_factory=set)
    folds: set[str] = dataclasses.field(default_factory=set)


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


def read_annotated(
    tables: Sequence[Path],
    recordings: Sequence[Path],
    columns: Mapping[str, str],
    background: str,
    *,
    folder: Path | None = None,
    by_subfolder: bool = False,
) -> Dataset:
    """A clip for each event, and pieces of the gaps labelled `background`. A recording stays in one group.

    Args:
      folder: where the files were found, if its subfolders may give sides of a split and labels.
      by_subfolder: whether the user says that subfolders are groups.
    """
    marked = _read_tables(tables, recordings, columns)
    require(any(one.events for one in marked), f"{some(tables)}: no event is marked")
    if folder:
        read = {os.path.realpath(one.path) for one in marked}
        if unmarked := [path for path in recordings if os.path.realpath(path) not in read]:
            _log.warning("Left out recordings that have no table of events: %s", some(unmarked))
    with blame(folder) if folder else contextlib.nullcontext():
        below = _below_shared([_subfolders(one, folder) if folder else () for one in marked])
        tops, folds = [parts[0] if parts else "" for parts in below], _column_folds(marked)
        if "fold" not in columns and not folds and are_sides(tops):
            folds = tops
        if names_sides(set(tops)):
            below = _below_shared([parts[1:] for parts in below])
        # Grouping by subfolder takes the last folders for itself.
        alike = columns.get("label") == "none" or (by_subfolder and all(len(parts) < 2 for parts in below))
        names = _missing_labels(marked, ["" if alike or not parts else parts[0] for parts in below])
    events = {
        one.path: [_widen_point(event._replace(label=event.label or name)) for event in sorted(one.events)]
        for one, name in zip(marked, names, strict=True)
    }
    clips, labels = zip(*_cut(events, background), strict=True)
    pairs = [(name, one.path) for one in marked for name in sorted(one.groups) or [""]]
    titles, files = zip(*pairs, strict=True)
    group = dict(zip(files, join_groups(titles, first_names(files)), strict=True))
    fold = dict(zip(events, folds or [""] * len(marked), strict=True))
    groups = tuple(group[clip.path] for clip in clips)
    return Dataset(clips, labels, groups, named_folds([fold[clip.path] for clip in clips]), tuple(tables))


def _read_tables(
    tables: Sequence[Path], recordings: Sequence[Path], columns: Mapping[str, str]
) -> list[_Marked]:
    index = _Recordings(recordings, tables)
    found: dict[str, _Marked] = {}  # One entry a file, or one table's events are another's background.
    for path in tables:
        with blame(path):
            table = read_any_table(path, columns)
            by_file = events_by_file(table, unnamed="") or ({} if table.has("path") else {"": []})
            marked = {}
            origins: dict[Path, str] = {}
            for written, events in by_file.items():
                recording, origin = index.find(path, written), plain(PureWindowsPath(written).parent.name)
                require(
                    not origin or origins.setdefault(recording, origin) == origin,
                    f"it names {recording.name} in several folders, but only one is here; correct its paths",
                )
                marked[written] = found.setdefault(os.path.abspath(recording), _Marked(recording, path))
                marked[written].events.update(events)
            if not table.rows:
                continue
            # `Group` may be the one column that the user added, and then it holds the labels.
            empty = [""] * len(table.rows)
            is_label = "group" not in columns and table.find("group") == label_column(table)
            groups = empty if is_label else table.cells("group")
            folds = table.filled("fold") if table.has("fold") else empty
            for written, group, fold in zip(table.cells("path"), groups, folds, strict=True):
                marked[written].groups |= {group} - {""}
                marked[written].folds |= {plain(fold)} - {""}
    return list(found.values())


def _subfolders(one: _Marked, folder: Path) -> tuple[str, ...]:
    """Where the recording is kept within `folder` or, if it lies elsewhere, where its table is."""
    root, parent = Path(os.path.abspath(folder)), Path(os.path.abspath(one.path.parent))
    return (
        parent.relative_to(root) if parent.is_relative_to(root) else one.table.parent.relative_to(folder)
    ).parts


def _below_shared(folders: Sequence[tuple[str, ...]]) -> list[tuple[str, ...]]:
    shared = shared_length(set(folders))
    return [parts[shared:] for parts in folders]


def _column_folds(marked: Sequence[_Marked]) -> list[str]:
    """Each recording's fold, which its background shares. Empty if the tables give none."""
    if not any(one.folds for one in marked):
        return []
    unclear = [one.path for one in marked if len(one.folds) != 1]
    require(
        not unclear,
        f"{some(unclear)}: in several folds or in none; give each recording one, or say --fold_column=none",
    )
    return [min(one.folds) for one in marked]


def _missing_labels(marked: Sequence[_Marked], tops: Sequence[str]) -> list[str]:
    """For each recording, what its events are called if its table does not say."""
    unnamed = [row for row, one in enumerate(marked) if any(not event.label for event in one.events)]
    if not unnamed:
        return [UNNAMED] * len(marked)
    named = {
        (plain(event.label), plain(top))
        for one, top in zip(marked, tops, strict=True)
        for event in one.events
        if event.label
    }
    by_folder = are_classes([top for one, top in zip(marked, tops, strict=True) if one.events])
    require(
        all(label == (top if by_folder else UNNAMED) for label, top in named),
        f"the events of {some([marked[row].path for row in unnamed])} have no labels, but others have; "
        "label them, or say --label_column=none if all events are alike",
    )
    if not by_folder:
        return [UNNAMED] * len(marked)
    _log.warning("The folders label the events. If they are sites and not classes, say --label_column=none.")
    return list(tops)


def _cut(events: Mapping[Path, Sequence[Event]], background: str) -> list[tuple[FileClip, str]]:
    """Background is cut about as long as the events, so that length does not give the class away."""
    rows = [(FileClip(path, start, end), label) for path in events for start, end, label in events[path]]
    typical = statistics.median(event.end - event.start for marked in events.values() for event in marked)
    seconds = float(np.clip(typical, *_PIECE_SECONDS))
    pieces = [(path, *span) for path in events for span in _gap_pieces(path, events[path], seconds)]
    kept = np.linspace(0, len(pieces) - 1, min(len(pieces), max(len(rows), _BACKGROUND_CLIPS)))
    return rows + [(FileClip(*pieces[round(position)]), background) for position in kept]


class _Recordings:
    """Finds the recording that a table is about, in a time that does not depend on how many there are."""

    def __init__(self, recordings: Sequence[Path], tables: Sequence[Path]) -> None:
        self._annotated = {path.parent for path in recordings} & {path.parent for path in tables}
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
            # A number is part of the name: `dawn_2.txt` is not about `dawn.wav`.
            stems = [table.name[: cut.start()] for cut in re.finditer(r"[\W_](?![\W_]*\d)", table.name)][::-1]
        stem = next((stem for stem in map(plain, stems) if stem in self._by_stem), "")
        matches = self._beside.get((table.parent, stem)) or self._by_stem.get(stem, [])
        numbered = re.search(r"\d", table.name.split(".")[0])  # Likely one of a series, without its audio.
        if not matches and not written and len(self._by_stem) == 1 and not numbered:
            (matches,) = self._by_stem.values()
            matches = [path for path in matches if path.parent == table.parent] or matches
        if (
            len(matches) == 1
            and matches[0].parent != table.parent
            and {table.parent, matches[0].parent} <= self._annotated
        ):
            matches = []  # Both folders keep tables beside their recordings, so this is only a namesake.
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
