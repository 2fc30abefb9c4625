"""Names as people and file systems spell them."""

import collections
import functools
import itertools
import logging
import os
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from jaxpool.errors import JaxpoolError

_log = logging.getLogger(__name__)
_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u200e\u200f\u2060\ufeff"))


def tidy(name: str) -> str:
    """The name with composed accents, single spaces and no invisible marks."""
    return " ".join(unicodedata.normalize("NFC", name).translate(_INVISIBLE).split())


def plain(name: str) -> str:
    """What remains of a name without its case, spacing and width of letters."""
    return unicodedata.normalize("NFKC", tidy(name)).casefold().replace(" ", "")


def shared_length(paths: Iterable[Sequence[str]]) -> int:
    """How many of their first parts all the paths have in common."""
    return len(list(itertools.takewhile(lambda parts: len(set(parts)) == 1, zip(*paths, strict=False))))


def unify_labels(labels: Sequence[str]) -> tuple[str, ...]:
    """Gives labels that differ only in case or spacing their commonest spelling, and says so.

    Short codes are refused instead, because there case often has a meaning: syllables `a` and `A`, chords
    `Em7` and `EM7`.
    """
    spellings: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    counts = collections.Counter(labels)
    for label, count in counts.items():
        spellings[plain(label)][tidy(label)] += count
    chosen = {key: found.most_common(1)[0][0] for key, found in spellings.items()}
    for key, found in spellings.items():
        if len(found) > 1:
            listed = " and ".join(map(repr, found))
            if sum(map(str.isalpha, key)) < 3:
                raise JaxpoolError(
                    f"the labels {listed} differ only in case or spacing; "
                    "spell them alike if they are one class, or rename one if they are not"
                )
            _log.warning(
                "The labels %s differ only in case or spacing; all count as %r.", listed, chosen[key]
            )
    unified = {label: chosen[plain(label)] for label in counts}
    return tuple(unified[label] for label in labels)


def first_names(paths: Iterable[Path]) -> list[str]:
    """For each path, the first of them that leads to the same file."""
    first: dict[object, str] = {}

    @functools.cache
    def lookup(path: str) -> str:
        try:
            status = os.stat(path)
        except (OSError, ValueError):
            return os.path.normpath(path)
        return first.setdefault((status.st_dev, status.st_ino or path), path)

    return [lookup(os.fspath(path)) for path in paths]


def locator() -> Callable[[Path, str], Path]:
    """Finds a file that a table in some folder names, perhaps with another system's slashes, accents or case.

    It lists each folder once. A path that matches nothing is returned as it stands, for its reader to report.
    """

    @functools.cache
    def listing(parent: Path) -> set[str]:
        try:
            return set(os.listdir(parent))
        except (OSError, ValueError):
            return set()

    @functools.cache
    def respellings(parent: Path) -> dict[str, list[str]]:
        found = collections.defaultdict(list)
        for name in listing(parent):
            found[tidy(name)].append(name)
            found["/" + tidy(name).casefold()].append(name)
        return found

    @functools.cache
    def find(folder: Path, path: str) -> Path:
        above, name = os.path.split(path)
        if not name:
            return folder / above
        parent = find(folder, above)
        if name == ".." and parent.name not in ("", "..") and not os.path.islink(parent):
            return parent.parent
        if name not in listing(parent):
            known = respellings(parent)
            matches = known.get(tidy(name)) or known.get("/" + tidy(name).casefold(), [])
            name = matches[0] if len(matches) == 1 else name
        return parent / name

    return lambda folder, written: find(folder, written.replace("\\", "/"))
