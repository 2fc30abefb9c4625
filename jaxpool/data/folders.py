"""Data sets whose folders give the labels."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from jaxpool.data.clips import FileClip
from jaxpool.data.dataset import Dataset
from jaxpool.data.folds import SIDES, named_folds, names_sides
from jaxpool.data.names import plain
from jaxpool.data.scan import some
from jaxpool.errors import require

_ESC_FILE = re.compile(r"([1-5])-(\d+)-[A-Z](-\d+)?\.\w+")  # Fold, source recording, take.
_ESC_CLASS_NUMBER = re.compile(r"^\d{3} - ")
_FOLD = re.compile(r"fold[\W_]*\d+", re.IGNORECASE)
_PLACE_OR_DATE = re.compile(
    r"(site|station|location|plot|recorder|deployment)([\W_\d].*|[a-z]?)|(day|night|session|fold)[\W_]*\d+"
    r"|(19|20)\d\d([-_.]?\d\d)?|.*(19|20)\d\d[-_.]?[01]\d[-_.]?[0-3]\d.*|\d\d?[-_.]\d\d?[-_.](19|20)\d\d",
    re.IGNORECASE,
)


def read_class_folders(folder: Path, recordings: Sequence[Path]) -> Dataset:
    """A folder for each class, or `train/` and `test/` with those inside. ESC's file names give its folds."""
    depth = len(folder.parts)
    clips = tuple(map(FileClip, recordings))
    groups = tuple(map(os.fspath, recordings))
    loose = [path.name for path in recordings if len(path.parts) == depth + 1]
    require(
        not loose, f"{some(loose)}: in no class folder; move each into one, or give --data a table of labels"
    )
    tops = [path.parts[depth] for path in recordings]
    if are_sides(tops):
        return Dataset(clips, _labels_within_sides(recordings, depth + 1), groups, named_folds(tops))
    require(
        not all(_FOLD.fullmatch(top) for top in tops),
        "its folders are folds, not classes; give --data a table with the columns path, label and fold",
    )
    esc = [match for path in recordings if (match := _ESC_FILE.fullmatch(path.name))]
    if len(esc) < len(recordings):
        return Dataset(clips, tuple(tops), groups)
    labels = tuple(_ESC_CLASS_NUMBER.sub("", top) for top in tops)
    return Dataset(clips, labels, tuple(match[2] for match in esc), named_folds([match[1] for match in esc]))


def are_sides(tops: Sequence[str]) -> bool:
    """Whether the recordings' first folders, "" for none, are a training and a test side."""
    if not names_sides(set(tops)):
        return False
    others = sorted(top or "." for top in set(tops) if plain(top) not in SIDES)
    require(not others, f"{some(others)}: recordings beside the training and test folders; move them")
    return True


def are_classes(tops: Sequence[str]) -> bool:
    """Whether annotated recordings' first folders, "" for none, are classes rather than places or dates."""
    names = set(tops) - {""}
    others = sorted(top or "." for top in set(tops) if not top or _PLACE_OR_DATE.fullmatch(top))
    if len(names) < 2 or names <= set(others):
        return False
    require(
        not others,
        f"the events have no labels, and {some(sorted(names - set(others)))} may be classes, unlike "
        f"{some(others)}; sort every recording into a class folder, "
        "or say --label_column=none if all events are alike",
    )
    return True


def _labels_within_sides(recordings: Sequence[Path], depth: int) -> tuple[str, ...]:
    """A recording outside the class folders may be called `<class>_<number>`, as in AudioEvent's `test/`."""
    classes = {
        plain(name) for name in {path.parts[depth] for path in recordings if len(path.parts) > depth + 1}
    }
    labels, unlabelled = [], []
    for path in recordings:
        if len(path.parts) > depth + 1:
            labels.append(path.parts[depth])
        elif plain(label := path.name.rpartition("_")[0]) in classes:
            labels.append(label)
        else:
            unlabelled.append(os.path.join(*path.parts[-2:]))
    require(
        not unlabelled,
        f"{some(unlabelled)}: in no class folder; move each into one, or give --data the training folder",
    )
    return tuple(labels)
