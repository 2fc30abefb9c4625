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
