import contextlib
import dataclasses
import io
import json
import re
import shutil
from html.parser import HTMLParser
from xml.etree import ElementTree

import jax
import numpy as np
import pytest
import soundfile
from PIL import Image

import jaxpool
from jaxpool.launch import evaluate as evaluate_command
from jaxpool.launch import sweep as sweep_command
from jaxpool.launch.command import call
from jaxpool.report.axes import number_axis
from jaxpool.report.confusion import class_table, confusion_figure
from jaxpool.report.figures import setting_figures
from jaxpool.report.folder import destinations, write_results
from jaxpool.report.learned import learned_figures
from jaxpool.report.listening import confident_mistakes
from jaxpool.scores import Outcome
from jaxpool.splits import Fold

HOSTILE = (
    "<script>alert(1)</script>",
    '"><img src=x onerror=f()>',
    "{{ 7 * 7 }} & &amp; ]]>",
    "a\x00b\x1b\uffff\udce9",
    "</title></svg>鳥",
)


def tone(hertz=1000, seconds=0.2, rate=16_000):
    return np.sin(2 * np.pi * hertz * np.arange(int(seconds * rate)) / rate).astype(np.float32)


def made_up(labels, predicted, *, confidence=0.8, clips=None, **changes):
    """An evaluation of one fold with these answers. Nothing is trained."""
    count, classes = len(labels), sorted(set(labels))
    clips = clips or [jaxpool.ArrayClip(tone(), 16_000, f"clip {i}") for i in range(count)]
    guesses = np.array([classes.index(label) for label in predicted])
    evaluation = jaxpool.Evaluation(
        recipe=jaxpool.load_config("mfcc"),
        dataset=jaxpool.Dataset(clips, tuple(labels), tuple(map(str, range(count)))),
        groups=np.arange(count),
        folds=(Fold("only", np.arange(0), np.arange(count)),),
        outcomes=(Outcome(guesses, np.full(count, confidence), np.array(0.5)),),
        skipped=(),
        warnings=(),
        seconds={"reading": 1.0},
    )
    return dataclasses.replace(evaluation, **changes)


def made_up_sweep(vary, right):
    """A sweep whose cell i gets `right[i]` of 20 clips right."""
    cells = jaxpool.Study(recipe=jaxpool.load_config("mfcc"), vary=vary).cells()
    labels, wrong = "ab" * 10, "ba" * 10
    return jaxpool.Sweep(cells, [made_up(labels, labels[:n] + wrong[n:]) for n in right], 0)


def options(*labels):
    return {label: {} for label in labels}


def mistake_for(clip):
    return confident_mistakes(made_up("ab", "bb", clips=[clip, clip]))[0]


def pitch(flac):
    samples, rate = soundfile.read(io.BytesIO(flac))
    return np.abs(np.fft.rfft(samples)).argmax() * rate / len(samples)


