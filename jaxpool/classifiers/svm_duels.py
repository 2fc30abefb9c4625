"""How one machine for each pair of classes becomes one score for each class."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_batching import sequential_vmap

from jaxpool.classifiers.svm_pairs import round_up


class Duels(NamedTuple):
    """The machines of all pairs of classes.

    Attributes:
      slots: `[chunks, width]` training clips. A chunk holds clips of one class.
      owners: `[chunks]`, the class of each, in rising order.
      alphas: `[chunks, width, classes]`: each clip's weight against each class; zero in unused slots.
      biases: `[classes, classes]`, antisymmetric: what the row's class gains against the column's.
    """

    slots: Array | np.ndarray
    owners: Array | np.ndarray
    alphas: Array | np.ndarray
    biases: Array | np.ndarray


def arrange_duels(members: list[np.ndarray], alphas: np.ndarray, biases: np.ndarray) -> Duels:
    """Cuts each class's `members` into chunks of one width, so that unequal classes need little padding.

    Axes that follow `alphas[clips, classes]` and `biases[classes, classes]` are kept.
    """
    sizes = np.array([len(clips) for clips in members])
    width = round_up(int(sizes.max() if sizes.max() <= 2 * sizes.mean() else sizes.mean()))
    chunks = -(-sizes // width)
    used = np.concatenate(
        [np.arange(count * width) < size for count, size in zip(chunks, sizes, strict=True)]
    )
    slots = np.zeros(len(used), np.int32)
    slots[used] = np.concatenate(members)
    alphas = alphas[slots]
    alphas[~used] = 0
    owners = np.repeat(np.arange(len(members), dtype=np.int32), chunks)
    return Duels(slots.reshape(-1, width), owners, alphas.reshape(-1, width, *alphas.shape[1:]), biases)


def as_planes(
    vectors: np.ndarray, members: list[np.ndarray], alphas: np.ndarray, biases: np.ndarray
) -> tuple[np.ndarray, Duels]:
    """Linear machines on `classes²` vectors in place of the training clips. They decide the same.

    A machine is a plane, and its unit normal and the opposite of that are two support vectors that span it.
    """
    # Rounding leaves a pair's weights a little unequal, and then the tested vector's own square counts too.
    squares = np.einsum("cf,cf->c", vectors, vectors).astype(np.float64)
    squares += squares[np.concatenate(members)].mean()
    pulls = [alphas[clips].T @ vectors[clips].astype(np.float64) for clips in members]
    offsets = np.array([squares[clips] @ alphas[clips] / 2 for clips in members])
    normals = np.subtract(pulls, np.swapaxes(pulls, 0, 1))
    lengths, classes = np.linalg.norm(normals, axis=2), len(members)
    duels = Duels(
        slots=np.arange(classes**2, dtype=np.int32).reshape(classes, classes),
        owners=np.arange(classes, dtype=np.int32),
        alphas=(lengths[:, None] / 2 * np.eye(classes)).astype(np.float32),
        biases=(biases - offsets + offsets.T).astype(np.float32),
    )
    return (normals / (lengths[..., None] + 1e-30)).reshape(classes**2, -1).astype(np.float32), duels


def duel_decisions(duels: Duels, kernel: Array) -> Array:
    """From the kernel `[training clips, ...]`, each class's decision value `[classes, rival, ...]`."""
    pulls = jnp.einsum("kwr,kw...->kr...", duels.alphas, kernel[duels.slots], precision="highest")
    classes = len(duels.biases)
    if len(duels.owners) > classes:
        owners = jax.nn.one_hot(duels.owners, classes, dtype=pulls.dtype)
        pulls = jnp.einsum("kc,k...->c...", owners, pulls, precision="highest")
    return pulls - pulls.swapaxes(0, 1) + duels.biases.reshape(classes, classes, *[1] * (kernel.ndim - 1))


def duel_scores(duels: Duels, kernel: Array) -> Array:
    """Each class's worst decision value, `[classes, ...]`; zero for a class that beats every other.

    Such a class would also win a vote. Unlike votes, these scores seldom tie, and if decision values are
    log odds then the scores are logits.
    """

    def worst(duels: Duels, kernel: Array) -> Array:
        return duel_decisions(duels, kernel).min(axis=1)

    # With many classes, the tables of a whole batch of clips would take gigabytes.
    return (sequential_vmap(worst) if len(duels.biases) > 128 else worst)(duels, kernel)
