"""Fast solvers for NMF: non-negative least squares by ADMM, and online learning built on it."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpool.blocks import map_frames
from jaxpool.encoders.nmf_updates import label_weight
from jaxpool.enrichment import unit_length

# ADMM's over-relaxation, and its penalties as shares of the Gram matrix's diagonal.
_RELAXATION = 1.8
_CODE_PENALTY = 0.2
_ATOM_PENALTY = 0.7

# While learning: ADMM steps on each batch, the share of the running sums that outlives a batch, and how
# firmly an atom is held to its last value, which is all that defines an atom that no frame uses.
_INNER_STEPS = 8
_MEMORY = 0.5
_ANCHOR = 0.1

# Frames encoded at once, so that the iteration stays in the cache however long the clip.
_BLOCK = 1024


def _inverse(matrix: Array, least: float, most: float) -> Array:
    """Inverts a symmetric matrix whose eigenvalues lie from `least` > 0 to `most`, by scaled Newton steps.

    It takes only matrix products. A batch of LAPACK's inverses can deadlock when threads run side by side.
    """
    scales = []
    while most - least > 1e-7:
        scales.append(2 / (least + most))
        least, most = scales[-1] * least * (2 - scales[-1] * least), 1

    def step(inverse: Array, scale: Array) -> tuple[Array, None]:
        return scale * (2 * inverse - scale * inverse @ (matrix @ inverse)), None

    return jax.lax.scan(step, jnp.eye(len(matrix)), jnp.array(scales))[0]


def _admm(gram: Array, penalty: float, steps: int) -> tuple[Array, Callable[[Array, Array], Array]]:
    """Prepares to minimise ½·a·gram·aᵀ − b·aᵀ over rows a ≥ 0, for many b, with one matrix inverse.

    ADMM's feasible iterate and its multiplier are never both non-zero, so they are kept as the positive and
    negative parts of one array. A step is then one matrix product.

    Returns:
      `inverse`, and a function from `b @ inverse` and a first guess to the solution.
    """
    diagonal = jnp.diag(gram)
    scale = jax.lax.rsqrt(jnp.where(diagonal > 0, diagonal, 1))
    identity = jnp.eye(len(gram))
    balanced = _inverse(gram * scale * scale[:, None] + penalty * identity, penalty, len(gram) + 2 * penalty)
    feedback = _RELAXATION * (penalty * balanced * scale / scale[:, None] - identity / 2)

    def solve(offset: Array, guess: Array) -> Array:
        def step(_: Array, state: Array) -> Array:
            return (1 - _RELAXATION / 2) * state + _RELAXATION * offset + jnp.abs(state) @ feedback

        return jnp.maximum(jax.lax.fori_loop(0, steps, step, guess), 0)

    return balanced * scale * scale[:, None], solve


@jax.default_matmul_precision("highest")
def nonnegative_codes(
    frames: Array,
    dictionary: Array,
    *,
    ridge: ArrayLike = 0.01,
    steps: int = 10,
    length: ArrayLike | None = None,
) -> Array:
    """For each frame x, the codes a ≥ 0 that minimise ½‖x − a @ dictionary‖² + ½·ridge·‖a‖².

    Every frame takes the same number of steps, so its codes depend on no other frame. Zeros give zeros.

    Args:
      frames: `[time, features]`.
      dictionary: `[atoms, features]`.
      ridge: makes the codes unique where there are more atoms than features.
      steps: steps of over-relaxed ADMM, each one `[time, atoms] @ [atoms, atoms]` product.
      length: where only zeros follow, which are then not worked on.

    Returns:
      `[time, atoms]`.
    """
    gram = dictionary @ dictionary.T + ridge * jnp.eye(len(dictionary))
    inverse, solve = _admm(gram, _CODE_PENALTY, steps)
    projection = dictionary.T @ inverse

    def encode(block: Array) -> Array:
        unconstrained = block @ projection
        return solve(unconstrained, unconstrained)

    return map_frames(encode, frames, most=_BLOCK, length=length)


def initial_dictionary(
    frames: np.ndarray, labels: np.ndarray, *, atoms: int, classes: int, seed: int = 0
) -> np.ndarray:
    """`[atoms, features]`: for each atom a frame, if possible not silent, of the class that C gives it."""
    rng = np.random.default_rng(seed)
    audible = frames.any(axis=1)
    owners = atom_classes(atoms, classes)
    chosen = rng.integers(len(frames), size=atoms)
    for owner in np.unique(owners):
        places, candidates = np.flatnonzero(owners == owner), np.flatnonzero(audible & (labels == owner))
        if len(candidates):
            chosen[places] = rng.choice(candidates, len(places), replace=len(candidates) < len(places))
    # Equal atoms would stay equal for ever.
    noise = rng.random((atoms, frames.shape[1]), np.float32)
    return frames[chosen] + 0.01 * (frames[chosen].mean() or 1) * noise


def atom_classes(atoms: int, classes: int) -> np.ndarray:
    """`[atoms]`: the class that the paper's C gives each atom, and that it starts from in learning."""
    return np.arange(atoms) * classes // atoms