def darkness(chart):
    """`[up, across]`, from 0 to 255."""
    return 255 - np.asarray(Image.open(io.BytesIO(chart.image)), int)[::-1]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = [], [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


def hostile_results():
    clips = [jaxpool.ArrayClip(tone(), 16_000, f"{text}.wav") for text in HOSTILE]
    remarks = {"warnings": HOSTILE, "skipped": HOSTILE, "seconds": dict.fromkeys(HOSTILE, 1.0)}
    evaluation = made_up(HOSTILE, HOSTILE[1:] + HOSTILE[:1], clips=clips, **remarks)
    sweep = made_up_sweep({HOSTILE[0]: options(*HOSTILE), HOSTILE[1]: options(*HOSTILE[:2])}, [9] * 10)
    return [evaluation, dataclasses.replace(sweep, evaluations=[evaluation] * 10)]


def test_the_page_gives_scores_remarks_and_the_command(tmp_path):
    evaluation = made_up("aaab", "aabb", warnings=("Few clips.",), skipped=("x.wav: it is empty",))
    page = Page(write_results(evaluation, tmp_path, command="jaxpool evaluate --data='my calls'"))
    # Wilson's interval for 3 of 4 is 30.1 to 95.4; the small-sample correction widens it.
    low, high = re.search(r"Accuracy75\.0%95% interval (\S+) to (\S+)", page.text).groups()
    assert 20 < float(low) <= 30.1 and 95.4 <= float(high) < 100
    for text in ("Balanced accuracy83.3%", "Few clips.", "x.wav: it is empty", "--data='my calls'", "clip 2"):
        assert text in page.text
    assert page.tags.count("audio") == 1
    assert all(value.startswith("data:") for name, value in page.attributes if name.endswith(("src", "href")))


@pytest.mark.parametrize("kind", [0, 1], ids=["evaluation", "sweep"])
def test_labels_and_paths_stay_text(tmp_path, kind):
    page = Page(write_results(hostile_results()[kind], tmp_path, command=HOSTILE[0]))
    assert not {"script", "img"} & set(page.tags)
    assert not any(name.startswith("on") for name, _ in page.attributes)
    assert all(f"{text}.wav" in page.text for text in HOSTILE if text.isprintable())
    drawn = set()
    for path in (tmp_path / "figures").iterdir():
        elements = list(ElementTree.parse(path).iter())
        assert not {"script", "img"} & {element.tag.rpartition("}")[2] for element in elements}
        drawn |= {element.text for element in elements}
    assert drawn >= {text for text in HOSTILE if text.isprintable()}


def test_the_confusion_matrix_matches_scikit_learn():
    from sklearn.metrics import confusion_matrix

    labels, predicted = np.random.default_rng(0).choice(list("abcdefg"), (2, 90)).tolist()
    counts = np.zeros((7, 7), int)
    for box in confusion_figure(made_up(labels, predicted)).chart.boxes:
        counts[round(np.mean(box.y)), round(np.mean(box.x))] = int(box.text)
    np.testing.assert_array_equal(counts, confusion_matrix(labels, predicted))


def test_of_500_classes_the_matrix_keeps_the_confused_ones_and_whole_rows():
    classes = [f"c{i:03}" for i in range(500)]
    predicted = [*classes, *classes[:-1], "c400", *classes[1:], "c400"]
    chart = confusion_figure(made_up(classes * 3, predicted)).chart
    assert {"c400", "c499"} <= {text for _, text in chart.y.ticks}
    assert sum(int(box.text) for box in chart.boxes) == 3 * len(chart.y.ticks)
    assert chart.width < 1100


def test_the_class_table_puts_the_hardest_first_and_the_untested_last():
    evaluation = made_up("bbcccca", "bbbbcaa")
    outcome = Outcome(evaluation.predicted[:6], evaluation.confidence[:6], np.array(0.5))
    fold = Fold("only", np.arange(0), np.arange(6))
    rows = class_table(dataclasses.replace(evaluation, folds=(fold,), outcomes=(outcome,))).rows
    assert [[*row[:3], *row[4:]] for row in rows] == [
        ["c", "4", "25.0", "100.0", "b (2)"],
        ["b", "2", "100.0", "50.0", ""],
        ["a", "0", "", "0.0", ""],
    ]


@pytest.mark.parametrize("low, high", [(0, 100), (0, 0), (71.3, 71.9), (-0.004, 0.3), (0, 1e-6), (0, 86_400)])
def test_an_axis_covers_its_values_with_a_few_ticks(low, high):
    axis = number_axis("", low, high)
    assert axis.share(low) >= 0 and axis.share(high) <= 1 + 1e-9
    assert 3 <= len(axis.ticks) <= 8
    assert all(float(text) == pytest.approx(value) for value, text in axis.ticks)


def test_mistakes_come_surest_first():
    mistakes = confident_mistakes(made_up("aabb", "baaa", confidence=[0.6, 0.99, 0.9, 0.7]))
    assert [mistake.name for mistake in mistakes] == ["clip 2", "clip 3", "clip 0"]


def test_a_tone_is_drawn_and_played_at_its_pitch():
    mistake = mistake_for(jaxpool.ArrayClip(1e-4 * tone(2000), 16_000))
    image = darkness(mistake.picture)
    assert image.mean(axis=1).argmax() / len(image) * mistake.picture.y.end == pytest.approx(2, abs=0.1)
    assert [pitch(sound) for sound in mistake.sounds.values()] == [pytest.approx(2000)]


def test_an_ultrasonic_call_is_found_above_rumble_and_made_audible():
    samples = tone(50, 3, 384_000)
    samples[800_000:838_400] += 0.1 * tone(45_000, 0.1, 384_000)
    slowed = list(mistake_for(jaxpool.ArrayClip(samples, 384_000)).sounds.values())[1]
    assert pitch(slowed) == pytest.approx(4500, rel=0.01)
    assert soundfile.info(io.BytesIO(slowed)).duration == pytest.approx(8)


def test_a_long_clip_is_cut_around_its_sound():
    samples = np.zeros(60 * 8000, np.float32)
    samples[41 * 8000 : 42 * 8000] = tone(seconds=1, rate=8000)
    mistake = mistake_for(jaxpool.ArrayClip(samples, 8000))
    assert mistake.picture.x.start < 40 and 43 < mistake.picture.x.end == mistake.picture.x.start + 8
    assert soundfile.info(io.BytesIO(mistake.sounds[""])).duration == 8
    assert "60.0 s" in mistake.note


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "values, rate",
    [(np.zeros(900), 16_000), (np.ones(1), 384_000), (np.ones((1, 1)), None), (np.eye(900), None)],
)
def test_silence_single_samples_and_features_can_be_shown(values, rate):
    mistake = mistake_for(jaxpool.ArrayClip(values, rate))
    assert bool(mistake.sounds) == bool(rate)
    assert darkness(mistake.picture).any() == bool(np.ptp(values))


