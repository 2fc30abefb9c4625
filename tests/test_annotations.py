"""Raven and Audacity tables, as events and as data sets."""

import os
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import soundfile

from jaxpool.data import annotations
from jaxpool.data.annotations import Event, read_events
from jaxpool.data.clips import FileClip
from jaxpool.data.load import load_dataset
from jaxpool.errors import JaxpoolError
from jaxpool.launch import detect

EVENTS = [Event(1.5, 2.5, "owl"), Event(6, 7.25, "red fox")]
AUDACITY = "1.500000\t2.500000\towl\n6.000000\t7.250000\tred fox\n"
RAVEN = """Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\tLow Freq (Hz)\tAnnotation
2\tWaveform 1\t1\t6\t7.25\t0.0\tred fox
2\tSpectrogram 1\t1\t6\t7.25\t0.0\tred fox
1\tSpectrogram 1\t1\t1.5\t2.5\t200.0\towl
"""
SEQUENCE = """Selection\tBegin Time (s)\tEnd Time (s)\tBegin Path\tFile Offset (s)\tSpecies
1\t1.5\t2.5\tC:\\field\\dawn.wav\t1.5\towl
2\t16\t17.25\tC:\\field\\dusk.wav\t6\tred fox
"""


@pytest.fixture
def write(tmp_path):
    """Writes a table, and ten seconds of audio under each further name."""

    def write(name, text, *recordings):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        for recording in recordings:
            soundfile.write(tmp_path / recording, np.zeros(80_000), 8000)
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return write


def rows(dataset):
    return [
        (c.path.name, c.start, c.end, label) for c, label in zip(dataset.clips, dataset.labels, strict=True)
    ]


@pytest.mark.parametrize(
    "text",
    [
        AUDACITY,
        "\ufeff" + AUDACITY.replace(".", ",").replace("\n", "\r\n"),
        AUDACITY.replace("\n", "\n\\\t200.000000\t900.000000\n"),
        "Night one\n" + AUDACITY.replace("\t", ";"),
        RAVEN,
        RAVEN.replace(".", ","),
        RAVEN.replace("Annotation", "Call type"),
        RAVEN.replace("Annotation", "Species (code)"),
        RAVEN.replace("Annotation", "Notes"),
        RAVEN.replace("Annotation", "Call type").replace("Low Freq (Hz)", "Notes"),
        RAVEN.replace("Annotation", "Call type")
        .replace("Low Freq (Hz)", "Peak Time Relative")
        .replace("0.0", "0.25"),
        "path,start,end,label,probability\na.wav,1.5,2.5,owl,0.9\na.wav,6,7.25,red fox,0.8\n",
    ],
)
def test_events_in_every_form(text, write):
    assert read_events(write("a.txt", text)) == EVENTS


def test_tables_with_no_events_or_no_labels(write):
    assert read_events(write("a.txt", "")) == read_events(write("a.txt", RAVEN.splitlines()[0])) == []
    for text in ("1\t2\t\n", "Selection\tBegin Time (s)\tEnd Time (s)\n1\t1\t2\n"):
        assert read_events(write("a.txt", text)) == [Event(1, 2, "event")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (AUDACITY + "8\t9\t\n", "line 3: the label is empty"),
        (AUDACITY + "9\t8\towl\n", "line 3: an event needs an end, no earlier than its start"),
        (RAVEN.replace("Annotation", "Notes").replace("owl", ""), "may be in 'Notes'.*--label_column=none"),
        (RAVEN.replace("Annotation", "Kind (code)").replace("View", "Sure"), "may be in 'Sure' or 'Kind"),
        (SEQUENCE, "events in 2 recordings"),
        (SEQUENCE.replace("File Offset", "Delta Time"), "add the measurement `File Offset"),
    ],
)
def test_faults_are_named(text, message, write):
    with pytest.raises(JaxpoolError, match=f"a.txt: .*{message}"):
        read_events(write("a.txt", text))


def test_a_sequence_of_files_is_timed_within_each(write):
    table = write("all.txt", SEQUENCE, "dawn.wav", "dusk.wav")
    assert read_events(table, recording="moved/dusk.wav") == EVENTS[1:]
    assert read_events(table, recording="noon.wav") == []
    assert rows(load_dataset(table))[:2] == [("dawn.wav", *EVENTS[0]), ("dusk.wav", *EVENTS[1])]


