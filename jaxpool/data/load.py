"""Tells what kind of data set a path holds, and reads it."""

import dataclasses
import logging
import os
from collections.abc import Mapping
from pathlib import Path

from jaxpool.data import annotated, published
from jaxpool.data.annotations import marks_events, read_any_table
from jaxpool.data.audio import PathLike, blame
from jaxpool.data.dataset import Dataset
from jaxpool.data.folders import read_class_folders
from jaxpool.data.grouping import BY_SUBFOLDER, group_names
from jaxpool.data.listed import join_groups, read_listed
from jaxpool.data.names import unify_labels
from jaxpool.data.scan import list_files, names_recording, select_recordings, some
from jaxpool.errors import JaxpoolError, require

_log = logging.getLogger(__name__)


def load_dataset(
    path: PathLike,
    *,
    group_by: str | None = None,
    columns: Mapping[str, str] | None = None,
    background: str = "background",
) -> Dataset:
    """Reads class folders, a table, a public data set as published, or annotated recordings.

    No clip is decoded, so missing and broken files show only when they are read.

    Args:
      group_by: "subfolder", or a regular expression that picks the site or speaker out of a file's name.
      columns: a table's own header for any of "path", "label", "fold", "group", "start" and "end".
      background: the label for the gaps between annotated events.
    """
    path = Path(path).expanduser()
    require(os.path.exists(path), f"{path}: no such file or folder")
    columns = {role: name for role, name in (columns or {}).items() if name}
    if path.name in ("meta.txt", "meta.csv") and published.dcase_training_lists(path.parent) and not columns:
        path = path.parent
    if path.is_dir():
        dataset = _read_folder(path, columns, background, group_by in BY_SUBFOLDER)
    else:
        dataset = _read_table(path, columns, background)
    with blame(path):
        labels = unify_labels(dataset.labels)
    groups = dataset.groups
    if group_by:
        files = [clip.path for clip in dataset.clips if clip.path]
        groups = join_groups(group_names(files, labels, group_by, background), groups)
    return dataclasses.replace(dataset, labels=labels, groups=groups)


def _read_table(path: Path, columns: Mapping[str, str], background: str) -> Dataset:
    with blame(path):
        require(
            not names_recording(path.name), "it is one recording; --data takes a folder or a table of labels"
        )
        table = read_any_table(path, columns)
        require(table.rows, "it has no rows")
        if not marks_events(table):
            return read_listed(published.as_plain_table(table, path), path)
        beside = sorted(file for file in path.parent.iterdir() if names_recording(file.name))
    beside = [file for file in beside if not file.name.startswith(".")]
    return annotated.read_annotated([path], beside, columns, background)


def _read_folder(folder: Path, columns: Mapping[str, str], background: str, by_subfolder: bool) -> Dataset:
    for table in (folder / name for name in published.PUBLISHED_TABLES):
        if os.path.isfile(table):
            return _read_table(table, columns, background)
    no_columns = f"{folder}: --{next(iter(columns), '')}_column needs a table; give --data the table itself"
    if published.dcase_training_lists(folder):
        require(not columns, no_columns)
        return published.read_dcase(folder)
    files = list_files(folder)
    recordings = select_recordings(files, folder)
    depth = len(folder.parts)
    tops = {path.parts[depth] for path in recordings if len(path.parts) > depth + 1}
    tables = annotated.find_annotations(files)
    # A few tables among class folders are someone's notes.
    if tables and (len(tops) < 2 or 2 * len(tables) >= len(recordings)):
        return annotated.read_annotated(
            tables, recordings, columns, background, folder=folder, by_subfolder=by_subfolder
        )
    if len(tops) == 1 and all(len(path.parts) > depth + 2 for path in recordings):
        # An archive's own top folder.
        return _read_folder(folder / tops.pop(), columns, background, by_subfolder)
    require(not columns, no_columns)
    if len(tops) < 2:
        lists = [path for path in files if path.suffix.lower() in (".csv", ".tsv")]
        raise JaxpoolError(
            f"{folder}: its recordings are not sorted into two or more class folders. Sort them, or give "
            f"--data a table with the columns path and label{f', perhaps {lists[0]}' if lists else ''}."
        )
    if tables:
        _log.warning("The folders give the labels. Passed over tables of events: %s", some(tables))
    with blame(folder):
        return read_class_folders(folder, recordings)
