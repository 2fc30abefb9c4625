"""Folder scans, class folders and public data sets' layouts."""

import numpy as np
import pytest
import soundfile

from jaxpool.data.load import load_dataset
from jaxpool.data.scan import find_clips
from jaxpool.data.synthetic import synthetic_dataset
from jaxpool.errors import JaxpoolError


@pytest.fixture
def make(tmp_path):
    """Makes the named files, which are empty unless `texts` gives their content."""

    def make(*names, texts=None):
        for name, text in (dict.fromkeys(names, "") | (texts or {})).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        return tmp_path

    return make


def names(clips, root):
    return [clip.path.relative_to(root).as_posix() for clip in clips]


def sides(dataset):
    return {fold.name: (fold.train.tolist(), fold.test.tolist()) for fold in dataset.folds}


def test_a_scan_finds_recordings_and_nothing_else(make, caplog):
    clutter = ["a/._1.wav", ".trash/2.wav", "__MACOSX/a/1.wav", "a/notes.txt", "a/cover.JPG", "Thumbs.db"]
    root = make("b/deep/2.MP3", "a/1.wav", *clutter, texts={"LICENSE": "Free.", "a/peaks.bin": "\0\1"})
    for name in ("no_extension", "take.001"):
        soundfile.write(root / name, np.zeros(80), 8000, format="WAV")
    (root / "lost.wav").symlink_to("nowhere.wav")
    assert names(find_clips([root]), root) == [
        "a/1.wav",
        "b/deep/2.MP3",
        "lost.wav",
        "no_extension",
        "take.001",
    ]
    assert [record.getMessage().rpartition("/")[2] for record in caplog.records] == ["peaks.bin"]


def test_links_are_followed_without_looping(make):
    root = make("data/dog/1.wav", "elsewhere/2.wav", "unrelated.wav") / "data"
    (root / "cat").symlink_to("../elsewhere")
    (root / "alias").symlink_to("dog")
    (root / "dog/loop").symlink_to("..")
    (root / "dog/up").symlink_to("../..")
    assert names(find_clips([root]), root) == ["cat/2.wav", "dog/1.wav"]


def test_named_files_are_taken_as_given(make):
    root = make("b.txt", "._a.wav", "empty/notes.txt")
    assert names(find_clips([root / "b.txt", root / "._a.wav"]), root) == ["b.txt", "._a.wav"]
    with pytest.raises(JaxpoolError, match=r"x\.wav: no such file"):
        find_clips([root / "x.wav"])[0].read()
    with pytest.raises(JaxpoolError, match="empty: it holds no recordings"):
        find_clips([root / "empty"])


@pytest.mark.parametrize("inside", ["", "unpacked/"])
@pytest.mark.parametrize("suffix", ["wav", "npy"])
def test_a_folder_for_each_class(make, inside, suffix):
    files = [f"{inside}{name}.{suffix}" for name in ("007/1", "train/1", "train/night/2")]
    dataset = load_dataset(make(*files, "plots/a.png", texts={"clips.csv": "path,label\nx.wav,y"}))
    assert (dataset.labels, dataset.folds, len(set(dataset.groups))) == (("007", "train", "train"), None, 3)


def test_the_current_folder_can_be_the_data(make, monkeypatch):
    monkeypatch.chdir(make("cat/1.wav", "dog/1.wav"))
    assert load_dataset(".").labels == ("cat", "dog")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["cat/1.wav", "dog/1.wav", "stray.wav"], "stray.wav: in no class folder"),
        (["audio/1.wav", "labels.csv"], "two or more class folders.*perhaps .*labels.csv"),
        (["train/dog/1.wav", "test/1.wav"], "test/1.wav: in no class folder"),
        (["fold1/dog/1.wav", "fold2/dog/2.wav"], "folds, not classes"),
        (["train/1.wav", "test/1.wav"], "in no class folder"),
        (["train/dog/1.wav", "test/dog/2.wav", "extra/3.wav"], "extra: recordings beside"),
    ],
)
def test_no_recording_is_dropped_for_lack_of_a_label(make, files, message):
    with pytest.raises(JaxpoolError, match=message):
        load_dataset(make(*files))


def test_a_train_and_test_pair(make):
    dataset = load_dataset(make("Test/dog/1.wav", "Train/cat/1.wav", "Train/dog/1.wav", "val/cat/2.wav"))
    assert dataset.labels == ("dog", "cat", "dog", "cat")
    assert sides(dataset) == {"test": ([1, 2, 3], [0])}


def test_audio_event_names_its_test_clips_after_their_class(make):
    files = [
        "test/glass_breaking_12.wav",
        "train/glass_breaking/glass_breaking_0.wav",
        "train/tone/tone_0.wav",
    ]
    dataset = load_dataset(make(*(f"AudioEventDataset/{name}" for name in files)))
    assert dataset.labels == ("glass_breaking", "glass_breaking", "tone")
    assert sides(dataset) == {"test": ([1, 2], [0])}


