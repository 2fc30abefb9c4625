import dataclasses
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import cross_val_predict
from sklearn.svm import SVC
from test_svm_solver import clusters

from jaxpool.classifiers import svm, svm_blocks, svm_pairs, svm_search
from jaxpool.classifiers.svm import C_GRID, SVM
from jaxpool.classifiers.svm_duels import arrange_duels
from jaxpool.classifiers.svm_search import best_setting, search_sample
from jaxpool.enrichment import chi2_map, unit_length
from jaxpool.errors import JaxpoolError
from jaxpool.examples import Examples
from jaxpool.splits import inner_folds

logits = jax.jit(lambda stage, vectors: jax.vmap(stage)(vectors))
decisions = jax.jit(lambda stage, vectors: jax.vmap(stage.decisions)(vectors))


def split(sizes, *, tested=100, **options):
    """Training examples with classes of these sizes, and as many test clips of each class."""
    vectors, labels = clusters(np.add(sizes, tested), **options)
    train = np.concatenate([np.flatnonzero(labels == label)[:size] for label, size in enumerate(sizes)])
    test = np.setdiff1d(np.arange(len(labels)), train)
    return Examples.of(vectors[train], labels[train]), vectors[test], labels[test]


def assert_decides_as(stage, oracle, vectors, oracle_vectors):
    expected = oracle.decision_function(oracle_vectors)
    first, second = np.triu_indices(len(oracle.classes_), 1)
    found = np.asarray(decisions(stage, vectors))
    np.testing.assert_allclose(found[:, first, second], expected, atol=0.01)
    undefeated = (found > 0.01).sum(axis=2).max(axis=1) == len(oracle.classes_) - 1
    assert undefeated.mean() > 0.8
    predicted = np.argmax(logits(stage, vectors), axis=1)
    np.testing.assert_array_equal(predicted[undefeated], oracle.predict(oracle_vectors)[undefeated])


@pytest.mark.parametrize(
    ("stage", "options"),
    [
        (SVM(c=2.0), {"kernel": "linear"}),
        (SVM(c=2.0, balanced=False), {"kernel": "linear", "class_weight": None}),
        (SVM(kernel="chi2", c=2.0), {"kernel": "linear"}),
        (SVM(kernel="rbf", c=30.0), {"gamma": "auto"}),
        (SVM(kernel="gaussian", c=5.0, sigma=0.5), {"gamma": 2.0}),
    ],
)
def test_decides_as_libsvm_on_unequal_classes(stage, options):
    examples, vectors, _ = split((70, 8, 12, 10))

    def embed(vectors):
        return unit_length(chi2_map(vectors)) if stage.kernel == "chi2" else vectors

    oracle = SVC(C=stage.c, decision_function_shape="ovo", **{"class_weight": "balanced"} | options)
    assert_decides_as(
        stage.fit(examples), oracle.fit(embed(examples.inputs), examples.labels), vectors, embed(vectors)
    )


def test_chooses_the_setting_that_libsvm_would():
    examples, _, _ = split((40, 40), features=3, noise=0.8, seed=4)
    folds = [fold[1:] for fold in inner_folds(examples.labels, examples.groups, count=4, seed=0)]
    settings = [(gamma, c) for gamma in (2.0, 0.02) for c in C_GRID]
    accuracies = [
        np.mean(
            cross_val_predict(SVC(C=c, gamma=gamma), examples.inputs, examples.labels, cv=folds)
            == examples.labels
        )
        for gamma, c in settings
    ]
    assert np.ptp(accuracies) > 0.02
    stage = SVM(kernel="gaussian", sigma=(0.5, 5.0)).fit(examples)
    assert (stage.model["gamma"], stage.model["c"]) == pytest.approx(settings[np.argmax(accuracies)])
    assert stage.held_out_accuracy == pytest.approx(max(accuracies))


def test_the_two_rules_for_a_final_model_differ():
    truth = np.array([0, 1, 0, 1])
    steady, perfect, poor = np.eye(2)[[[0, 1, 0, 0], [0, 1, 0, 1], [1, 0, 1, 1]]]
    scores = [np.array([[steady, perfect]]), np.array([[steady, poor]])]
    assert best_setting(scores, [truth, truth], best_fold=False, balanced=True) == (0, 0)
    assert best_setting(scores, [truth, truth], best_fold=True, balanced=True) == (0, 1)


def test_probabilities_are_calibrated():
    examples, vectors, labels = split((60,) * 5, tested=400, noise=2.5)
    probabilities = softmax(logits(SVM().fit(examples), vectors), axis=1)
    confidence, hits = probabilities.max(axis=1), probabilities.argmax(axis=1) == labels
    assert 0.5 < hits.mean() < 0.9
    for third in np.array_split(np.argsort(confidence), 3):
        assert confidence[third].mean() == pytest.approx(hits[third].mean(), abs=0.08)


def test_keeps_a_class_fifty_times_rarer():
    examples, vectors, labels = split((300, 6), noise=1.8)
    predicted = np.argmax(logits(SVM().fit(examples), vectors), axis=1)
    assert np.mean(predicted[labels == 1] == 1) > 0.7 and balanced_accuracy_score(labels, predicted) > 0.8


@pytest.mark.parametrize(("kernel", "classes"), [("linear", 500), ("gaussian", 5)])
def test_one_clip_a_class_gives_the_nearest_neighbour(kernel, classes):
    examples, vectors, _ = split((1,) * classes, tested=20)
    vectors = vectors[:100]
    stage = SVM(kernel=kernel).fit(examples)
    np.testing.assert_array_equal(
        np.argmax(logits(stage, vectors), 1), np.argmax(vectors @ examples.inputs.T, 1)
    )
    assert np.isnan(stage.held_out_accuracy)


