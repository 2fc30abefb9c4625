import itertools

import jax
import numpy as np
import pytest
from sklearn.svm import SVC

from jaxpool.classifiers import svm_blocks, svm_pairs
from jaxpool.classifiers.calibration import balanced_weights
from jaxpool.classifiers.kernels import distance_kernel, distances_among, squared_distances
from jaxpool.classifiers.svm import C_GRID, RBF_C_GRID, SIGMA_GRID
from jaxpool.classifiers.svm_blocks import solve_in_blocks
from jaxpool.classifiers.svm_pairs import class_members, solve_pairs
from jaxpool.classifiers.svm_solver import solve_svm


def clusters(sizes, *, features=20, noise=2.0, seed=0):
    random = np.random.default_rng(seed)
    labels = random.permutation(np.repeat(np.arange(len(sizes)), sizes))
    vectors = random.normal(size=(len(sizes), features))[labels]
    vectors += noise * random.normal(size=vectors.shape)
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32), labels


def exact_kernel(vectors, gamma):
    """In float64. libsvm keeps kernels in float32, so it too needs the Gaussian's constant part removed."""
    vectors = vectors.astype(float)
    if gamma == 0:
        return vectors @ vectors.T
    return np.expm1(-gamma * np.sum((vectors[:, None] - vectors) ** 2, axis=-1))


def libsvm(kernel, weights, c):
    model = SVC(kernel="precomputed", C=c, tol=1e-5).fit(kernel, np.sign(weights), np.abs(weights))
    coefficients = np.zeros(len(weights))
    coefficients[model.support_] = model.dual_coef_[0]
    shares, errors = coefficients / (c * weights), np.sign(weights) - kernel @ coefficients
    if np.any((shares > 1e-9 * shares.max()) & (shares < 1 - 1e-9)):
        return coefficients, model.intercept_[0]
    # A range of biases is optimal. libsvm means to take its middle, but rounding can send it to one end.
    can_rise = (shares < 0.5) == (weights > 0)
    return coefficients, (errors[can_rise].max() + errors[~can_rise].min()) / 2


def dual(kernel, coefficients):
    return np.abs(coefficients).sum() - coefficients @ kernel @ coefficients / 2


GRIDS = [(0, C_GRID), (1 / 6000, RBF_C_GRID), *((0.5 / sigma**2, C_GRID) for sigma in SIGMA_GRID)]
solve = jax.jit(solve_svm)


@pytest.mark.parametrize(
    ("sizes", "features", "rare_weight"),
    [((32, 32), 200, 1), ((32, 32), 6, 1), ((56, 8), 20, 7), ((56, 8), 20, 1)],
)
def test_matches_libsvm_over_the_papers_grids(sizes, features, rare_weight):
    vectors, labels = clusters(np.multiply(sizes, 2), features=features)
    train = np.concatenate([np.flatnonzero(labels == label)[:size] for label, size in enumerate(sizes)])
    weights = np.where(labels[train], rare_weight, -1.0)
    for gamma, cs in GRIDS:
        ours, exact = (
            np.asarray(distance_kernel(distances_among(vectors), gamma)),
            exact_kernel(vectors, gamma),
        )
        square = np.ix_(train, train)
        path, info = jax.device_get(solve(ours[square], weights, np.array(cs)))
        assert info.converged.all()
        for k, c in enumerate(cs):
            expected, expected_bias = libsvm(exact[square], weights, c)
            alone = jax.device_get(solve(ours[square], weights, c)[0])
            for coefficients, bias in (alone, (path.coefficients[k], path.bias[k])):
                shares = coefficients / (c * weights)
                assert shares.min() >= 0 and shares.max() <= 1 + 1e-6
                assert abs(coefficients.sum()) <= 1e-5 * np.abs(coefficients).sum()
                assert dual(exact[square], coefficients) == pytest.approx(
                    dual(exact[square], expected), rel=1e-3
                )
                # At its default tolerance, libsvm itself strays by 0.04 on the flattest of these problems.
                np.testing.assert_allclose(
                    ours[:, train] @ coefficients + bias,
                    exact[:, train] @ expected + expected_bias,
                    atol=0.06,
                )


