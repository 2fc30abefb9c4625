"""Groups from where recordings are kept, or from what they are called."""

import functools
import re
from collections.abc import Sequence
from pathlib import Path

from jaxpool.data.folds import SIDES
from jaxpool.data.names import plain, shared_length
from jaxpool.data.scan import some
from jaxpool.errors import JaxpoolError, require

BY_SUBFOLDER = ("subfolder", "subfolders", "folder")


def group_names(paths: Sequence[Path], labels: Sequence[str], group_by: str, background: str) -> list[str]:
    """The site, recorder or speaker of each file.

    Args:
      group_by: "subfolder" for the first folder, below those that all share, that is neither the class nor a
        side of the split; or a regular expression whose parentheses, or whole match, pick from the name.
      background: the label of the gaps in annotated recordings, which may lie in any class's folder.
    """
    if group_by in BY_SUBFOLDER:
        names = _subfolders(paths, labels, background)
        fault = "are in no subfolder but their class's; move each into one, as in dog/site1/"
    else:
        names = _matches(paths, group_by)
        fault = (
            "do not match. Give `subfolder`, or a regular expression such as '^([^_]+)_' for the text before "
            "the first underscore; a table's column is named with --group_column"
        )
    missed = list(dict.fromkeys(path for path, name in zip(paths, names, strict=True) if not name))
    require(not missed, f"--group_by={group_by}: {some(missed)} {fault}.")
    return names


def _subfolders(paths: Sequence[Path], labels: Sequence[str], background: str) -> list[str]:
    folders = [path.parts[:-1] for path in paths]
    shared = shared_length(set(folders))
    classes = set(map(plain, set(labels)))

    @functools.cache
    def first(parts: tuple[str, ...], label: str) -> str:
        below = [part for part in parts[shared:] if plain(part) not in SIDES]
        names = classes if label == background else {plain(label)}
        own = next((part for part in below if plain(part) in names), None)
        if own is not None:
            below.remove(own)
        return below[0] if below else ""

    return list(map(first, folders, labels))


def _matches(paths: Sequence[Path], expression: str) -> list[str]:
    try:
        pattern = re.compile(expression)
    except re.error as error:
        raise JaxpoolError(f"--group_by={expression} is not a regular expression ({error}).") from error
    matches = (pattern.search(path.stem) or pattern.search(path.name) for path in paths)
    return ["/".join(filter(None, match.groups() or [match[0]])) if match else "" for match in matches]