@pytest.mark.parametrize(
    ("name", "text"),
    [("dawn_2.Table.1.selections.txt", RAVEN), ("dawn_2.txt", AUDACITY), ("dawn_2_labels.txt", AUDACITY)],
)
def test_the_gaps_between_events_are_background(name, text, write):
    dataset = load_dataset(write(name, text, "dawn.wav", "dawn_2.flac"), background="quiet")
    found = rows(dataset)
    assert found[:2] == [("dawn_2.flac", *event) for event in EVENTS]
    assert len(set(dataset.groups)) == 1
    assert sum(end - start for _, start, end, _ in found[2:]) > 7
    for _, start, end, label in found[2:]:
        assert label == "quiet"
        assert 0.8 < end - start < 1.5
        assert all(end < event.start or event.end < start for event in EVENTS)
    assert all(len(clip.read().values) for clip in dataset.clips)


def test_overlapping_events_and_points_leave_no_false_background(write):
    found = rows(load_dataset(write("Labels.txt", "0\t8\train\n1\t2\towl\n9.5\t9.5\towl\n", "night.wav")))
    assert [row[1:] for row in found] == [
        (0, 8, "rain"),
        (1, 2, "owl"),
        (9, 10, "owl"),
        (8.1, 8.9, "background"),
    ]


def test_a_long_recording_gives_a_bounded_background_from_all_of_it(write, tmp_path):
    soundfile.write(tmp_path / "night.wav", np.zeros(360_000), 100)
    background = rows(load_dataset(write("night.txt", AUDACITY)))[2:]
    assert len(background) == 100
    assert background[0][1] < 5 and background[-1][2] > 3595


def test_a_folder_of_annotated_recordings(write, tmp_path, caplog):
    write("dawn.txt", AUDACITY, "dawn.wav")
    write("dusk.Table.1.selections.txt", RAVEN, "dusk.wav")
    write("notes.txt", "Windy.", "unheard.wav")
    dataset = load_dataset(tmp_path)
    assert dataset.labels.count("owl") == len(set(dataset.groups)) == len(dataset.tables) == 2
    assert "no table of events" in caplog.text and "unheard.wav" in caplog.text


@pytest.mark.parametrize(
    ("recordings", "message"),
    [(["take2.wav"], r"take1\.\*, was not found"), (["take1.wav", "take1.flac"], "could be about any of")],
)
def test_the_recording_is_never_guessed(recordings, message, write):
    with pytest.raises(JaxpoolError, match=message):
        load_dataset(write("take1.txt", AUDACITY, *recordings))


def test_detect_parses_its_table_once_and_tells_namesakes_apart(write, monkeypatch):
    table = write("a.csv", "path,start,end,label\n" + "".join(f"site{n}/a.wav,{n},9,owl\n" for n in range(5)))
    monkeypatch.setattr(detect, "FLAGS", SimpleNamespace(data=str(table), out=None))
    with mock.patch.object(annotations, "parse_table", wraps=annotations.parse_table) as parse:
        marked = detect._marked_events([FileClip(f"moved/site{n}/a.wav") for n in range(6)], [])
    assert list(marked.values()) == [*([Event(n, 9, "owl")] for n in range(5)), []]
    assert parse.call_count == 1


def test_a_folder_is_listed_once_however_many_tables_name_its_files(write, tmp_path):
    for n in range(5):
        write(f"{n}.txt", SEQUENCE.replace("dawn", str(n)).replace("dusk", str(n)), f"{n}.wav")
    with mock.patch.object(os, "listdir", wraps=os.listdir) as listdir:
        assert len(set(load_dataset(tmp_path).groups)) == 5
    assert listdir.call_args_list.count(mock.call(tmp_path)) == 1


PLAIN = "Selection\tBegin Time (s)\tEnd Time (s)\n1\t1\t2\n"


@pytest.fixture
def load(write, tmp_path):
    """Loads a recording in each of these folders, with its table or else one that has no labels."""

    def load(folders, tables=(), **options):
        for n, folder in enumerate(folders.split()):
            write(f"{folder}/{n}.txt", tables[n] if n < len(tables) else PLAIN, f"{folder}/{n}.wav")
        return load_dataset(tmp_path, **options)

    return load


def by_recording(dataset, values):
    """The one value that all the clips of each recording share."""
    return [
        value for _, value in sorted({(c.path.name, v) for c, v in zip(dataset.clips, values, strict=True)})
    ]


