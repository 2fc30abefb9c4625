"""Joins a recipe's branches into what its classifier sees."""

from collections.abc import Sequence

import numpy as np

from jaxpool.errors import require
from jaxpool.recipe import Recipe
from jaxpool.runtime.results import Results
from jaxpool.stage import Chain, Stage


def split_classifier(recipe: Recipe) -> tuple[list[Chain], Stage]:
    """The chains that make features, and the stage that classifies them, wherever the recipe holds it."""
    chains = list(recipe.branches.values())
    return (chains, recipe.classifier) if recipe.classifier else ([chains[0][:-1]], chains[0][-1])


def join_classifier(recipe: Recipe, chains: Sequence[Chain], classifier: Stage) -> Recipe:
    """Undoes `split_classifier`, with other stages."""
    if recipe.classifier is None:
        return recipe.replace(branches={name: (*chains[0], classifier) for name in recipe.branches})
    return recipe.replace(branches=dict(zip(recipe.branches, chains, strict=True)), classifier=classifier)


def fuse(recipe: Recipe, branches: Sequence[Results]) -> Results:
    """Concatenates the branches, each scaled to a length set by its weight, so that none dominates by size.

    A branch that classifies by itself is left as it is.
    """
    if recipe.classifier is None:
        return branches[0]
    for name, branch in zip(recipe.branches, branches, strict=True):
        require(branch.rate is None, f"Branch {name!r} ends in a sequence. End it with a pooling stage.")
    parts = [np.asarray(branch.values, np.float32) for branch in branches]
    edges = np.cumsum([0, *(part.shape[1] for part in parts)])
    fused = np.empty((len(parts[0]), edges[-1]), np.float32)
    for i, (name, share, part) in enumerate(zip(recipe.branches, recipe.shares(), parts, strict=True)):
        squares = np.einsum("cf,cf->c", part, part)
        require(
            np.isfinite(squares).all(),
            f"Branch {name!r} gives NaN or overflows for {np.sum(~np.isfinite(squares))} clips. "
            "Check its stages and their settings.",
        )
        scale = share**0.5 / np.sqrt(np.where(squares > 0, squares, 1))
        np.multiply(part, scale[:, None], out=fused[:, edges[i] : edges[i + 1]])
    return Results(fused, None)
