"""Kernel ridge classification: one linear solve serves every class."""

from collections.abc import Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpool.classifiers.calibration import balanced_weights, calibrate
from jaxpool.classifiers.kernel_ridge import (
    class_landmarks,
    kernel_ridge,
    nystrom_ridge,
    on_sphere,
    sphere_kernel,
)
from jaxpool.classifiers.whitening import Vectors, Whitening
from jaxpool.errors import require
from jaxpool.examples import Examples
from jaxpool.splits import inner_folds
from jaxpool.stage import Stage, learned

_INNER_FOLDS = 5
# Inner folds are fitted until this many clips have been held out: enough for one temperature.
_HELD_OUT = 300
# Among more clips than this, copies barely move an inner fold's scores, and would be most of its cost.
_ENOUGH_WITHOUT_COPIES = 250
# For when no clip can be held out: what new clips typically give after one clip a class. The temperature is
# divided by the logarithm of the number of classes.
_TYPICAL_TEMPERATURE = 0.2
_TYPICAL_EVIDENCE = (0.02, 0.25)
_QUANTILES = 50
# A fit this close to its targets barely heeds class weights, and a class's score on new clips grows about as
# this power of its size. Scores are scaled to undo that.
_SIZE_EXPONENT = 0.45
# Vectors whitened at once.
_BLOCK = 4096


