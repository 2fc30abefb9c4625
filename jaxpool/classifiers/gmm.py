"""One Gaussian mixture for each class: the baseline that Rakotomamonjy (2016) compares with."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpool.classifiers.calibration import calibrate
from jaxpool.errors import require
from jaxpool.examples import Examples
from jaxpool.padded import Padded
from jaxpool.solver import Info, iterate
from jaxpool.splits import holdout
from jaxpool.stage import Stage, learned

_HELD_OUT_SHARE = 0.25
_HELD_OUT_CLIPS = 2048
_HELD_OUT_FRAMES_OF_A_CLIP = 128
_DENSITIES_AT_ONCE = 1 << 18


class Mixture(NamedTuple):
    """Diagonal Gaussians: `shares[components]`, and `means` and `variances` `[components, features]`."""

    shares: Array
    means: Array
    variances: Array


def _powers(frames: Array) -> Array:
    return jnp.concatenate([frames, frames**2], axis=-1)


def _log_joint(mixture: Mixture, powers: Array) -> Array:
    """log(share × density) of each component at each frame, `[components, time]`, as one product."""
    shares, means, variances = mixture
    factors = jnp.concatenate([means / variances, -0.5 / variances], axis=1)
    offsets = jnp.log(shares) - jnp.sum(means**2 / variances + jnp.log(2 * jnp.pi * variances), axis=1) / 2
    return jnp.einsum("kf,tf->kt", factors, powers, precision="highest") + offsets[:, None]


def log_likelihood(mixture: Mixture, frames: Array) -> Array:
    """The log density of each of `[time, features]` frames, which should be roughly standardised."""
    return jax.nn.logsumexp(_log_joint(mixture, _powers(frames)), axis=0)


@jax.jit
def fit_mixture(
    frames: Padded,
    start: Mixture,
    *,
    ridge: ArrayLike,
    tolerance: ArrayLike = 1e-3,
    max_steps: ArrayLike = 100,
) -> tuple[Mixture, Info]:
    """Expectation-maximisation, as in scikit-learn's `GaussianMixture(covariance_type="diag")`.

    Args:
      frames: `[time, features]`, roughly standardised.
      start: the first guess.
      ridge: added to every variance, so that no component collapses onto identical frames.
      tolerance: stops when a step changes the mean log-likelihood by no more than this.
      max_steps: the most steps.
    """
    powers, weights = _powers(frames.values), frames.mask[:, 0] / frames.length

    def step(state: tuple[Mixture, Array]) -> tuple[tuple[Mixture, Array], Array]:
        joint = _log_joint(state[0], powers)
        peaks = joint.max(axis=0)
        odds = jnp.exp(joint - peaks)
        totals = odds.sum(axis=0)
        claims = odds * (weights / totals)
        shares = claims.sum(axis=1) + 1e-15
        means, squares = jnp.split(
            jnp.matmul(claims, powers, precision="highest") / shares[:, None], 2, axis=1
        )
        likelihood = jnp.sum(weights * (peaks + jnp.log(totals)))
        mixture = Mixture(shares, means, jnp.maximum(squares - means**2, 0) + ridge)
        return (mixture, likelihood), jnp.abs(likelihood - state[1])

    first = start, jnp.array(-jnp.inf, powers.dtype)
    (mixture, _), info = iterate(step, first, tolerance=tolerance, max_steps=max_steps)
    return mixture, info


def mean_log_likelihoods(mixtures: Mixture, clip: Padded) -> Array:
    """The clip's mean log density under each of the stacked `mixtures`, `[classes]`, in bounded memory."""
    length, features = clip.values.shape
    block = min(length, 1 << max(_DENSITIES_AT_ONCE // mixtures.shares.size, 16).bit_length() - 1)
    padded = Padded(jnp.pad(clip.values, ((0, -length % block), (0, 0))), clip.length)

    def add(total: Array, part: tuple[Array, Array]) -> tuple[Array, None]:
        frames, inside = part
        densities = jax.vmap(log_likelihood, (0, None))(mixtures, frames)
        return total + jnp.where(inside, densities, 0).sum(axis=1), None

    parts = padded.values.reshape(-1, block, features), padded.mask.reshape(-1, block)
    return jax.lax.scan(add, jnp.zeros_like(mixtures.shares[:, 0]), parts)[0] / clip.length


class GMM(Stage):
    """Frames to calibrated class logits, for a recipe with `classifier=None`. All classes are equally likely.

    Attributes:
      components: diagonal Gaussians for each class.
      ridge: added to every variance, as a share of that feature's variance over all classes.
      frames: the most frames of each class to learn from.
      tolerance: see `fit_mixture`.
      model: the fields of `Mixture`, stacked over classes, for frames less `origin` and divided by `scale`;
        and the `temperature`.
      held_out_accuracy: balanced accuracy on the clips that set the temperature; NaN if there were none.
    """

    components: int = 16
    ridge: float = 0.1
    frames: int = 8192
    tolerance: float = 0.01

    model: dict[str, Array | np.ndarray] | None = learned()
    held_out_accuracy: Array | np.ndarray | None = learned()

    def __post_init__(self) -> None:
        require(self.components >= 1, f"components must be at least 1, not {self.components}")
        require(self.ridge > 0, f"ridge must be above 0, not {self.ridge}")
        require(self.tolerance > 0, f"tolerance must be above 0, not {self.tolerance}")
        require(
            self.frames >= self.components,
            f"frames must be at least components ({self.components}), not {self.frames}",
        )

    def fit(self, examples: Examples) -> Self:
        require(np.ndim(examples.inputs[0]) == 2, "A GMM needs frames. Put no pooling before it.")
        sample = examples.sample_frames(self.frames)[0].astype(np.float64)
        origin, scale = sample.mean(axis=0), sample.std(axis=0)
        scale = np.where(scale > 1e-6 * np.abs(origin) + 1e-30, scale, 1)
        model = {"origin": origin.astype(np.float32), "scale": scale.astype(np.float32)}

        _, train, test = holdout(examples.labels, examples.groups, share=_HELD_OUT_SHARE, seed=examples.seed)
        test = np.random.default_rng(examples.seed).permutation(test[~examples.augmented[test]])
        held_out = examples.take(test[:_HELD_OUT_CLIPS])
        mixtures, temperature, accuracy = None, 1.0, np.nan
        if len(np.unique(held_out.labels)) > 1:
            mixtures = self._fit_classes(examples.take(train), model, None)
            trial = self.replace(model=model | _stacked(mixtures) | {"temperature": np.ones((), np.float32)})
            temperature, accuracy = calibrate(_score(trial, held_out), held_out.labels, default=temperature)
        model |= _stacked(self._fit_classes(examples, model, mixtures))
        model["temperature"] = np.array(temperature, np.float32)
        return self.replace(model=model, held_out_accuracy=np.array(accuracy, np.float32))

    def __call__(self, clip: Padded) -> Array:
        model = self.model
        assert model is not None, "GMM must be fitted first"
        mixtures = Mixture(*(jnp.asarray(model[name]) for name in Mixture._fields))
        scores = mean_log_likelihoods(
            mixtures, clip.with_values((clip.values - model["origin"]) / model["scale"])
        )
        # An odd clip can trail by hundreds of nats, and would alone force a flat temperature on all.
        return -jnp.log1p(scores.max() - scores) / model["temperature"]

    def _fit_classes(
        self, examples: Examples, model: dict[str, np.ndarray], starts: list[Mixture] | None
    ) -> list[Mixture]:
        mixtures = []
        for label in range(examples.classes):
            frames = examples.take(np.flatnonzero(examples.labels == label)).sample_frames(self.frames)[0]
            frames = (frames - model["origin"]) / model["scale"]
            start = starts[label] if starts else self._first_guess(frames)
            size = min(self.frames, max(1024, 1 << (len(frames) - 1).bit_length()))
            padded = _pad(frames, size)
            mixtures.append(
                jax.device_get(fit_mixture(padded, start, ridge=self.ridge, tolerance=self.tolerance)[0])
            )
        return mixtures

    def _first_guess(self, frames: np.ndarray) -> Mixture:
        """Broad Gaussians on the first of the shuffled frames."""
        means = np.resize(frames, (self.components, frames.shape[1]))
        shares = np.full(self.components, 1 / self.components, np.float32)
        variances = np.tile(frames.var(axis=0) + self.ridge, (self.components, 1))
        return Mixture(*jax.device_put((shares, means, variances)))


def _pad(frames: np.ndarray, size: int) -> Padded:
    values = np.zeros((size, frames.shape[1]), np.float32)
    values[: len(frames)] = frames
    return Padded(*jax.device_put((values, np.int32(len(frames)))))


def _stacked(mixtures: list[Mixture]) -> dict[str, np.ndarray]:
    return jax.tree.map(lambda *parts: np.stack(parts), *mixtures)._asdict()


def _score(stage: GMM, examples: Examples) -> np.ndarray:
    """`[clips, classes]` logits, from evenly spaced frames of each clip."""
    logits, stage = [], jax.device_put(stage)
    for clip in examples.inputs:
        count = min(len(clip), _HELD_OUT_FRAMES_OF_A_CLIP)
        frames = clip[np.arange(count) * len(clip) // count]
        logits.append(_apply(stage, _pad(frames, _HELD_OUT_FRAMES_OF_A_CLIP)))
    return np.stack(logits)


_apply = jax.jit(GMM.__call__)
