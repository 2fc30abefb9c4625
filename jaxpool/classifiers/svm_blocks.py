"""One-vs-one training on more clips than one kernel matrix should hold."""

import itertools
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpool.classifiers.kernels import distance_kernel, squared_distances
from jaxpool.classifiers.svm_pairs import class_members, map_in_threads, round_up, solve_pairs

_LEAST_BLOCK = 1024
# Up to about this many clips, the exact machines cost little more than the clips' features did.
_EXACT_CLIPS = 8192
# The least and the most clips in a part of a class.
_PART_SIZES = (128, 4096)


class _Block(NamedTuple):
    """Teams of clips whose kernel is computed together. A team is a class, or a part of a large one."""

    rows: np.ndarray
    teams: list[np.ndarray]  # positions in `rows`
    numbers: np.ndarray  # of the teams, among all
    vectors: Array
    kernel: Array


def solve_in_blocks(
    vectors: Array, labels: np.ndarray, weightings: np.ndarray, gamma: float, c: float, *, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """As `solve_pairs` for all classes and one C, in time and memory that are linear in the clips.

    A pair's machine needs the kernel of its own two classes only, so classes are packed into blocks and
    blocks meet two at a time. That is exact. In a large set, a class is dealt at random into equal parts,
    each weighted as the whole. A part meets one part of each other class, and a pair's machines are averaged.

    Args:
      weightings: `[sets, clips]`. Each gives a set of machines, without the clips of weight zero.

    Returns:
      Each clip's weight against each class, `[sets, clips, classes]`, and `[sets, classes, classes]` biases.
    """
    members = class_members(labels, np.random.default_rng(seed).permutation(len(labels)))
    classes, parts = len(members), _count_parts(np.bincount(labels))
    dealt = [np.array_split(clips, count) for clips, count in zip(members, parts, strict=True)]
    # Every class's first part, then the second ones: most teams that meet lie close together.
    turns, owners = np.nonzero(np.arange(parts.max())[:, None] < parts)
    teams = [dealt[owner][turn] for turn, owner in zip(turns, owners, strict=True)]
    packs = _pack([len(team) for team in teams])
    size = round_up(max(sum(len(teams[number]) for number in pack) for pack in packs))
    weightings, cs = weightings * parts[labels], np.array([c], np.float32)

    def prepare(numbers: np.ndarray) -> _Block:
        own = [teams[number] for number in numbers]
        rows, ends = np.resize(np.concatenate(own), size), np.cumsum([len(team) for team in own])
        places, chosen = np.split(np.arange(ends[-1]), ends[:-1]), _take(vectors, rows)
        return _Block(rows, places, numbers, chosen, _kernel(chosen, chosen, gamma))

    def rivals(left: _Block, right: _Block) -> np.ndarray:
        """Which teams of the one block meet which of the other. The fewer parts of a pair take turns."""
        first, second = left.numbers[:, None], right.numbers
        fewer = np.minimum(parts[owners[first]], parts[owners[second]])
        matched = (turns[first] - turns[second]) % fewer == 0
        return np.argwhere(matched & (first < second) & (owners[first] != owners[second]))

    def meet(blocks: tuple[_Block, _Block]) -> list[tuple[np.ndarray, ...]]:
        left, right = blocks
        (rows, places, numbers, _, kernel), pairs = left, rivals(left, right)
        if left is not right:
            rows, numbers = np.r_[rows, right.rows], np.r_[numbers, right.numbers]
            places, pairs = places + [team + size for team in right.teams], pairs + np.array([0, len(places)])
            kernel = _join(kernel, _kernel(left.vectors, right.vectors, gamma), right.kernel)
        used = np.concatenate(places)
        solved = (solve_pairs(kernel, places, weights[rows], cs, pairs=pairs) for weights in weightings)
        return [(rows[used], owners[numbers], alpha[used, :, 0], bias[..., 0]) for alpha, bias in solved]

    alphas = np.zeros((len(weightings), len(labels), classes), np.float32)
    biases = np.zeros((len(weightings), classes, classes), np.float32)
    meetings = itertools.combinations_with_replacement(map(prepare, packs), 2)
    for sets in map_in_threads(meet, (pair for pair in meetings if len(rivals(*pair))), clips=2 * size):
        for i, (rows, sides, own_alphas, own_biases) in enumerate(sets):
            np.add.at(alphas[i], np.ix_(rows, sides), own_alphas)
            np.add.at(biases[i], np.ix_(sides, sides), own_biases)
    machines = np.maximum.outer(parts, parts).astype(np.float32)
    return alphas / machines[labels], biases / machines


def _count_parts(sizes: np.ndarray) -> np.ndarray:
    """How many parts each class is dealt into, so that one part of each makes about `_EXACT_CLIPS` clips."""
    rising = np.sort(sizes)
    # What the small classes leave is shared among the larger ones.
    shares = (_EXACT_CLIPS - np.cumsum(rising) + rising) // np.arange(len(sizes), 0, -1)
    return -(-sizes // np.clip(shares.max(), *_PART_SIZES))


def _pack(sizes: list[int]) -> list[np.ndarray]:
    """Cuts the teams' numbers into runs that fit a block."""
    room, used, starts = max(_LEAST_BLOCK, *sizes), 0, []
    for number, size in enumerate(sizes):
        used += size
        if used > room:
            starts.append(number)
            used = size
    return np.split(np.arange(len(sizes)), starts)


@jax.jit
def _take(vectors: Array, rows: Array) -> Array:
    return vectors[rows]


# That pass would fuse the product with the sums around it, which makes it several times slower on a CPU.
@partial(jax.jit, compiler_options={"xla_disable_hlo_passes": "dot-library-rewriter"})
def _kernel(left: Array, right: Array, gamma: Array) -> Array:
    return distance_kernel(squared_distances(left, right), gamma)


@jax.jit
def _join(left: Array, across: Array, right: Array) -> Array:
    return jnp.block([[left, across], [across.T, right]])