class Ridge(Stage):
    """Whitens vectors, scales them to length 1 and regresses one-hot labels on them with a Gaussian kernel.

    The temperature of the logits comes from grouped inner folds, each with its own whitening.

    Attributes:
      penalty: the ridge λ.
      gamma: of the kernel exp(−γ |a − b|²).
      whitening: fitted together with the regression, or None.
      balanced: whether every class counts equally, however few clips it has.
      copy_weight: that of an augmented copy, where an original has 1.
      landmarks: with over twice as many training vectors, the Nyström method takes over, on this many.
      model: the `support` vectors and their `coefficients`, each class's `gains` from score to logit, and
        the `quantiles` of the held-out clips' evidence.
      held_out_accuracy: balanced accuracy on the inner folds; NaN if there were none.
    """

    penalty: float = 0.01
    gamma: float = 0.5
    whitening: Whitening | None = Whitening()
    balanced: bool = True
    copy_weight: float = 0.03
    landmarks: int = 3072
    model: dict[str, Array | np.ndarray] | None = learned()
    held_out_accuracy: Array | np.ndarray | None = learned()

    def __post_init__(self) -> None:
        require(min(self.penalty, self.gamma) > 0, "penalty and gamma must be above 0")
        require(self.copy_weight > 0, f"copy_weight must be above 0, not {self.copy_weight}")
        require(self.landmarks >= 1, f"landmarks must be at least 1, not {self.landmarks}")

    def fit(self, examples: Examples) -> Self:
        require(examples.inputs[0].ndim == 1, "Ridge takes one vector a clip; put it after the pooling")
        scores, evidence, labels = self._hold_out(examples)
        typical = _TYPICAL_TEMPERATURE / np.log(max(examples.classes, 2))
        temperature, accuracy = calibrate(scores, labels, default=typical, balanced=self.balanced)
        levels = np.arange(1, _QUANTILES + 1) / _QUANTILES
        quantiles = np.quantile(evidence if len(labels) else _TYPICAL_EVIDENCE, levels)
        fitted, model = self._regress(examples)
        model["gains"] /= temperature
        model["quantiles"] = np.concatenate([[0], quantiles]).astype(np.float32)
        return fitted.replace(model=model, held_out_accuracy=np.array(accuracy, np.float32))

    def __call__(self, vector: Array) -> Array:
        """`[features]` to `[classes]` calibrated logits."""
        assert self.model is not None, "Ridge must be fitted first"
        return self._judge(vector, self.model)[0]

    def familiarity(self, vector: Array) -> Array:
        """How like the training clips `[features]` is, from 0 to 1.

        It is the share of held-out training clips that had less evidence: the best class's score times the
        cosine to the nearest support vector. New clips of the known classes spread evenly over the range, so
        a threshold of 0.05 rejects about 5% of them.
        """
        assert self.model is not None, "Ridge must be fitted first"
        quantiles = self.model["quantiles"]
        return jnp.interp(self._judge(vector, self.model)[1], quantiles, np.linspace(0, 1, len(quantiles)))

    def _hold_out(self, examples: Examples) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The scores, evidence and labels of original clips, each from a fit that saw none of its group."""
        originals = np.flatnonzero(~examples.augmented)
        labels, groups = examples.labels[originals], examples.groups[originals]
        parts = [(np.zeros((0, examples.classes)), np.zeros(0), np.zeros(0, int))]
        for fold in inner_folds(labels, groups, count=_INNER_FOLDS, seed=examples.seed):
            taught = np.isin(examples.groups, groups[fold.train])
            if len(originals) > _ENOUGH_WITHOUT_COPIES:
                taught &= ~examples.augmented
            inner, model = self._regress(examples.take(np.flatnonzero(taught)))
            held = examples.take(originals[fold.test])
            parts.append((*inner._judge(np.asarray(held.inputs, np.float32), model), held.labels))
            if sum(len(part[2]) for part in parts) >= _HELD_OUT:
                break
        scores, evidence, truth = map(np.concatenate, zip(*parts, strict=True))
        return scores, evidence, truth

    def _regress(self, examples: Examples) -> tuple[Self, dict[str, np.ndarray]]:
        """The stage with its whitening fitted, and an uncalibrated model."""
        fitted = self.replace(whitening=self.whitening and self.whitening.fit(examples))
        vectors = np.empty((len(examples), len(examples.inputs[0])), np.float32)
        for start in range(0, len(vectors), _BLOCK):
            rows = slice(start, start + _BLOCK)
            vectors[rows] = fitted._embed(np.asarray(examples.inputs[rows], np.float32))
        labels, copies = examples.labels, examples.augmented
        targets = (labels[:, None] == np.arange(examples.classes)).astype(np.float32)
        weights = balanced_weights(labels) if self.balanced else np.ones(len(labels))
        if len(vectors) <= 2 * self.landmarks:
            penalties = self.penalty / (weights * np.where(copies, self.copy_weight, 1))
            support, coefficients = vectors, kernel_ridge(vectors, targets, penalties, gamma=self.gamma)
        else:
            # Landmarks cannot fit the originals exactly, so a copy needs more weight to be heard as much.
            penalties = self.penalty / (weights * np.where(copies, self.copy_weight**0.5, 1))
            support = self._place_landmarks(vectors, examples)
            coefficients = nystrom_ridge(vectors, targets, penalties, support, gamma=self.gamma)
        gains = weights[np.unique(labels, return_index=True)[1]].astype(np.float32) ** _SIZE_EXPONENT
        return fitted, {
            "support": support,
            "coefficients": np.ascontiguousarray(coefficients),
            "gains": gains,
        }

    def _place_landmarks(self, vectors: np.ndarray, examples: Examples) -> np.ndarray:
        """Copies get a quarter of the landmarks. Without any, what they teach about noise is lost."""
        copies = examples.augmented
        for_copies = self.landmarks // 4 * int(copies.any())
        parts = [
            class_landmarks(vectors, np.where(rows, examples.labels, -1), count=count, seed=examples.seed)
            for rows, count in ((~copies, self.landmarks - for_copies), (copies, for_copies))
            if count
        ]
        return np.concatenate(parts)

    def _embed(self, vectors: Vectors) -> Vectors:
        return on_sphere(self.whitening(vectors) if self.whitening else vectors)

    def _judge(self, vectors: Vectors, model: Mapping[str, Any]) -> tuple[Vectors, Vectors]:
        """Class scores times their gains, and the evidence behind `familiarity`. In JAX or NumPy."""
        arrays = vectors.__array_namespace__()
        kernel = sphere_kernel(self._embed(vectors), model["support"], gamma=self.gamma)
        with jax.default_matmul_precision("highest"):
            scores = kernel @ model["coefficients"]
        cosine = 1 + arrays.log(kernel.max(axis=-1) + 1e-30) / (2 * self.gamma)
        return scores * model["gains"], scores.max(axis=-1).clip(0) * cosine.clip(0)