def test_a_recording_that_has_gone_costs_only_its_picture(tmp_path):
    gone = jaxpool.FileClip(tmp_path / "gone.wav")
    assert "no such file" in Page(write_results(made_up("ab", "bb", clips=[gone, gone]), tmp_path)).text


def test_the_report_on_default_compiles_nothing(tmp_path):
    evaluation, events = made_up("aab", "abb", model=jaxpool.Model(jaxpool.load_config("default"), ())), []

    def listen(event, *_, **__):
        events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    write_results(evaluation, tmp_path)
    during = len(events)
    jax.jit(lambda x: x + 1)(1)
    jax.monitoring.unregister_event_duration_listener(listen)
    assert during == 0 < len(events)


def test_each_setting_gets_a_line_for_each_value_of_the_other():
    sweep = made_up_sweep({"c": options("10", "2"), "kind": options("x", "y")}, [10, 12, 14, 16])
    numbers, names = (figure.chart for figure in setting_figures(sweep))
    assert [text for _, text in numbers.x.ticks] == ["2", "10"]
    assert [(s.name, s.y, s.joined) for s in numbers.series] == [
        ("kind = x", [70, 50], True),
        ("kind = y", [80, 60], True),
    ]
    assert [(s.name, s.y, s.joined) for s in names.series] == [
        ("c = 10", [50, 60], False),
        ("c = 2", [70, 80], False),
    ]


def test_too_many_lines_give_way_to_the_one_through_the_best_cell():
    sweep = made_up_sweep({"a": options(*"12"), "b": options(*"1234567")}, [*[2] * 9, 20, *[4] * 4])
    assert [(s.name, s.y) for s in setting_figures(sweep)[0].chart.series] == [("b = 3", [10, 100])]


def test_only_figures_of_an_earlier_run_are_removed(tmp_path):
    figures = tmp_path / "figures"
    write_results(made_up_sweep({"a": options(*"12"), "b": options(*"12")}, [9] * 4), tmp_path)
    assert {path for path in tmp_path.rglob("*.*")} <= set(destinations(tmp_path, axes=2))
    shutil.copy(figures / "accuracy-1.svg", figures / "kept.svg")
    (figures / "atoms.svg").write_text("<svg/>")
    write_results(made_up("ab", "ab"), tmp_path)
    assert {path.stem for path in figures.iterdir()} == {"confusion", "reliability", "time", "kept", "atoms"}


def test_the_other_commands_results_are_set_aside(tmp_path):
    def names(folder):
        return {path.name for path in folder.glob("*.*")} - {"report.html", "results.json"}

    sweep, tables = made_up_sweep({"a": options(*"12")}, [9, 9]), {"results.csv", "results.md", "results.tex"}
    (tmp_path / "results.md").write_text("My notes")
    write_results(made_up("ab", "ab"), tmp_path)
    assert names(tmp_path) == {"predictions.csv", "results.md"}
    write_results(sweep, tmp_path)
    assert (names(tmp_path), names(tmp_path / "earlier-1")) == (tables, {"predictions.csv"})
    write_results(made_up("ab", "ab"), tmp_path)
    assert (names(tmp_path), names(tmp_path / "earlier-2")) == ({"predictions.csv"}, tables)


def test_nothing_is_replaced_if_a_figure_cannot_be_written(tmp_path):
    (tmp_path / "results.json").write_text("earlier")
    (tmp_path / "figures").write_text("a file")
    with pytest.raises(jaxpool.JaxpoolError, match="figures"):
        write_results(made_up("ab", "ab"), tmp_path)
    assert (tmp_path / "results.json").read_text() == "earlier"


def features_model(*chain):
    recipe = jaxpool.Recipe(
        input=jaxpool.Features(width=6), branches={"only": chain}, classifier=jaxpool.SVM()
    )
    return jaxpool.Model(recipe, ("a", "b"))