def test_one_vmap_covers_pairs_widths_folds_and_penalties():
    vectors, labels = clusters((12, 12, 12))
    gammas, cs = np.array([2.0, 0.02]), np.array([0.3, 100.0])
    signs = np.array([(labels == a) * 1.0 - (labels == b) for a, b in itertools.combinations(range(3), 2)])
    weights = signs[:, None] * (np.arange(36) % 3 != np.arange(2)[:, None])

    def one(gamma, weights, c):
        return solve_svm(distance_kernel(distances_among(vectors), gamma), weights, c)[0].coefficients

    grid = jax.vmap(jax.vmap(one, (None, None, 0)), (None, 0, None))
    found = np.asarray(
        jax.jit(jax.vmap(jax.vmap(grid, (None, 0, None)), (0, None, None)))(gammas, weights, cs)
    )
    for g, pair, fold, c in np.ndindex(found.shape[:-1]):
        kernel, kept = exact_kernel(vectors, gammas[g]), weights[pair, fold] != 0
        kernel, coefficients = kernel[np.ix_(kept, kept)], found[g, pair, fold, c]
        expected = libsvm(kernel, weights[pair, fold, kept], cs[c])[0]
        assert not coefficients[~kept].any()
        assert dual(kernel, coefficients[kept]) == pytest.approx(dual(kernel, expected), rel=1e-3)


def test_takes_a_kernel_with_any_diagonal_and_reports_running_out_of_steps():
    vectors, labels = clusters((32, 32))
    kernel, weights = exact_kernel(vectors * np.linspace(0.5, 2, 64)[:, None], 0), 2.0 * labels - 1
    machine, _ = solve(kernel, weights, 3.0)
    expected, bias = libsvm(kernel, weights, 3.0)
    np.testing.assert_allclose(
        kernel @ machine.coefficients + machine.bias, kernel @ expected + bias, atol=0.02
    )
    info = solve(kernel, weights, 3.0, max_steps=2)[1]
    assert info.steps == 2 and not info.converged


def test_identical_clips_give_a_finite_machine():
    machine, info = solve(np.zeros((64, 64)), np.where(np.arange(64) < 9, 1.0, -1.0), 10.0)
    assert info.converged and machine.bias == pytest.approx(-1)
    np.testing.assert_allclose(machine.coefficients[:9], 10)


def test_balanced_weights_at_a_small_c_keep_the_boundary_between_the_classes():
    labels = np.arange(2040) < 37
    vectors = (labels[:, None] + 0.1 * np.random.default_rng(0).normal(size=(2040, 2))).astype(np.float32)
    kernel, weights = distance_kernel(distances_among(vectors), 0), balanced_weights(1 * labels)
    for c in (1e-6, 1e-4):
        alphas, biases = solve_pairs(
            kernel, class_members(1 * labels, np.arange(2040)), weights, np.float32([c])
        )
        found = kernel @ np.where(labels, alphas[:, 0, 0], -alphas[:, 1, 0]) + biases[1, 0, 0]
        np.testing.assert_array_equal(found > 0, labels)


def test_kernels_match_their_definitions():
    vectors = clusters((9, 9))[0]
    exact = np.sum((vectors[:, None].astype(float) - vectors) ** 2, axis=-1)
    np.testing.assert_allclose(squared_distances(vectors[3], vectors), exact[3], atol=1e-6)
    np.testing.assert_allclose(distance_kernel(distances_among(vectors), 1e-8), -1e-8 * exact, rtol=1e-5)


def test_the_accelerators_route_agrees_with_the_cpus(monkeypatch):
    vectors, labels = clusters((3, 5, 9, 90))
    kernel, teams = distance_kernel(distances_among(vectors), 0.5), class_members(labels, np.arange(107))
    problem = kernel, teams, np.ones(107), np.float32([0.1, 10])
    expected = solve_pairs(*problem)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    for found, wanted in zip(solve_pairs(*problem), expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=0.02)


