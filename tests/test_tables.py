"""Tables of clips as people save them."""

import re
import unicodedata

import pytest

from jaxpool.data.load import load_dataset
from jaxpool.errors import JaxpoolError
from jaxpool.examples import Examples

CLEAN = """path,label,fold,start,end
audio/a.wav,007,1,0.5,1.25
audio/été.wav,NA,1,0,2
audio/c.wav,café/restaurant,2,61.5,1234.75
audio/d.wav,café/restaurant,10,3,4.5
"""
EXPECTED = [
    ("audio/a.wav", "007", 0.5, 1.25),
    ("audio/été.wav", "NA", 0, 2),
    ("audio/c.wav", "café/restaurant", 61.5, 1234.75),
    ("audio/d.wav", "café/restaurant", 3, 4.5),
]
HEADER, BODY = CLEAN.split("\n", 1)
SEMICOLONS = CLEAN.replace(",", ";")


def with_decimal_commas(text):
    return re.sub(r"(\d)\.(\d)", r"\1,\2", text)


FORMS = {
    "clean": CLEAN,
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,,,\n"),
    "title": 'Label list, "final\nExported;2024\n\n' + CLEAN,
    "separator hint": "sep=;\n" + SEMICOLONS,
    "comments": "# path to each file\n" + CLEAN + "# audio/e.wav,dog,1,0,1\n",
    "spaces": CLEAN.replace(",", " , "),
    "quotes": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "index column": "".join(f"{n or ''},{line}\n" for n, line in enumerate(CLEAN.splitlines())),
    "repeated header": CLEAN.replace("audio/c", HEADER + "\naudio/c"),
    "usual names": " File Name ,CLASS,Fold,Start Time (s),end_sec\n" + BODY,
    "other usual names": "file,category,fold,onset,offset\n" + BODY,
    "backslashes": CLEAN.replace("audio/", ".\\audio\\"),
    "case of paths": CLEAN.replace("audio/", "Audio/").replace(".wav", ".WAV"),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    "mixed accents": CLEAN.replace("café", "cafe\u0301", 1),
    "decimal commas": with_decimal_commas(SEMICOLONS),
    "quoted decimal commas": re.sub(r"(\d+)\.(\d+)", r'"\1,\2"', CLEAN),
    "thousands": with_decimal_commas(SEMICOLONS).replace("1234", "1.234"),
    "spaced thousands": CLEAN.replace("1234", "1\u00a0234"),
    "clock times": CLEAN.replace("61.5", "1:01.5").replace("1234.75", "0:20:34.75"),
}


@pytest.fixture
def load(tmp_path):
    def load(text, **options):
        (tmp_path / "clips.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_dataset(tmp_path / "clips.csv", **options)

    return load


def folds_of(dataset):
    return [(fold.name, fold.train.tolist(), fold.test.tolist()) for fold in dataset.folds]


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_result(form, load, tmp_path):
    (tmp_path / "audio").mkdir()
    for name, *_ in EXPECTED:
        (tmp_path / name).touch()
    dataset = load(FORMS[form])
    found = zip(dataset.clips, dataset.labels, strict=True)
    assert [
        (c.path.relative_to(tmp_path).as_posix(), label, c.start, c.end) for c, label in found
    ] == EXPECTED
    assert folds_of(dataset) == [("1", [2, 3], [0, 1]), ("2", [0, 1, 3], [2]), ("10", [0, 1, 2], [3])]
    assert dataset.tables == (tmp_path / "clips.csv",)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.encode("latin-1"), "line 3: it is not UTF-8"),
        (CLEAN.encode("utf-16"), "line 1: it is not UTF-8"),
        (b"PK\x03\x04...", "spreadsheet"),
        ("", "no rows"),
        (HEADER, "no rows"),
        (with_decimal_commas(CLEAN), "line 2: it has 7 cells, but the header has 5"),
        ("Title\n\n" + CLEAN.replace("NA", ""), "line 5: the label is empty"),
        (CLEAN.replace(",10,", ",,"), "line 5: the fold is empty"),
        (CLEAN.replace("NA", '"NA'), "line 3: its quotation marks do not pair up"),
        (CLEAN.replace("61.5", "nan"), "line 4: 'nan' is not a time"),
        (CLEAN.replace("61.5", "-1"), "line 4: '-1' is not a time"),
        (CLEAN.replace("4.5", "2"), "line 5: the end, 2 s, must come after the start, 3 s"),
        (CLEAN.replace("1234.75", '"1,234"'), "line 4: in '1,234', ',' could mark decimals or thousands"),
        ("path,kind\na.wav,dog", "no label column; give --label_column one of: path, kind"),
        ("file,class,category\na.wav,dog,animal", "'class' and 'category' .* --label_column"),
        ("a.wav,dog,1\nb.wav,cat,2", "line 1: it has no header"),
        ("path,label,t0\na.wav,dog,0\na.wav,cat,1", "lines 2 and 3 .* --start_column"),
        ("path,label\na.wav,Em7\nb.wav,EM7", "'Em7' and 'EM7' differ only in case or spacing"),
    ],
)
def test_a_fault_is_named_with_its_line(text, message, load):
    with pytest.raises(JaxpoolError, match=f"clips.csv: .*{message}"):
        load(text)