def test_atoms_stand_over_their_classes():
    model = features_model(jaxpool.NMF(atoms=4, dictionary=np.eye(4, 6, 1)), jaxpool.Statistics())
    [figure] = learned_figures(made_up("ab", "ab", model=model))
    assert figure.chart.x.ticks == [(1, "a"), (3, "b")]
    image = darkness(figure.chart)
    assert (6 * image.argmax(axis=0)[:: image.shape[1] // 4] / len(image)).tolist() == [1, 2, 3, 4]


def test_the_projection_follows_the_leading_left_singular_vectors():
    frames = np.random.default_rng(0).random((30, 6)) * [9, 4, 1, 1, 1, 1]
    clips = [jaxpool.ArrayClip(values, None) for values in (frames[:9], frames)]
    model = features_model(jaxpool.SubspacePool(rank=2))
    [figure] = learned_figures(made_up("ab", "bb", clips=clips, model=model))
    drawn = np.array([series.y for series in figure.chart.series])
    np.testing.assert_allclose(np.abs(drawn), np.abs(np.linalg.svd(frames)[0].T[:2]), atol=2e-3)
    assert figure.chart.x.end == pytest.approx(0.3)


def test_the_projection_goes_through_the_stages_that_learned():
    rng = np.random.default_rng(0)
    clips = [jaxpool.ArrayClip(rng.random((20, 6)), None) for _ in range(8)]
    chain = (jaxpool.Standardize(), jaxpool.Codebook(words=5, segment=4), jaxpool.SparseSubspacePool())
    dataset = jaxpool.Dataset(clips, tuple("ab" * 4), tuple("01234567"))
    model = jaxpool.fit(features_model(*chain).recipe, dataset)
    [figure] = learned_figures(made_up("ab", "ab", clips=clips[:2], model=model))
    standardize, codebook, pool = model.recipe.branches["only"]
    segments = jax.jit(lambda x: codebook(standardize(jaxpool.Padded.whole(x))))(clips[0].values)
    expected = segments.values @ jax.jit(pool)(segments)
    np.testing.assert_allclose(figure.chart.series[0].y, expected, rtol=1e-3)


@pytest.mark.parametrize(
    "command, flags",
    [(evaluate_command, []), (sweep_command, ["--vary=seed=0,1"])],
    ids=["evaluate", "sweep"],
)
def test_the_commands_check_the_report_first_and_write_it(tmp_path, capsys, monkeypatch, command, flags):
    monkeypatch.setattr("jaxpool.launch.command._jax_started", contextlib.nullcontext)
    rng = np.random.default_rng(0)
    for i in range(12):
        (folder := tmp_path / "data" / "ab"[i % 2]).mkdir(parents=True, exist_ok=True)
        np.save(folder / f"{i}.npy", rng.random((10, 4)))
    out = tmp_path / "out"
    flags = [*flags, "--config=mfcc", f"--data={tmp_path / 'data'}", f"--out={out}", "--folds=2", "--nocache"]
    (out / "report.html").mkdir(parents=True)
    assert call(command.COMMAND, flags) == 1
    assert not capsys.readouterr().out
    (out / "report.html").rmdir()
    assert call(command.COMMAND, flags) == 0
    assert json.loads((out / "results.json").read_text())["command"] in Page(out / "report.html").text


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium on PATH")
def test_chromium_shows_and_plays_the_page_without_errors_or_network(tmp_path):
    from playwright.sync_api import sync_playwright

    sounds = [(tone(100, 1, 500), 500), (tone(), 44_100), (tone(40_000, 0.1, 250_000), 250_000)]
    clips = [jaxpool.ArrayClip(values, rate, "long/" * 40) for values, rate in sounds * 17]
    labels = [f"class {i}" for i in range(51)]
    results = [*hostile_results(), made_up(labels, labels[::-1], clips=clips)]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--host-resolver-rules=MAP * ~NOTFOUND"]
        )
        page, complaints, requests = browser.new_page(viewport={"width": 375, "height": 800}), [], []
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda complaint: complaints.append(complaint))
        page.on("request", lambda request: requests.append(request.url))
        reports = [write_results(result, tmp_path / str(i)).as_uri() for i, result in enumerate(results)]
        for report in reports:
            page.goto(report)
            loaded = "audio => audio.readyState && audio.duration > 0"
            assert page.locator("audio").count() >= 5
            assert page.evaluate(f"[...document.querySelectorAll('audio')].every({loaded})")
            assert page.evaluate("document.documentElement.scrollWidth") == 375
        browser.close()
    assert not complaints
    assert [url for url in requests if not url.startswith("data:")] == reports
