"""The one-vs-one C-SVM that both papers classify with."""

from collections.abc import Sequence
from functools import partial
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpool.classifiers.calibration import calibrate
from jaxpool.classifiers.kernels import distance_kernel, distances_among, squared_distances
from jaxpool.classifiers.svm_blocks import solve_in_blocks
from jaxpool.classifiers.svm_duels import Duels, arrange_duels, as_planes, duel_decisions, duel_scores
from jaxpool.classifiers.svm_pairs import class_members, clip_weights, round_up, solve_pairs
from jaxpool.classifiers.svm_search import best_setting, held_out_scores, search_sample
from jaxpool.enrichment import chi2_map, unit_length
from jaxpool.errors import require
from jaxpool.examples import Examples
from jaxpool.splits import holdout, inner_folds
from jaxpool.stage import Stage, learned

KERNELS = ("linear", "chi2", "rbf", "gaussian")
RULES = ("average", "best_fold")

# The grids of Rakotomamonjy (2016).
C_GRID = tuple(np.logspace(-2, 3, 8).tolist())
SIGMA_GRID = (0.5, 1.0, 5.0, 10.0, 20.0, 30.0, 50.0, 70.0, 100.0, 120.0)
# libsvm's default γ leaves the kernel nearly flat on unit vectors, which only a large C makes up for.
RBF_C_GRID = tuple(np.logspace(1, 6, 8).tolist())

# There is a machine for each pair.
_MOST_CLASSES = 1000

_MOST_HELD_OUT_CLIPS = 2048
# With nothing held out, a clip on the margin of one of two classes is given 98%.
_FIXED_TEMPERATURE = 0.25


class SVM(Stage):
    """One-vs-one C-SVM, with its settings chosen by cross-validation inside the training clips.

    Attributes:
      kernel: "linear"; "chi2", linear after the signed χ² map and unit length; "rbf", Gaussian with
        libsvm's default γ = 1 / features; or "gaussian", with a width from `sigma`.
      c: the penalty, or those to choose from. None is `C_GRID`, or `RBF_C_GRID` for "rbf".
      sigma: the width of "gaussian", or those to choose from. None is `SIGMA_GRID`.
      folds: inner folds, which also calibrate the logits. There are fewer where classes are small.
      choose: the setting that is best on "average", or the one that wins the "best_fold".
      balanced: whether every class counts equally, or else every clip.
      model: the fields of `Duels`; `supports`, measured from `origin`; and the chosen
        `gamma`, `c` and `temperature`.
      held_out_accuracy: the chosen setting's balanced accuracy in the inner folds; NaN if there were none.
    """

    kernel: str = "linear"
    c: float | tuple[float, ...] | None = None
    sigma: float | tuple[float, ...] | None = None
    folds: int = 4
    choose: str = "average"
    balanced: bool = True

    model: dict[str, Array | np.ndarray] | None = learned()
    held_out_accuracy: Array | np.ndarray | None = learned()

    def __post_init__(self) -> None:
        require(self.kernel in KERNELS, f"kernel must be one of {', '.join(KERNELS)}, not {self.kernel!r}")
        require(self.choose in RULES, f"choose must be one of {', '.join(RULES)}, not {self.choose!r}")
        require(self.folds >= 2, f"folds must be at least 2, not {self.folds}")
        for name, setting in (("c", self.c), ("sigma", self.sigma)):
            grid = np.ravel(1 if setting is None else setting)
            require(
                len(grid) and grid.dtype.kind in "if" and np.all((grid >= 1e-9) & (grid <= 1e9)),
                f"{name} must be one or more numbers from 1e-9 to 1e9, not {setting!r}",
            )
        require(
            self.sigma is None or self.kernel == "gaussian",
            f"sigma has no effect on the {self.kernel} kernel; set kernel to gaussian, or leave sigma unset",
        )

    def fit(self, examples: Examples) -> Self:
        _check(examples)
        labels, everything = examples.labels, np.arange(len(examples))
        origin, supports = _centre(_pad(examples.inputs), len(examples), self.kernel)

        sample = search_sample(labels, examples.groups, examples.seed)
        whole = len(sample) == len(examples)
        distances = distances_among(supports if whole else supports[np.resize(sample, round_up(len(sample)))])
        gamma, c, held_out = self._search(examples, sample, distances, *self._grids(len(origin)))

        members, sets = class_members(labels, everything), [everything]
        # Machines that learn from many more clips of each class than the search did score on another scale.
        if np.isin(labels, labels[sample]).sum() > 1.5 * len(sample):
            _, rows, test = holdout(labels, examples.groups, share=0.1, seed=examples.seed)
            test = np.random.default_rng(examples.seed).permutation(test[~examples.augmented[test]])
            test = test[:_MOST_HELD_OUT_CLIPS]
            sets += [rows] * bool(len(test))
        weightings = np.array([clip_weights(labels, rows, balanced=self.balanced) for rows in sets])
        if whole:
            solved = solve_pairs(distance_kernel(distances, gamma), members, weightings[0], np.array([c]))
            alphas, biases = (np.moveaxis(part, -1, 0) for part in solved)
        else:
            alphas, biases = solve_in_blocks(supports, labels, weightings, gamma, c, seed=examples.seed)

        def machines(i: int) -> tuple[Array | np.ndarray, Duels]:
            if gamma == 0 and examples.classes**2 < len(examples):
                return as_planes(np.asarray(supports), members, alphas[i], biases[i])
            return supports, arrange_duels(members, alphas[i], biases[i])

        if len(sets) > 1:
            held_out = np.asarray(_scores(*machines(1), supports[test], gamma)), labels[test]
        temperature, accuracy = calibrate(*held_out, default=_FIXED_TEMPERATURE, balanced=self.balanced)
        kept, duels = machines(0)
        model = {"origin": origin, "supports": kept, **duels._asdict()}
        for name, value in (("gamma", gamma), ("c", c), ("temperature", temperature)):
            model[name] = np.array(value, np.float32)
        return self.replace(model=model, held_out_accuracy=np.array(accuracy, np.float32))

    def __call__(self, vector: Array) -> Array:
        """Calibrated logits, `[classes]`. The largest is the predicted class."""
        duels, kernel = self._duels(vector)
        assert self.model is not None
        return duel_scores(duels, kernel) / self.model["temperature"]

    def decisions(self, vector: Array) -> Array:
        """`[classes, classes]` decision values, positive where the row's class beats the column's."""
        return duel_decisions(*self._duels(vector))

    def _duels(self, vector: Array) -> tuple[Duels, Array]:
        model = self.model
        assert model is not None, "SVM must be fitted first"
        distances = squared_distances(
            _embed(vector, self.kernel) - model["origin"], jnp.asarray(model["supports"])
        )
        return Duels(*(model[name] for name in Duels._fields)), distance_kernel(distances, model["gamma"])

    def _grids(self, features: int) -> tuple[np.ndarray, np.ndarray]:
        """Falling γ and rising C."""
        cs = np.unique(np.array(self.c or (RBF_C_GRID if self.kernel == "rbf" else C_GRID), np.float32))
        if self.kernel == "gaussian":
            return 0.5 / np.unique(np.array(self.sigma or SIGMA_GRID, np.float32)) ** 2, cs
        return np.array([1 / features if self.kernel == "rbf" else 0], np.float32), cs

    def _search(
        self, examples: Examples, sample: np.ndarray, distances: Array, gammas: np.ndarray, cs: np.ndarray
    ) -> tuple[float, float, tuple[np.ndarray, np.ndarray]]:
        """The chosen γ and C, with their scores for held-out clips and those clips' labels."""
        labels = np.unique(examples.labels[sample], return_inverse=True)[1]
        folds = inner_folds(labels, examples.groups[sample], count=self.folds, seed=examples.seed)
        # Augmented copies help to train, but the settings must suit real clips.
        folds = [fold._replace(test=fold.test[~examples.augmented[sample[fold.test]]]) for fold in folds]
        folds = [fold for fold in folds if len(fold.test)]
        if not folds:
            # Nothing can be tried: the hardest margin, and the σ nearest the length of the vectors, 1.
            gamma = gammas[np.argmin(np.abs(np.log(2 * gammas + 1e-30)))]
            return gamma, cs[-1], (np.empty((0, examples.classes)), labels[:0])
        scores = held_out_scores(distances, labels, folds, gammas, cs, balanced=self.balanced)
        truths = [labels[fold.test] for fold in folds]
        g, c = best_setting(scores, truths, best_fold=self.choose == "best_fold", balanced=self.balanced)
        return gammas[g], cs[c], (np.concatenate([fold[g, c] for fold in scores]), np.concatenate(truths))