def held_out(dataset):
    return [{dataset.clips[row].path.stem for row in fold.test} for fold in dataset.folds]


@pytest.mark.parametrize(
    ("folders", "options", "labels"),
    [
        ("owl fox", {}, "owl fox"),
        ("zip/owl zip/fox/north", {}, "owl fox"),
        ("train/owl train/fox test/fox", {}, "owl fox fox"),
        ("owl owl", {}, "event event"),
        ("train test", {}, "event event"),
        ("site1 Site_B 2024-05-01", {}, "event event event"),
        ("north south", {"group_by": "subfolder"}, "event event"),
        ("north south", {"columns": {"label": "none"}}, "event event"),
    ],
)
def test_class_folders_label_events_that_have_no_label(folders, options, labels, load):
    found = sorted(rows(load(folders, **options)))
    assert [label for *_, label in found if label != "background"] == labels.split()


def test_background_in_class_folders_is_grouped_with_its_site(load):
    dataset = load("owl/north owl/south fox/north", group_by="subfolder")
    assert dataset.classes == ("background", "fox", "owl")
    assert by_recording(dataset, dataset.groups) == ["north", "south", "north"]


def test_annotated_sides_are_a_split(load):
    assert held_out(load("train test val", [RAVEN] * 3)) == [{"1"}]
    assert load("", columns={"fold": "none"}).folds is None


def with_columns(header, *rows):
    return [f"Selection\tBegin Time (s)\tEnd Time (s)\t{header}\n1\t1\t2\t{row}\n" for row in rows]


@pytest.mark.parametrize(
    ("header", "columns"), [("Group\tFold", {}), ("Site\tPart", {"group": "site", "fold": "part"})]
)
def test_annotations_give_groups_and_folds(header, columns, load):
    dataset = load(
        ". . .", with_columns(f"Species\t{header}", "owl\tA\t1", "fox\ta\t1", "owl\tB\t2"), columns=columns
    )
    assert by_recording(dataset, dataset.groups) == ["A", "A", "B"]
    assert held_out(dataset) == [{"0", "1"}, {"2"}]


@pytest.mark.parametrize(
    ("folders", "tables", "columns", "message"),
    [
        ("owl site1", [], {}, "owl may be classes, unlike site1"),
        ("north south", [RAVEN], {}, "1.wav have no labels, but others have"),
        ("train test extra", [], {}, "extra: recordings beside"),
        (". .", [], {"group": "site"}, "--group_column=site names no column"),
        (". .", [AUDACITY] * 2, {"fold": "part"}, "--fold_column=part names no column"),
        (". .", with_columns("Fold", "1\n2\t3\t4\t2", "2"), {}, "0.wav: in several folds"),
    ],
)
def test_unclear_labels_groups_and_folds_are_refused(folders, tables, columns, message, load):
    with pytest.raises(JaxpoolError, match=message):
        load(folders, tables, columns=columns)


@pytest.mark.parametrize("stray", ["owl/0_2.txt", "owl/1.txt"])
def test_a_table_without_its_recording_takes_no_other(stray, write, load):
    write(stray, PLAIN)
    with pytest.raises(JaxpoolError, match="was not found"):
        load("owl fox")


def test_two_tables_of_one_recording_leave_no_false_background(write, tmp_path, monkeypatch):
    write("dawn.txt", AUDACITY, "dawn.wav")
    write("more.txt", with_columns("Begin Path\tSpecies", f"{tmp_path}/dawn.wav\tbat")[0])
    monkeypatch.chdir(tmp_path)
    background = [row for row in rows(load_dataset(".")) if row[3] == "background"]
    assert all(end < 6 or start > 7.25 for _, start, end, _ in background)


def test_namesakes_in_one_table_do_not_share_a_recording(write):
    with pytest.raises(JaxpoolError, match=r"names dawn\.wav in several folders"):
        load_dataset(write("all.txt", SEQUENCE.replace("field\\dusk", "wood\\dawn"), "dawn.wav"))


def test_a_list_made_from_a_raven_table_is_timed_within_each_file(write):
    listed = write("all.txt", SEQUENCE.replace("Selection", "Row").replace("C:\\field\\", ""))
    assert rows(load_dataset(listed)) == [("dawn.wav", *EVENTS[0]), ("dusk.wav", *EVENTS[1])]
