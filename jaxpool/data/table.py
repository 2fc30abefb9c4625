"""Delimited text as spreadsheets and people save it. Errors give the line and cause; callers add the name."""

import csv
import dataclasses
import functools
import io
import itertools
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from jaxpool.data.decoders import read_head
from jaxpool.data.names import plain
from jaxpool.data.scan import names_recording, some
from jaxpool.errors import JaxpoolError, require

# The headers that each role goes by, likeliest first. Two from one string in one table are ambiguous.
_HEADERS = {
    "path": (
        "path",
        "filepath audiopath relativepath wavpath beginpath",
        "filename file fname audiofile audiofilename wavfile soundfile slicefilename beginfile",
        "audio wav clip recording",
    ),
    "label": (
        "label",
        "class category labels classname classlabel scenelabel eventlabel",
        "species annotation commonname",
        "target",
    ),
    "fold": ("fold", "split"),
    "group": ("group",),
    "start": ("start", "starttime begin begintime onset"),
    "end": ("end", "endtime stop stoptime"),
}
_MOST_TITLE_ROWS = 50
_NOT_A_WORD = re.compile(r"[\W_]+")
_SECONDS_UNIT = re.compile(r"[\s_(\[]+(in[ _])?(s|secs?|seconds)[)\]]?$", re.IGNORECASE)
_TIME = re.compile(r"(?:(?:(\d+):)?(\d+):)?((?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d\d?)?) ?s?")
_SPACED_THOUSANDS = re.compile(r"(?<=\d)[\s'’](?=\d{3}\b)")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")

Row = tuple[int, list[str]]  # The line on which it begins, and its cells.


@dataclasses.dataclass(frozen=True)
class Table:
    """Rows of text, all as wide as the header. `columns` maps roles to the user's headers, or "none"."""

    header: Sequence[str]
    rows: Sequence[Row]
    delimiter: str
    columns: Mapping[str, str] = dataclasses.field(default_factory=dict)

    def find(self, role: str) -> int | None:
        """The column that has a role ("path", "label", ...) or, for any other word, that header."""
        keys = [header_key(name) for name in self.header]
        if (given := self.columns.get(role)) == "none" and given not in self.header:
            return None
        if given is not None:
            require(
                header_key(given) in keys,
                f"--{role}_column={given} names no column; the columns are {some(self.header, 30)}",
            )
            if self.header.count(given) == 1:
                return self.header.index(given)
        for names in _HEADERS.get(role, (role,)) if given is None else (header_key(given),):
            found = [column for column, key in enumerate(keys) if key in names.split()]
            if len({tuple(cells[column] for _, cells in self.rows) for column in found}) > 1:
                listed = " and ".join(repr(self.header[column]) for column in found)
                raise JaxpoolError(
                    f"the columns {listed} could each give the {role}; choose one with --{role}_column"
                )
            if found:
                return found[0]
        return None

    def has(self, role: str) -> bool:
        return self.find(role) is not None

    def cells(self, role: str) -> list[str]:
        """A column's text; all empty if there is no such column."""
        column = self.find(role)
        return [""] * len(self.rows) if column is None else [cells[column] for _, cells in self.rows]

    def filled(self, role: str) -> list[str]:
        """A column that must be there, with no empty cell."""
        require(
            self.has(role),
            f"it has no {role} column; give --{role}_column one of: {some(self.header, 30)}",
        )
        cells = self.cells(role)
        if empty := [line for (line, _), cell in zip(self.rows, cells, strict=True) if not cell]:
            raise JaxpoolError(f"line {some(empty)}: the {role} is empty; fill it in, or delete the row")
        return cells

    def seconds(self, *roles: str) -> list[list[float | None]]:
        """Columns of times such as `1.5`, `1,5` or `2:01.5`, which share one decimal mark. Empty is None."""
        columns = [self.cells(role) for role in roles]
        # 1,234 could be either; 1,5 and 0,234 show which mark is the decimal one.
        marks = {_last_mark(cell) for cell in itertools.chain(*columns) if not _THOUSANDS.fullmatch(cell)} - {
            ""
        }
        marks = marks or ({"."} if self.delimiter == "," else {".", ","})
        return [
            [
                _seconds(cell, marks, line) if cell else None
                for (line, _), cell in zip(self.rows, cells, strict=True)
            ]
            for cells in columns
        ]


