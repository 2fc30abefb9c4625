import csv
import io
import itertools
import tracemalloc

import numpy as np
import pytest
import soundfile
import soxr
from scipy import ndimage, signal
from sklearn.metrics import precision_recall_fscore_support

import jaxpool
from jaxpool.data.annotations import Event, read_events
from jaxpool.detection import evidence, pieces, spectra
from jaxpool.detection.formats import FORMATS
from jaxpool.detection.segments import count_segments
from jaxpool.detection.stream import Detection, Detections, detect_each

RATE = 16_000
SCALE = pieces.Scale.of(5, RATE)
MARKED = [
    Event(2.0, 2.5, "whistle"),
    Event(3.0, 3.4, "buzz"),
    Event(7.2, 7.3, "whistle"),
    Event(12, 37, "buzz"),
]


def noise(seconds, slope=0.0, seed=0):
    white = np.fft.rfft(np.random.default_rng(seed).standard_normal(round(seconds * RATE)))
    samples = np.fft.irfft(white * np.maximum(np.linspace(0, RATE / 2, len(white)), 20) ** (-slope / 2))
    return (0.01 * samples / samples.std()).astype(np.float32)


def sound(label, seconds, pitch=1.0):
    time = pitch * np.arange(round(seconds * RATE)) / RATE
    if label == "whistle":
        return 0.04 * np.sin(2 * np.pi * 2500 * time + 10 * np.sin(2 * np.pi * 9 * time))
    return 0.02 * sum(np.sin(2 * np.pi * 220 * k * time) for k in range(1, 6))


def mixture(events=MARKED, seconds=45, slope=1.0, seed=1):
    samples = noise(seconds, slope, seed)
    for start, end, label in events:
        added = sound(label, end - start)
        samples[round(start * RATE) :][: len(added)] += added
    return samples


def train(recipe, rate=RATE):
    rng = np.random.default_rng(0)
    labels = ["whistle", "buzz"] * 10
    clips = [
        sound(label, 0.5, rng.uniform(0.9, 1.1)) + rng.uniform(0.2, 1.5) * noise(0.5, i % 3 / 2, i)
        for i, label in enumerate(labels)
    ]
    return jaxpool.SoundClassifier(recipe, rate=rate).fit(clips, labels).model_


def assert_found(events, marked, within=0.1):
    assert [event.label for event in events] == [event.label for event in marked]
    np.testing.assert_allclose([event[:2] for event in events], [event[:2] for event in marked], atol=within)


@pytest.fixture(scope="module")
def recipe():
    """The default's input and classifier on a front end that compiles quickly."""
    branch = (jaxpool.Spectrogram(), jaxpool.FourthRoot(), jaxpool.Statistics(), jaxpool.Center())
    return jaxpool.Recipe(input=jaxpool.Foreground(), branches={"mel": branch}, classifier=jaxpool.Ridge())


@pytest.fixture(scope="module")
def model(recipe):
    return train(recipe)