def test_columns_can_be_named_or_ignored(load):
    text = "Survey\nFichier;Espèce;label;Site;fold\na.wav;owl;x;north;1\nb.wav;fox;y;North;2\nc.wav;fox;z;;3"
    dataset = load(text, columns={"path": "fichier", "label": "Espèce", "group": "site", "fold": "none"})
    assert (dataset.labels, dataset.folds) == (("owl", "fox", "fox"), None)
    assert dataset.groups[0] == dataset.groups[1] != dataset.groups[2]
    with pytest.raises(
        JaxpoolError, match="--label_column=kind names no column; the columns are path, label"
    ):
        load(CLEAN, columns={"label": "kind"})


def test_paths_and_labels_need_no_header(load):
    assert load("a.wav\tstop\nb.wav\tlabel\n").labels == ("stop", "label")


@pytest.mark.parametrize(
    ("header", "columns", "span"),
    [
        ("start,duration", {}, (2, 5)),
        ("offset,duration", {}, (2, 5)),
        ("start (s),length (s)", {}, (2, 5)),
        ("start,finish", {}, (2, 3)),
        ("offset,end", {}, (2, 3)),
        ("onset,offset", {}, (2, 3)),
        ("start,gain", {}, (2, None)),
        ("gain,end", {}, (None, 3)),
        ("length,duration", {}, (None, None)),
        ("start_year,duration_ms", {}, (None, None)),
        ("offset,duration", {"start": "none"}, (None, None)),
        ("start_ms,end_ms", {"start": "none"}, (None, None)),
        ("start,length", {"end": "none"}, (2, None)),
        ("offset,gain", {"start": "offset"}, (2, None)),
        ("gain,offset", {"end": "offset"}, (None, 3)),
        ("from,to", {"start": "from", "end": "to"}, (2, 3)),
    ],
)
def test_times_are_read_as_their_headers_say(header, columns, span, load):
    (clip,) = load(f"path,label,{header}\na.wav,dog,2,3", columns=columns).clips
    assert (clip.start, clip.end) == span


@pytest.mark.parametrize(
    ("header", "role"),
    [
        ("start_ms,end_ms", "start"),
        ("offset,gain", "start"),
        ("from,to", "start"),
        ("start,length (ms)", "end"),
    ],
)
def test_what_may_be_times_is_not_passed_over(header, role, load):
    with pytest.raises(JaxpoolError, match=f"may mark parts of the files.* --{role}_column=none"):
        load(f"path,label,{header}\na.wav,dog,2000,2500")


def test_labels_that_differ_in_case_or_spacing_are_one_class(load, caplog):
    spellings = ["Dog bark", "dog bark", " dog  bark", "dog\u00a0bark", "ＤogBark", "cat"]
    dataset = load("path,label\n" + "".join(f"{n}.wav,{label}\n" for n, label in enumerate(spellings)))
    assert dataset.labels == ("dog bark",) * 5 + ("cat",)
    assert "all count as 'dog bark'" in caplog.text


def test_a_composed_name_finds_a_decomposed_file(load, tmp_path):
    (tmp_path / "e\u0301te\u0301").mkdir()
    (tmp_path / "e\u0301te\u0301" / "a\u0300.wav").touch()
    assert load("path,label\n\u00e9t\u00e9/\u00e0.wav,dog").clips[0].path.exists()


def test_rows_cut_from_one_file_share_a_group_whatever_the_table_says(load, tmp_path):
    (tmp_path / "a.wav").touch()
    (tmp_path / "link.wav").symlink_to("a.wav")
    rows = [
        "a.wav,x,0,1,p",
        "./a.wav,y,1,2,q",
        "link.wav,y,2,3,",
        "b.wav,x,0,1,q",
        "c.wav,x,0,1,",
        "d.wav,x,0,1,",
    ]
    groups = load("\n".join(["path,label,start,end,group", *rows])).groups
    assert [groups.index(group) for group in groups] == [0, 0, 0, 0, 4, 5]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["train", "Test", "val", "test"], [("test", [0, 2], [1, 3])]),
        (["train", "val"], [("test", [0], [1])]),
        (["1", "2", "1.0"], [("1", [1], [0, 2]), ("2", [0, 2], [1])]),
    ],
)
def test_a_fold_column_may_name_sides(names, expected, load):
    rows = [f"{n}.wav,dog,{name}" for n, name in enumerate(names)]
    assert folds_of(load("\n".join(["path,label,split", *rows]))) == expected


def test_taking_rows_renumbers_the_folds(load):
    dataset = load(CLEAN).take([3, 0])
    assert dataset.labels == ("café/restaurant", "007")
    assert folds_of(dataset) == [("1", [0], [1]), ("10", [1], [0])]


@pytest.mark.parametrize("labels", [[1, 2, 1, 2], [0, 2], [-1, 0], []])
def test_examples_need_every_class(labels):
    with pytest.raises(JaxpoolError, match="count from 0 with none left out"):
        Examples.of([[0.0]] * len(labels), labels)