def read_text(path: Path) -> str:
    require(
        not read_head(path).startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")),
        "it is a spreadsheet or an archive; save the table as `CSV UTF-8`, or unpack the archive",
    )
    content = path.read_bytes()
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = len(error.object[: error.end].splitlines())
        raise JaxpoolError(f"line {line}: it is not UTF-8 text; save the table as `CSV UTF-8`") from error
    require("\0" not in text, "it is not UTF-8 text; save the table as `CSV UTF-8`")
    return text


def split_rows(text: str, delimiter: str) -> Iterator[Row]:
    """The rows that hold anything, with their cells trimmed."""
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    line = 1
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise JaxpoolError(f"line {line}: its quotation marks do not pair up ({error})") from error


def parse_table(text: str, columns: Mapping[str, str]) -> Table:
    """Finds the delimiter and the header: the early row that names the most roles.

    Rows of path and label, or of start, end and label, need no header.
    """
    unknown = sorted(set(columns) - set(_HEADERS))
    require(not unknown, f"columns can be named for {', '.join(_HEADERS)}, but not for {some(unknown)}")
    roles = [
        {*" ".join(names).split(), header_key(columns.get(role, role))} for role, names in _HEADERS.items()
    ]
    lines = io.StringIO(text, newline="").readlines()
    candidates = [
        (number, delimiter, [cell.strip() for cell in cells])
        for number, line in enumerate(lines[:_MOST_TITLE_ROWS])
        for delimiter in "\t;,"
        for cells in csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True)
        if any(map(str.strip, cells))
    ]
    require(candidates, "it is empty")

    def merit(candidate: tuple[int, str, list[str]]) -> tuple[bool, int, bool]:
        cells = candidate[2]
        keys = set(map(header_key, cells))
        named = 0 if _holds_data(cells) else sum(not keys.isdisjoint(role) for role in roles)
        return sum(map(bool, cells)) > 1, named, len(cells) > 1

    number, delimiter, header = max(candidates, key=merit)
    if _holds_data(header):
        implied = ["path", "label"] if any(map(names_recording, header)) else ["start", "end", "label"]
        require(
            not any(header[len(implied) :]) and not any(map(names_recording, header[1:])),
            f"line {number + 1}: it has no header; add a first row of column names, such as `path,label`",
        )
        number, header = number - 1, implied
    body = "\n" * (number + 1) + "".join(lines[number + 1 :])
    return Table(header, list(_fit_rows(split_rows(body, delimiter), header)), delimiter, columns)


@functools.lru_cache(maxsize=4096)
def header_key(name: str) -> str:
    """`Begin Time (s)` and `begin_time` both give `begintime`."""
    return _NOT_A_WORD.sub("", plain(_SECONDS_UNIT.sub("", unicodedata.normalize("NFKC", name)))) or name


def _holds_data(cells: list[str]) -> bool:
    times = [cell for cell in cells[:2] if _TIME.fullmatch(cell.replace(",", "."))]
    return len(times) == 2 or any(map(names_recording, cells))


def _fit_rows(rows: Iterator[Row], header: list[str]) -> Iterator[Row]:
    """Leaves out comments and the repeated headers of joined files, and evens the width."""
    width = len(header)
    for line, cells in rows:
        if cells == header or cells[0].partition(" ")[0] in ("#", "##"):
            continue
        if len(cells) != width:
            require(
                not any(cells[width:]),
                f"line {line}: it has {len(cells)} cells, but the header has {width}; "
                "put quotation marks round any cell that holds the delimiter",
            )
            cells = (cells + [""] * width)[:width]
        yield line, cells


def _last_mark(cell: str) -> str:
    position = max(cell.rfind("."), cell.rfind(","))
    return cell[position] if position >= 0 else ""


def _seconds(cell: str, decimal_marks: set[str], line: int) -> float:
    if "." in decimal_marks and cell.replace(".", "", 1).isdecimal():
        return float(cell)
    mark = _last_mark(cell)
    if mark and mark not in decimal_marks:
        raise JaxpoolError(
            f"line {line}: in {cell!r}, {mark!r} could mark decimals or thousands; "
            "write times with a decimal point and no thousands mark"
        )
    digits = _SPACED_THOUSANDS.sub("", cell).replace("." if mark == "," else ",", "")
    match = _TIME.fullmatch(digits.replace(",", "."))
    if not match:
        raise JaxpoolError(f"line {line}: {cell!r} is not a time; give seconds from the start of the file")
    hours, minutes, seconds = (float(part or 0) for part in match.groups())
    return 3600 * hours + 60 * minutes + seconds