@pytest.fixture
def files(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    jaxpool.save_model(model, "model")
    soundfile.write("dawn.wav", mixture(MARKED[:3], 10), RATE)
    soundfile.write("dusk.wav", mixture(MARKED[:1], 4), RATE)
    (tmp_path / "dawn.txt").write_text("2\t2.5\tWhistle\n3.2\t4.5\tbuzz\n5\t6\tbackground\n")


def test_brief_and_steady_sounds_are_found(model):
    found = jaxpool.detect(model, mixture(), rate=RATE)
    assert_found(found.events, MARKED)
    assert found.seconds == 45 and all(0.5 <= event.probability <= 1 for event in found.events)


def test_a_brief_sound_is_found_within_a_steady_one(model):
    samples = mixture([Event(5, 35, "buzz")], 40)
    samples[20 * RATE : round(20.5 * RATE)] += 20 * sound("whistle", 0.5)
    expected = [Event(5, 20, "buzz"), Event(20, 20.5, "whistle"), Event(20.5, 35, "buzz")]
    assert_found(jaxpool.detect(model, samples, rate=RATE).events, expected)


def test_events_are_found_in_digital_silence_and_at_the_ends(model):
    marked = [Event(0, 0.5, "buzz"), Event(4, 4.5, "whistle")]
    samples = mixture(marked, 4.5)
    samples[RATE // 2 : 4 * RATE] = 0
    assert_found(jaxpool.detect(model, samples, rate=RATE).events, marked)


@pytest.mark.parametrize(
    "samples",
    [
        np.zeros(20 * RATE),
        np.full(20 * RATE, 0.3),
        np.random.default_rng(0).choice([0, 2**-15], 20 * RATE, p=[0.9999, 0.0001]),
        *(noise(30, slope) for slope in (0, 1, 2)),
        np.concatenate([np.zeros(15 * RATE), noise(15), 5 * noise(15), noise(15, 1)]),
        noise(30) + 0.1 * np.sin(2 * np.pi * 1000 * np.arange(30 * RATE) / RATE),
        *(noise(1)[:length] for length in (1, 100, 129, 1000)),
    ],
    ids=["zeros", "offset", "bits", "white", "pink", "brown", "steps", "hum", "1", "100", "129", "1000"],
)
def test_silence_and_strange_backgrounds_raise_no_alarm(model, samples):
    assert jaxpool.detect(model, samples, rate=RATE).events == []


def test_a_file_at_another_rate_gives_the_same_events(model, tmp_path):
    samples = soxr.resample(mixture(), RATE, 44_100)
    soundfile.write(tmp_path / "a.flac", np.column_stack([samples, samples]), 44_100)
    found = jaxpool.detect(model, tmp_path / "a.flac")
    assert_found(found.events, MARKED)
    assert not found.warnings
    assert "too low" in jaxpool.detect(model, (noise(1), 8000)).warnings[0]


def test_ultrasound_is_searched_on_its_own_time_scale(recipe):
    model = train(recipe.replace(input=jaxpool.Foreground(rate=16 * RATE)), 16 * RATE)
    found = jaxpool.detect(model, mixture(), rate=16 * RATE)
    assert_found([Event(16 * event.start, 16 * event.end, event.label) for event in found.events], MARKED)


@pytest.mark.parametrize("config", ["default", "mfcc", "gmm"])
def test_each_kind_of_classifier_detects(config):
    model = train(jaxpool.load_config(config))
    marked = [*MARKED[:2], MARKED[3]]
    assert_found(jaxpool.detect(model, mixture(marked), rate=RATE).events, marked)
    assert jaxpool.detect(model, noise(12), rate=RATE).events == []


def test_annotated_recordings_train_a_model_whose_background_is_never_reported(recipe, tmp_path):
    marked = [Event(2 * i + 1, 2 * i + 1.5, ("whistle", "buzz")[i % 2]) for i in range(16)]
    soundfile.write(tmp_path / "a.wav", mixture(marked, 34, seed=5), RATE)
    (tmp_path / "a.txt").write_text("".join("{}\t{}\t{}\n".format(*event) for event in marked))
    model = jaxpool.fit(recipe, jaxpool.load_dataset(tmp_path / "a.txt"))
    samples = mixture(MARKED[:2], 12)
    samples[8 * RATE : round(8.5 * RATE)] *= 4  # It stands out, and is background all the same.
    assert_found(jaxpool.detect(model, samples, rate=RATE, threshold=0.01).events, MARKED[:2])
    assert_found(jaxpool.detect(model, samples, rate=RATE, background="Buzz").events, MARKED[:1])


def test_a_higher_threshold_keeps_the_surer_events(model):
    samples = mixture(MARKED[:3], 10)
    events = jaxpool.detect(model, samples, rate=RATE).events
    middle = np.median([event.probability for event in events])
    kept = jaxpool.detect(model, samples, rate=RATE, threshold=middle).events
    assert kept == [event for event in events if event.probability >= middle] != events


def test_pieces_cover_the_recording_once_however_it_arrives():
    samples = np.tile(mixture(), 4)[:-77]
    whole = list(pieces.cut_pieces([samples], SCALE))
    blocks = np.split(samples, np.sort(np.random.default_rng(0).integers(len(samples), size=40)))
    assert [piece[:3] for piece, _ in pieces.cut_pieces(blocks, SCALE)] == [piece[:3] for piece, _ in whole]
    np.testing.assert_array_equal(np.concatenate([part for _, part in whole]), samples)
    assert all(a.stop == b.start for (a, _), (b, _) in itertools.pairwise(whole))
    assert max(len(part) for _, part in whole) <= SCALE.longest * SCALE.hop


def test_memory_does_not_grow_with_the_recording():
    block, scale = mixture(MARKED[:3], 10), pieces.Scale.of(0.5, RATE)

    def peak(blocks):
        tracemalloc.start()
        cut = pieces.cut_pieces(itertools.repeat(block, blocks), scale)
        for _ in evidence.weigh(
            (evidence.Answer(p, np.ones(500), 1.0) for p, _ in cut), piece_seconds=5, knows_background=False
        ):
            pass
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(100) < 1.1 * peak(30)


def test_lasting_peaks_are_a_closing_and_an_opening():
    values = np.random.default_rng(0).random((3000, 3))
    peaks = ndimage.grey_opening(ndimage.maximum_filter1d(values, SCALE.pause, axis=0), (SCALE.steady, 1))
    expected = ndimage.minimum_filter1d(peaks, SCALE.pause, axis=0)
    np.testing.assert_array_equal(pieces._lasting_peaks(values, SCALE)[400:-400], expected[400:-400])


def test_roughness_is_one_for_gaussian_noise_of_any_colour():
    hiss = signal.lfilter([1, -0.9], [1], noise(20))
    for samples in (noise(20), noise(20, 2), hiss):
        assert spectra.roughness(samples, 512) == pytest.approx(1, abs=0.12)
    assert spectra.roughness(noise(20) * (1.5 + np.sin(np.arange(20 * RATE) / 1000)), 512) > 3


def test_subtraction_lowers_the_noise_and_keeps_the_sound():
    hiss, whistle = noise(2, 1)[:-5], 5 * sound("whistle", 2)[:-5].astype(np.float32)
    density = spectra.band_density(noise(5, 1, seed=3), 512).mean(axis=0)
    assert 0.1 < spectra.subtract_noise(hiss, density, 512).var() / hiss.var() < 0.4
    assert np.var(spectra.subtract_noise(whistle + hiss, density, 512) - whistle) < 0.5 * hiss.var()
    np.testing.assert_allclose(spectra.subtract_noise(hiss, 1e-9 * density, 512), hiss, atol=1e-6)


def test_an_unbroken_sound_must_be_lively_familiar_and_sure():
    def best(roughness=9.0, familiarity=0.8, probability=0.99, knows_background=False):
        steady = (pieces.Piece(i, i + 1, False, 1.0, np.ones(20), roughness, False) for i in range(300))
        answers = (evidence.Answer(p, np.array([probability, 1 - probability]), familiarity) for p in steady)
        weighed = list(evidence.weigh(answers, piece_seconds=5, knows_background=knows_background))
        assert [piece.start for piece, _ in weighed] == list(range(300))
        return max(values.max() for _, values in weighed)

    assert best() > 0.9 and best(familiarity=np.nan, knows_background=True) > 0.9
    assert (
        max(best(roughness=1), best(familiarity=0.1), best(probability=0.7), best(familiarity=np.nan)) < 0.5
    )


def test_segment_scores_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    marked, found = (
        [Event(start, start + rng.uniform(0, 3), rng.choice(["a", "b"])) for start in rng.uniform(0, 90, 30)]
        for _ in range(2)
    )

    def grid(events):
        return [
            [any(a < s + 1 and b > s and x == label for a, b, x in events) for label in "ab"]
            for s in range(99)
        ]

    counts = count_segments([(marked, found)])
    scores = [(count.precision, count.recall, count.f1, count.marked) for count in counts.values()]
    np.testing.assert_allclose(
        np.transpose(scores), precision_recall_fscore_support(grid(marked), grid(found), average=None)
    )


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_reads_back_and_stays_text(name, tmp_path):
    labels = ["007", 'owl, "tawny"', "é", "=1+1"]
    events = [Detection(i + 0.25, i + 0.75, label, 0.9) for i, label in enumerate(labels)]
    recordings = [Detections(path, events, 10.0, 8000, []) for path in ("a.wav", "b.wav")]
    path = tmp_path / "events.txt"
    path.write_text(FORMATS[name](recordings[name == "audacity" :]), encoding="utf-8")
    expected = [Event(start, end, label.replace("=", "'=")) for start, end, label, _ in events]
    assert read_events(path, recording="b.wav") == expected
    path.write_text(FORMATS[name]([recordings[0]._replace(events=[])]), encoding="utf-8")
    assert read_events(path, recording="a.wav") == []


def test_the_command_answers_for_the_files_that_it_can_read(files, command, tmp_path):
    (tmp_path / "bad.wav").write_text("not audio")
    status, out, errors = command("detect", "--model=model", "dawn.wav", "bad.wav", "dusk.wav")
    header, *rows = csv.reader(io.StringIO(out))
    assert header == ["path", "start", "end", "label", "probability"]
    assert [row[0] for row in rows] == ["dawn.wav"] * 3 + ["dusk.wav"]
    assert status == 1 and "bad.wav: it is text" in errors


def test_recordings_that_share_batches_get_the_events_that_they_get_alone(model, tmp_path):
    late = np.tile(mixture(), 3)
    late[-5] = np.nan  # Found after its first pieces have been classified.
    soundfile.write(tmp_path / "late.wav", late, RATE, "FLOAT")
    absent, damaged = (jaxpool.FileClip(tmp_path / name) for name in ("absent.wav", "late.wav"))
    good = [jaxpool.ArrayClip(mixture(MARKED[:i], 8, seed=i), RATE, str(i)) for i in range(4)]
    good.append(jaxpool.ArrayClip(soxr.resample(good[2].values, RATE, 11_025), 11_025, "slow"))
    clips = [absent, *good[:2], damaged, absent, *good[2:], absent]
    results = list(detect_each(model, clips, threshold=0.5, background=()))
    assert [isinstance(result, jaxpool.JaxpoolError) for result in results] == [c not in good for c in clips]
    assert "late.wav: it holds NaN" in str(results[3])
    for clip in good:
        together, alone = results[clips.index(clip)], jaxpool.detect(model, clip)
        assert together._replace(events=[]) == alone._replace(events=[])
        assert_found(together.events, alone.events, within=1e-9)


def test_a_raven_table_of_several_recordings_serves_as_data(files, command):
    arguments = ("detect", "--model=model", "dawn.wav", "dusk.wav")
    assert command(*arguments, "--format=raven", "--out=both.txt")[:2] == (0, "")
    assert jaxpool.load_dataset("both.txt").labels.count("whistle") == 3
    assert command(*arguments, "--data=both.txt")[2].split()[-3:] == ["100.0"] * 3


def test_the_command_scores_each_class(files, command):
    status, out, _ = command("detect", "--model=model", "--data=dawn.txt", "--out=a.csv", "dawn.wav")
    rows = {line.split()[0]: line.split()[1:] for line in out.splitlines()}
    assert status == 0 and set(rows) == {"class", "Whistle", "buzz", "all"}
    found = read_events("a.csv")
    seconds = {s for a, b, label in found if label == "buzz" for s in range(int(a), int(b) + 1)}
    assert rows["buzz"][:4] == ["2", str(len(seconds)), f"{100 / len(seconds):.1f}", "50.0"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--threshold=50"], "between 0 and 1"),
        (["--background=wind"], "no class 'wind'"),
        (["--format=audacity", "dusk.wav"], "one recording, not 2"),
        (["--data=dawn.txt", "dusk.wav"], "names no files"),
        (["--data=dawn.txt", "--out=dawn.txt"], "is an input"),
        (["--data=absent.txt"], "no such file"),
    ],
)
def test_a_mistake_is_one_message(files, command, arguments, message):
    status, out, errors = command("detect", "--model=model", "dawn.wav", *arguments)
    assert (status, out) == (1, "") and message in errors and errors.count("Error") == 1