def test_identical_vectors_give_even_odds():
    stage = SVM().fit(Examples.of(np.zeros((80, 20), np.float32), np.arange(80) % 2))
    np.testing.assert_allclose(logits(stage, np.zeros((1, 20))), 0, atol=1e-6)


def test_groups_stay_together_and_copies_are_not_tested():
    vectors = clusters((40,))[0]
    twins = Examples.of(np.repeat(vectors, 2, axis=0), np.arange(80) // 2 % 2)
    grouped, stage = dataclasses.replace(twins, groups=np.arange(80) // 2), SVM(kernel="gaussian", sigma=0.5)
    assert stage.fit(grouped).held_out_accuracy < 0.7 < stage.fit(twins).held_out_accuracy

    examples = split((20, 20), noise=0.1)[0]
    inputs = np.r_[examples.inputs, np.zeros_like(examples.inputs)]
    copied = Examples(inputs, np.tile(examples.labels, 2), np.arange(80) % 40, np.arange(80) >= 40, 2)
    assert SVM().fit(copied).held_out_accuracy == 1


def test_threads_give_the_same_model_and_like_folds_compile_nothing():
    examples, vectors, _ = split((40, 40))
    first = logits(SVM().fit(examples), vectors)
    compiled = svm_pairs._solve_in_turn._cache_size(), logits._cache_size()
    with ThreadPoolExecutor(3) as pool:
        *same, smaller = pool.map(SVM().fit, [examples, examples, examples.take(np.arange(1, 79))])
    for stage in same:
        np.testing.assert_array_equal(logits(stage, vectors), first)
    logits(smaller, vectors)
    assert (svm_pairs._solve_in_turn._cache_size(), logits._cache_size()) == compiled


def test_a_large_set_is_searched_on_a_sample_and_solved_exactly_in_blocks(monkeypatch):
    monkeypatch.setattr(svm_search, "_MOST_CLASSES", 4)
    monkeypatch.setattr(svm_search, "_MOST_CLIPS", 64)
    monkeypatch.setattr(svm_blocks, "_LEAST_BLOCK", 96)
    examples, vectors, labels = split((40, 44, 48, 40, 44, 48), noise=1.5)
    stage = SVM(c=(1.0, 10.0)).fit(examples)
    oracle = SVC(
        kernel="linear", C=float(stage.model["c"]), class_weight="balanced", decision_function_shape="ovo"
    )
    assert_decides_as(stage, oracle.fit(examples.inputs, examples.labels), vectors, vectors)
    probabilities = softmax(logits(stage, vectors), axis=1)
    assert probabilities.max(axis=1).mean() == pytest.approx(
        np.mean(probabilities.argmax(1) == labels), abs=0.12
    )


@pytest.mark.parametrize("c", [0.01, 1000.0])
def test_a_linear_model_keeps_planes_in_place_of_clips_and_decides_the_same(c, monkeypatch):
    examples, vectors, _ = split((90, 50, 70), noise=4)
    planes = SVM(c=c).fit(examples)
    monkeypatch.setattr(svm, "as_planes", lambda supports, *machines: (supports, arrange_duels(*machines)))
    clips = SVM(c=c).fit(examples)
    assert len(planes.model["supports"]) == 9 and len(clips.model["supports"]) >= 210
    np.testing.assert_allclose(decisions(planes, vectors), decisions(clips, vectors), atol=2e-5 * (1 + c))


def test_the_sample_is_bounded_and_spares_small_classes():
    labels = np.repeat([0, 1, 2], [15_000, 5000, 7])
    counts = np.bincount(labels[search_sample(labels, np.arange(len(labels)), 0)])
    assert counts.sum() == 4096 and counts[2] == 7 and abs(counts[0] - counts[1]) <= 1
    labels = np.r_[np.arange(500), np.arange(20)]
    kept = labels[search_sample(labels, np.arange(520), 0)]
    assert len(set(kept)) == 100 and set(range(20)) <= set(kept)


@pytest.mark.parametrize("platform", ["tpu", "cuda"])
def test_prediction_lowers(platform):
    examples, vectors, _ = split((40, 40))
    stage = SVM(kernel="chi2").fit(examples)
    exported = jax.export.export(jax.jit(jax.vmap(stage)), platforms=[platform])(vectors)
    assert exported.out_avals[0].shape == (200, 2)


@pytest.mark.parametrize(
    "settings",
    [
        {"kernel": "poly"},
        {"c": 0.0},
        {"c": ()},
        {"c": (1.0, np.nan)},
        {"sigma": 1.0},
        {"folds": 1},
        {"choose": "x"},
    ],
)
def test_names_a_bad_setting(settings):
    with pytest.raises(JaxpoolError, match=next(iter(settings))):
        SVM(**settings)


@pytest.mark.parametrize(
    ("inputs", "labels", "message"),
    [
        (np.zeros((1001, 1)), np.arange(1001), "Ridge"),
        (np.zeros((2, 3, 1)), [0, 1], "Pool"),
        (np.zeros((2, 1)), [0, 0], "2 classes"),
        (np.array([[0], [np.inf]]), [0, 1], "infinity"),
    ],
)
def test_refuses_what_it_cannot_learn_from(inputs, labels, message):
    with pytest.raises(JaxpoolError, match=message):
        SVM().fit(Examples.of(inputs, labels))
