"""Kernel ridge regression on unit vectors, exact or in linear time.

The fits run on the host, whose BLAS has the symmetric and triangular products that XLA lacks.
"""

import jax
import numpy as np

from jaxpool.classifiers.whitening import Vectors
from jaxpool.errors import require

# Clips whose kernel values are held at once.
_BLOCK = 4096
# Added to the landmarks' kernel matrix, which is singular if two are equal.
_JITTER = 1e-3


def sphere_kernel(vectors: Vectors, support: Vectors, *, gamma: float) -> Vectors:
    """The Gaussian kernel exp(−γ |a − b|²) of unit vectors, `[..., features]` by `[count, features]`."""
    with jax.default_matmul_precision("highest"):
        exponents = vectors @ support.T
    exponents -= 1  # In place, where it is NumPy's.
    exponents *= 2 * gamma
    return vectors.__array_namespace__().exp(exponents)


def kernel_ridge(
    vectors: np.ndarray, targets: np.ndarray, penalties: np.ndarray, *, gamma: float
) -> np.ndarray:
    """The A that solves (K + diag(`penalties`)) A = `targets`, in time cubic in the clips.

    Predictions are `sphere_kernel(new, vectors) @ A`. A clip's penalty is the ridge λ over its weight.

    Args:
      vectors: `[clips, features]` of length 1 or 0, in float32.
      targets: `[clips, outputs]`.
      penalties: `[clips]`, positive.
      gamma: of `sphere_kernel`.
    """
    from scipy.linalg import cho_solve

    return cho_solve((_kernel_factor(vectors, penalties, gamma), True), targets, check_finite=False)


def nystrom_ridge(
    vectors: np.ndarray, targets: np.ndarray, penalties: np.ndarray, landmarks: np.ndarray, *, gamma: float
) -> np.ndarray:
    """`kernel_ridge` within the span of `[count, features]` unit `landmarks`, in time linear in the clips.

    The Nyström method of Williams and Seeger (2001). Predictions are `sphere_kernel(new, landmarks) @ A`.
    """
    from scipy.linalg import blas, cho_factor, cho_solve, lapack

    # In the coordinates L⁻¹ k, with L Lᵀ the landmarks' kernel matrix, this is linear ridge regression, and
    # well enough conditioned for float32 products.
    inverse = lapack.strtri(_kernel_factor(landmarks, _JITTER, gamma), lower=True, overwrite_c=True)[0]
    normal, moments = np.eye(len(landmarks), order="F"), np.zeros((len(landmarks), targets.shape[1]))
    for start in range(0, len(vectors), _BLOCK):
        rows = slice(start, start + _BLOCK)
        scales = penalties[rows, None].astype(np.float32) ** -0.5
        kernel = sphere_kernel(vectors[rows], landmarks, gamma=gamma)
        kernel *= scales
        coordinates = blas.strmm(1, inverse, kernel.T, lower=True, overwrite_b=True)
        normal += blas.ssyrk(1, coordinates, lower=True)
        moments += coordinates @ (scales * targets[rows])
    # Rounding leaves errors in proportion to the entries, which a small penalty must not let dominate.
    normal[np.diag_indices(len(normal))] *= 1 + 1e-4
    solution = cho_solve(cho_factor(normal, lower=True, overwrite_a=True), moments)
    return inverse.T @ solution.astype(np.float32)


def class_landmarks(vectors: np.ndarray, labels: np.ndarray, *, count: int, seed: int) -> np.ndarray:
    """About `count` unit vectors, each the mean of neighbouring clips of one class.

    One step of k-means within each class (Zhang et al. 2008). Every clip then counts towards a landmark,
    which a random sample would need several times as many to match. Classes get equal shares, and what a
    small one cannot use goes to the others. Clips labelled -1 are left out.
    """
    rng = np.random.default_rng(seed)
    classes, sizes = np.unique(labels[labels >= 0], return_counts=True)
    landmarks = []
    for done, label in enumerate(classes[np.argsort(sizes)]):
        members = vectors[labels == label]
        share = min(len(members), max(1, count // (len(sizes) - done)))
        count -= share
        seeds = members[rng.choice(len(members), share, replace=False)]
        sums = np.zeros_like(seeds)
        for start in range(0, len(members), _BLOCK):
            block = members[start : start + _BLOCK]
            nearest = (block @ seeds.T).argmax(axis=1)
            sums += (nearest == np.arange(share)[:, None]).astype(np.float32) @ block
        landmarks.append(sums)
    return on_sphere(np.concatenate(landmarks))


def on_sphere(vectors: Vectors) -> Vectors:
    """Scales `[..., features]`, in JAX or NumPy, to length 1. Zeros stay zeros."""
    return vectors / (vectors.__array_namespace__().vecdot(vectors, vectors)[..., None] + 1e-30) ** 0.5


def _kernel_factor(vectors: np.ndarray, diagonal: np.ndarray | float, gamma: float) -> np.ndarray:
    """The lower Cholesky factor of the vectors' kernel matrix plus a diagonal, made in one buffer."""
    from scipy.linalg import lapack

    # NumPy's symmetric product lets other folds run meanwhile; SciPy's holds the GIL.
    kernel = (vectors @ vectors.T).T
    kernel -= 1
    kernel *= 2 * gamma
    np.exp(kernel, out=kernel)
    kernel[np.diag_indices(len(kernel))] += diagonal
    factor, failed = lapack.spotrf(kernel, lower=True, overwrite_a=True)
    require(not failed, "The ridge penalty is too small for clips this much alike; raise classifier.penalty.")
    return factor