@pytest.mark.parametrize("platform", ["tpu", "cuda"])
def test_the_batched_solver_lowers(platform):
    inputs = np.zeros((32, 32), "f"), np.zeros((4, 16), "i"), np.zeros((4, 16), "f"), np.ones(3, "f"), 9
    exported = jax.export.export(svm_pairs._solve_at_once, platforms=[platform])(*inputs)
    assert exported.out_avals[0].shape == (4, 3, 16)


def test_one_large_class_does_not_pad_every_pair():
    sizes = np.array([4000] * 99 + [20] * 4851)
    batches = list(svm_pairs._batches(sizes))
    np.testing.assert_array_equal(
        np.sort(np.concatenate([batch for batch, _, _ in batches])), np.arange(4950)
    )
    for batch, lanes, size in batches:
        assert sizes[batch].max() <= size <= 2 * sizes[batch].min() and lanes * size**2 <= 1 << 27


def test_a_pair_of_large_classes_meets_across_two_blocks():
    vectors, labels = clusters((2040, 2040), features=8, noise=0.5)
    [alphas], [biases] = solve_in_blocks(vectors, labels, np.ones((1, 4080)), 0.5, 1.0, seed=0)
    model = SVC(gamma=0.5).fit(vectors, labels)
    kernel = distance_kernel(squared_distances(vectors[:200], vectors), 0.5)
    found = kernel @ (alphas.sum(axis=1) * (2 * labels - 1)) + biases[1, 0]
    np.testing.assert_allclose(found, model.decision_function(vectors[:200]), atol=0.02)


def deal_into_parts_of(size, monkeypatch):
    monkeypatch.setattr(svm_blocks, "_PART_SIZES", (size, size))
    monkeypatch.setattr(svm_blocks, "_LEAST_BLOCK", 512)


@pytest.mark.parametrize("sizes", [(600, 600), (700, 450, 100)])
def test_averaging_the_parts_of_large_classes_costs_under_a_point(sizes, monkeypatch):
    deal_into_parts_of(256, monkeypatch)
    vectors, labels = clusters(4 * np.array(sizes), features=12, noise=2.5)
    train, test = slice(sum(sizes)), slice(sum(sizes), None)
    [alphas], [biases] = solve_in_blocks(
        vectors[train], labels[train], np.ones((1, sum(sizes))), 0.5, 1.0, seed=0
    )
    kernel = np.asarray(distance_kernel(squared_distances(vectors[test], vectors[train]), 0.5))
    oracle = SVC(gamma=0.5, decision_function_shape="ovo").fit(vectors[train], labels[train])
    expected = oracle.decision_function(vectors[test]).reshape(len(kernel), -1) * (
        1 if len(sizes) > 2 else -1
    )
    for exact, a, b in zip(expected.T, *np.triu_indices(len(sizes), 1), strict=True):
        found = (
            kernel @ ((labels[train] == a) * alphas[:, b] - (labels[train] == b) * alphas[:, a])
            + biases[a, b]
        )
        rows = np.isin(labels[test], (a, b))
        right = [np.mean((values[rows] > 0) == (labels[test][rows] == a)) for values in (found, exact)]
        assert right[0] > right[1] - 0.01
        assert np.std(found) == pytest.approx(np.std(exact), rel=0.25)


def test_the_machines_grow_in_number_as_the_clips_do(monkeypatch):
    deal_into_parts_of(64, monkeypatch)
    solved = []

    def counted(*arguments, pairs):
        solved.append(len(pairs))
        return solve_pairs(*arguments, pairs=pairs)

    monkeypatch.setattr(svm_blocks, "solve_pairs", counted)
    vectors, labels = clusters((640, 640, 128, 20))
    solve_in_blocks(vectors, labels, np.ones((1, len(labels))), 0.5, 1.0, seed=0)
    assert sum(solved) == 5 * 10 + 2  # Each pair has as many as its larger class has parts.


@pytest.mark.parametrize(
    ("sizes", "parts"),
    [([400] * 20, [1] * 20), ([2000] * 20, [5] * 20), ([3000, *[50] * 99], [1] * 100), ([9000, 5], [3, 1])],
)
def test_only_large_sets_are_dealt_into_parts(sizes, parts):
    assert svm_blocks._count_parts(np.array(sizes)).tolist() == parts