def test_esc10_has_its_folds_in_its_names(make):
    root = make("001 - Dog bark/1-30226-A.ogg", "001 - Dog bark/1-30226-B.ogg", "002 - Rain/2-101676-A.ogg")
    dataset = load_dataset(root)
    assert dataset.labels == ("Dog bark", "Dog bark", "Rain")
    assert dataset.groups == ("30226", "30226", "101676")
    assert sides(dataset) == {"1": ([2], [0, 1]), "2": ([0, 1], [2])}


ESC50 = """filename,fold,target,category,esc10,src_file,take
1-7-A-0.wav,1,0,dog,True,7,A
2-8-A-14.wav,2,14,rain,False,8,A
"""
URBAN = """slice_file_name,fsID,start,end,salience,fold,classID,class
7-3-0-117.wav,7,58.5,62.5,1,1,3,dog
8-2-0-0.wav,8,0.0,4.0,1,2,2,rain
"""


@pytest.mark.parametrize(
    ("table", "text", "files"),
    [
        ("meta/esc50.csv", ESC50, ["audio/1-7-A-0.wav", "audio/2-8-A-14.wav"]),
        ("metadata/UrbanSound8K.csv", URBAN, ["audio/fold1/7-3-0-117.wav", "audio/fold2/8-2-0-0.wav"]),
        ("UrbanSound8K.csv", URBAN, ["fold1/7-3-0-117.wav", "fold2/8-2-0-0.wav"]),
    ],
)
def test_esc50_and_urbansound_by_folder_or_by_table(make, table, text, files):
    root = make(*files, texts={table: text})
    for dataset in map(load_dataset, (root, root / table)):
        assert names(dataset.clips, root) == files
        assert {(clip.start, clip.end) for clip in dataset.clips} == {(None, None)}
        assert (dataset.labels, dataset.groups) == (("dog", "rain"), ("7", "8"))
        assert sides(dataset) == {"1": ([1], [0]), "2": ([0], [1])}


def test_tut_folds_need_not_be_a_partition(make):
    rows = [f"audio/{name}.wav\tcafe/restaurant\r\n" for name in ("a001_0_30", "a001_30_60", "b002_0_30")]
    rows.append("audio/b003_0_30.wav\tbeach\r\n")
    lists = {"1_train": [0, 1], "1_evaluate": [2], "2_train": [3], "2_evaluate": [2, 0, 1]}
    texts = {f"evaluation_setup/fold{name}.txt": "".join(rows[n] for n in lists[name]) for name in lists}
    root = make(texts={"meta.txt": "".join(rows), **texts})
    for dataset in map(load_dataset, (root, root / "meta.txt")):
        assert dataset.labels == ("cafe/restaurant",) * 3 + ("beach",)
        assert dataset.groups == ("a001", "a001", "b002", "b003")
        assert sides(dataset) == {"1": ([0, 1], [2]), "2": ([3], [0, 1, 2])}
        assert len(dataset.tables) == 5


def test_tau_has_clips_on_neither_side(make):
    header = "filename\tscene_label\n"
    unused, train = "audio/bus-lyon-1-10-s4.wav\tbus\n", "audio/bus-lyon-1-11-a.wav\tbus\n"
    texts = {
        "meta.csv": header + unused + train,
        "evaluation_setup/fold1_train.csv": header + train,
        "evaluation_setup/fold1_evaluate.csv": header
        + "audio/metro_station-milan-2-12-b.wav\tmetro_station\n",
    }
    dataset = load_dataset(make(texts=texts))
    assert dataset.groups == ("lyon-1", "lyon-1", "milan-2")
    assert sides(dataset) == {"1": ([1], [2])}


SITES = ["cat/north/ann_1.wav", "cat/south/bo_2.wav", "dog/north/may/bo_3.wav"]


@pytest.mark.parametrize(
    ("group_by", "expected"),
    [
        ("subfolder", ("north", "south", "north")),
        ("^([^_]+)_", ("ann", "bo", "bo")),
        (r"\d$", ("1", "2", "3")),
    ],
)
def test_grouping_by_subfolder_or_name(make, group_by, expected):
    root = make(*SITES, texts={"clips.csv": "".join(f"{name},{name[:3]}\n" for name in SITES)})
    assert load_dataset(root, group_by=group_by).groups == expected
    assert load_dataset(root / "clips.csv", group_by=group_by).groups == expected


@pytest.mark.parametrize(
    ("group_by", "message"),
    [("subfolder", "x.wav are in no subfolder"), ("_(.)", "x.wav do not match"), ("(", "not a regular")],
)
def test_grouping_must_cover_every_file(make, group_by, message):
    with pytest.raises(JaxpoolError, match=f"--group_by=.*{message}"):
        load_dataset(make(*SITES, "dog/x.wav"), group_by=group_by)


def test_the_synthetic_set_is_seeded_and_has_classes_that_differ_only_in_order():
    first, again, other = map(synthetic_dataset, (0, 0, 1))
    assert first.clips[7].digest() == again.clips[7].digest() != other.clips[7].digest()
    assert {"-".join(reversed(label.split("-"))) for label in first.labels} == set(first.labels)
    assert all(np.abs(clip.read().values).max() < 1 for clip in first.clips)
