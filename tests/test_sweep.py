import csv
import time

import numpy as np
import pytest

import jaxpool
from jaxpool import JaxpoolError, Stage, Study, configure, corpus, evaluate, load_config, run_sweep
from jaxpool.runtime.memory import MemoryShortage

events = []


class Learner(Stage):
    def fit(self, examples):
        events.append("fit")
        return self

    def __call__(self, clip):
        return clip


def small(config):
    return configure(load_config(config), {"words.codebook.words": 16, "words.codebook.segment": 10})


def test_a_cell_equals_the_same_setting_alone(tones):
    vary = {"words.sparse_subspace_pool.sparsity": [1.0, 0.1], "classifier.kernel": ["linear", "rbf"]}
    sweep = run_sweep(Study(recipe=small("nssp"), vary=vary), tones, folds=2)
    assert [cell.name for cell in sweep.cells] == ["1, linear", "1, rbf", "0.1, linear", "0.1, rbf"]
    assert not np.allclose(sweep.evaluations[0].confidence, sweep.evaluations[2].confidence, atol=0.01)
    for cell, swept in zip(sweep.cells, sweep.evaluations, strict=True):
        alone = evaluate(cell.recipe, tones, folds=2)
        np.testing.assert_array_equal(swept.predicted, alone.predicted)
        np.testing.assert_allclose(swept.confidence, alone.confidence, atol=0.01)


def test_seven_sparsities_compile_once_and_share_what_was_learned(tones, monkeypatch):
    pool = jaxpool.SparseSubspacePool.__call__
    monkeypatch.setattr(
        jaxpool.SparseSubspacePool, "__call__", lambda *given: events.append("trace") or pool(*given)
    )
    recipe = configure(small("nssp"), {"words.standardize": Learner(), "words.codebook.words": 15})
    vary = {"words.sparse_subspace_pool.sparsity": list(np.logspace(-6, 0, 7))}
    run_sweep(Study(recipe=recipe, vary=vary), tones, folds=2)
    assert sorted(events) == ["fit", "fit", "trace"]


def test_seeds_stages_and_branches_vary_on_the_same_folds(tones):
    options = {"words": small("boaw"), "mfcc": {}, "both": {"more": (jaxpool.LogMel(), jaxpool.Statistics())}}
    study = Study(recipe=load_config("mfcc"), vary={"method": options, "seed": [0, 1]}, baseline="mfcc, 0")
    sweep = run_sweep(study, tones, folds=2, changes={"words.codebook.words": 8})
    assert sweep.baseline == 2
    assert sweep.cells[1].recipe == configure(small("boaw"), {"words.codebook.words": 8, "seed": 1})
    assert len({evaluation.rows.tobytes() for evaluation in sweep.evaluations}) == 1
    assert not np.allclose(sweep.evaluations[0].confidence, sweep.evaluations[1].confidence)
    with pytest.raises(JaxpoolError, match="no 'nmf' here"):
        run_sweep(study, tones, changes={"nmf.nmf.atoms": 3})


class Deaf(Stage):
    def __call__(self, vector):
        return 0 * vector


def test_the_nested_score_chooses_without_the_test_clips(tones):
    recipe = load_config("mfcc")
    options = {"deaf": {"mfcc": (*recipe.branches["mfcc"], Deaf())}, "hearing": {}}
    sweep = run_sweep(Study(recipe=recipe, vary={"ears": options}), tones, folds=2)
    assert sweep.choices == [1, 1]
    assert sweep.nested.accuracy == sweep.evaluations[1].accuracy > sweep.evaluations[0].accuracy


def test_cells_that_do_not_fit_together_take_turns(tones, monkeypatch):
    study = Study(recipe=load_config("mfcc"), vary={"mfcc.mfcc": [jaxpool.MFCC(), jaxpool.LogMel()]})
    together, asked, extract = run_sweep(study, tones, folds=2), [], corpus.extract

    def room_for_one(source, program, clips, **options):
        asked.append(len(program.chains))
        if len(program.chains) > 1:
            raise MemoryShortage("too large")
        return extract(source, program, clips, **options)

    monkeypatch.setattr(corpus, "extract", room_for_one)
    apart = run_sweep(study, tones, folds=2)
    assert asked == [2, 1, 1]
    assert [e.predicted.tolist() for e in apart.evaluations] == [
        e.predicted.tolist() for e in together.evaluations
    ]


@pytest.mark.parametrize(
    ("name", "cells"), [("pooling_table", 30), ("network_table", 4), ("fusion_table", 12)]
)
def test_the_papers_tables_have_their_cells(name, cells):
    recipes = [cell.recipe for cell in load_config(name).cells()]
    assert len({repr(recipe) for recipe in recipes}) == cells


SLOW_STUDY = """
import os, time
import jaxpool

class Slow(jaxpool.Stage):
    number: int = 0

    def fit(self, examples):
        with open(os.environ["FIT_LOG"], "a") as log:
            log.write("x")
        time.sleep(float(os.environ["FIT_SECONDS"]) * (self.number > 1))
        return self

    def __call__(self, vector):
        return vector[self.number :]

def get_config():
    recipe = jaxpool.load_config("mfcc")
    recipe = jaxpool.configure(recipe, {"mfcc": (*recipe.branches["mfcc"], Slow())})
    return jaxpool.Study(recipe=recipe, vary={"mfcc.slow.number": [0, 1, 2]})
"""


def test_a_killed_sweep_resumes_to_the_same_table(start, tone_folder, tmp_path):
    (tmp_path / "study.py").write_text(SLOW_STUDY)

    def sweep(out, log, seconds):
        flags = (
            f"--config={tmp_path}/study.py",
            f"--data={tone_folder}",
            "--test_share=0.3",
            f"--out={tmp_path / out}",
        )
        return start("sweep", *flags, env={"FIT_LOG": str(tmp_path / log), "FIT_SECONDS": str(seconds)})

    with sweep("resumed", "killed.log", 600) as killed:
        while len(list(tmp_path.glob("resumed/cells/" + "?" * 64 + ".entry"))) < 2:
            assert killed.poll() is None, killed.stderr.read()
            time.sleep(0.05)
        killed.kill()
    assert not (tmp_path / "resumed/results.csv").exists()
    printed = [sweep(out, f"{out}.log", 0).communicate()[0] for out in ("resumed", "whole")]
    assert printed[0].replace("/resumed/", "/whole/") == printed[1]
    assert [(tmp_path / f"{out}.log").read_text() for out in ("resumed", "whole")] == ["x", "xxx"]
    resumed, whole = ((tmp_path / out / "results.csv").read_text() for out in ("resumed", "whole"))
    assert resumed == whole
    assert [0 < float(row["accuracy"]) <= 1 for row in csv.DictReader(whole.splitlines())] == [True] * 3