@jax.jit
def _scores(supports: Array, duels: Duels, vectors: Array, gamma: Array) -> Array:
    def score(vector: Array) -> Array:
        return duel_scores(duels, distance_kernel(squared_distances(vector, supports), gamma))

    return jax.lax.map(score, vectors, batch_size=256)


def _check(examples: Examples) -> None:
    require(np.ndim(examples.inputs[0]) == 1, "An SVM needs one vector a clip. Pool the frames first.")
    require(examples.classes >= 2, "An SVM needs clips of at least 2 classes.")
    require(
        examples.classes <= _MOST_CLASSES,
        f"An SVM takes at most {_MOST_CLASSES:,} classes, not {examples.classes:,}, since it needs a "
        "machine for each pair. Use the default config or its Ridge classifier.",
    )


def _pad(vectors: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
    padded = np.zeros((round_up(len(vectors)), len(vectors[0])), np.float32)
    padded[: len(vectors)] = vectors
    require(np.isfinite(padded).all(), "The SVM was given vectors that hold NaN or infinity.")
    return padded


def _embed(vectors: Array, kernel: str) -> Array:
    # The map leaves a vector longer the more features it uses, which says little about its class.
    return unit_length(chi2_map(vectors)) if kernel == "chi2" else vectors


@partial(jax.jit, static_argnames="kernel")
def _centre(padded: Array, count: Array, kernel: str) -> tuple[Array, Array]:
    """A point among the first `count` vectors in the kernel's space, and all of them measured from it.

    Only precision depends on the point, so the mean of a few vectors will do.
    """
    origin = _embed(padded[jnp.arange(16) * count // 16], kernel).mean(axis=0)
    return origin, _embed(padded, kernel) - origin