def _refit(basis: Array, gram: Array, pull: Array) -> Array:
    """Moves the rows of `basis` toward the non-negative least squares fit that AᵀA and AᵀX describe."""
    diagonal = jnp.diag(gram)
    anchor = _ANCHOR * diagonal + 1e-6 * diagonal.mean() + 1e-20
    inverse, solve = _admm(gram + jnp.diag(anchor), _ATOM_PENALTY, _INNER_STEPS)
    return unit_length(solve((pull.T + basis.T * anchor) @ inverse, basis.T).T)


@jax.default_matmul_precision("highest")
def learn_dictionary(
    start: Array,
    frames: Array,
    labels: Array,
    *,
    classes: int,
    supervision: ArrayLike = 1.0,
    ridge: ArrayLike = 0.01,
) -> tuple[Array, Array]:
    """Minimises equation 2 of Rakotomamonjy (2016) online: one pass, one batch of codes in memory.

    Equation 2 is plain NMF of frames joined to their weighted labels. Each step encodes a batch, adds it to
    fading sums AᵀA and AᵀX, and refits the atoms to those sums, as in Mairal et al. (2010).

    Args:
      start: `[atoms, features]`, the first dictionary; see `initial_dictionary`.
      frames: `[steps, batch, features]`, non-negative and in random order.
      labels: `[steps, batch]`, the class of each frame's clip.
      classes: the number of classes.
      supervision: the weight of the label term; 0 is unsupervised NMF.
      ridge: as in `nonnegative_codes`.

    Returns:
      The `dictionary` and `readout` of `Factors`, scaled so that each atom of the dictionary has unit
      length. Without supervision the readout is zero.
    """
    atoms, features = start.shape
    gain = jnp.sqrt(label_weight(supervision, atoms=atoms, classes=classes))

    def join(rows: Array, row_labels: ArrayLike) -> Array:
        return jnp.hstack([rows, gain * jax.nn.one_hot(row_labels, classes)])

    def step(state: tuple[Array, ...], batch: tuple[Array, Array]) -> tuple[tuple[Array, ...], None]:
        basis, gram, pull = state
        joined = join(*batch)
        codes = nonnegative_codes(joined, basis, ridge=ridge, steps=_INNER_STEPS)
        gram = _MEMORY * gram + codes.T @ codes
        pull = _MEMORY * pull + codes.T @ joined
        return (_refit(basis, gram, pull), gram, pull), None

    basis = unit_length(join(start, atom_classes(atoms, classes)))
    state: tuple[Array, ...] = (basis, jnp.zeros((atoms, atoms)), jnp.zeros_like(basis))
    state, _ = jax.lax.scan(step, state, (frames, labels))
    basis = state[0]
    lengths = jnp.linalg.norm(basis[:, :features], axis=1, keepdims=True)
    basis /= jnp.where(lengths > 0, lengths, 1)
    return basis[:, :features], basis[:, features:] / jnp.where(gain > 0, gain, 1)
