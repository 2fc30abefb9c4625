"""A data set made ready for training: its bad clips found, its twins grouped, its fixed features computed."""

import collections
import contextlib
import hashlib
import threading
from collections.abc import Mapping, Sequence

import numpy as np

from jaxpool.data.dataset import Dataset
from jaxpool.errors import JaxpoolError, require
from jaxpool.extraction import Extraction, extract, unreadable
from jaxpool.inputs import Input
from jaxpool.recipe import Recipe, fixed_part
from jaxpool.runtime.batching import Program
from jaxpool.runtime.cache import Store, cache_folder
from jaxpool.runtime.monitor import Monitor
from jaxpool.runtime.program import chains_of_copies
from jaxpool.runtime.results import Results
from jaxpool.splits import merge_groups
from jaxpool.stage import Chain

MAX_CLIPS = 200_000
MAX_CLASSES = 2_000


def suited(recipe: Recipe, dataset: Dataset) -> Recipe:
    """`recipe`, or its variant without front ends if the clips are features already."""
    return recipe.for_features() if holds_features(dataset) else recipe


def holds_features(dataset: Dataset) -> bool:
    """Whether most of a few clips are sequences of features, and not audio."""
    votes: collections.Counter[bool] = collections.Counter()
    for clip in dataset.clips[:: max(1, len(dataset) // 5)]:
        with contextlib.suppress(JaxpoolError):  # It is listed later, with the other bad clips.
            votes[clip.rate() is None] += 1
    return votes[True] > votes[False]


def check_size(dataset: Dataset) -> None:
    """Refuses a data set with too few classes, or beyond the limits."""
    classes = dataset.classes
    found = f"only {classes[0]!r}" if classes else "none"
    require(len(classes) >= 2, f"At least two classes are needed, but there is {found}.")
    require(
        len(classes) <= MAX_CLASSES,
        f"There are {len(classes):,} classes, and the limit is {MAX_CLASSES:,}. Check that the labels are "
        "the right column, or merge classes.",
    )
    require(
        len(dataset) <= MAX_CLIPS,
        f"There are {len(dataset):,} clips, and the limit is {MAX_CLIPS:,}. Use a sample.",
    )


class Corpus:
    """The readable clips of a data set, with what the fixed parts of some recipes make of them.

    Attributes:
      dataset: the clips that remain.
      skipped: a message for each that was left out.
      fingerprints: equal for identical recordings.
      seconds: the length of each.
      identity: a hash of the sounds, their labels and their groups.
      groups: `[clips]` integers that join the data's own groups and identical recordings.
    """

    def __init__(
        self, recipes: Sequence[Recipe], dataset: Dataset, *, skip_bad: bool, cache: bool, monitor: Monitor
    ) -> None:
        check_size(dataset)
        self.dataset, self.monitor = dataset, monitor
        self.skipped: tuple[str, ...] = ()
        self._recipes, self._skip_bad = recipes, skip_bad
        self._cache = Store(cache_folder("features")) if cache else None
        self._extractions: dict[tuple[Input, Input], dict[Chain, Results]] = {}
        self._lock = threading.Lock()

        # Splits wait for the fingerprints, and these come with the first features. The input for those is
        # only a guess at what each training fold will choose for itself.
        wanted = recipes[0].input
        try:
            require(
                all(clip.path is None or clip.path.exists() for clip in dataset.clips), "A file is missing."
            )
            guess = self.choose(wanted, np.arange(len(dataset)))
        except JaxpoolError:
            self._leave_out(unreadable(dataset.clips, monitor=monitor))
            guess = self.choose(wanted, np.arange(len(self.dataset)))
        extraction = self._extract(wanted, guess)
        self._leave_out(extraction.problems)
        self.fingerprints, rates, self.seconds, _ = zip(*extraction.facts, strict=True)
        self.groups = merge_groups(self.dataset.groups, self.fingerprints)
        content = self.fingerprints, rates, self.dataset.labels, self.groups.tolist()
        self.identity = hashlib.sha256(repr(content).encode()).hexdigest()

    def fixed_bytes(self) -> int:
        """The memory that the fixed results take."""
        results = [results for chains in self._extractions.values() for results in chains.values()]
        return sum(clip.nbytes for result in results for clip in result.values)

    def classes(self, rows: np.ndarray) -> tuple[tuple[str, ...], np.ndarray]:
        """The sorted labels of the clips at `rows`, and each clip's place among them."""
        labels = [self.dataset.labels[row] for row in rows]
        place = {label: i for i, label in enumerate(sorted(set(labels)))}
        return tuple(place), np.array([place[label] for label in labels], int)

    def choose(self, wanted: Input, train: np.ndarray) -> Input:
        """The input with its open settings decided by the clips at `train`."""
        with self.monitor.task("choosing the input"):
            return wanted.choose([self.dataset.clips[row] for row in train], self.classes(train)[1])

    def fixed_results(self, wanted: Input, chosen: Input) -> Mapping[Chain, Results]:
        """What the fixed chains of the recipes with the input `wanted` make of all clips and copies."""
        with self._lock:
            if (wanted, chosen) not in self._extractions:
                _refuse(self._extract(wanted, chosen).problems, way_out="")
        return self._extractions[wanted, chosen]

    def _extract(self, wanted: Input, chosen: Input) -> Extraction:
        chains = list(
            dict.fromkeys(
                chain
                for recipe in self._recipes
                if recipe.input == wanted
                for branch in recipe.branches.values()
                for chain in chains_of_copies(fixed_part(branch), copies=recipe.copies, seed=recipe.seed)
            )
        )
        extraction = extract(
            chosen, Program(chains), self.dataset.clips, monitor=self.monitor, cache=self._cache
        )
        self._extractions[wanted, chosen] = dict(zip(chains, extraction.results, strict=False))
        return extraction

    def _leave_out(self, problems: Mapping[int, str]) -> None:
        if len(problems) == len(self.dataset):
            raise JaxpoolError(f"None of the {len(problems):,} clips can be used. The first is {problems[0]}")
        if not self._skip_bad:
            _refuse(problems, way_out="Mend or remove them, or leave them out with --skip_bad.")
        elif problems:
            self.skipped += tuple(problems.values())
            self.dataset = self.dataset.take([row for row in range(len(self.dataset)) if row not in problems])
            check_size(self.dataset)


def _refuse(problems: Mapping[int, str], *, way_out: str) -> None:
    if problems:
        count = "1 clip" if len(problems) == 1 else f"{len(problems):,} clips"
        lines = [f"{count} cannot be used:", *(f"  {problem}" for problem in problems.values()), way_out]
        raise JaxpoolError("\n".join(lines).strip())
