"""Cross-validation of one recipe or of many at once."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable, Sequence

import jax
import numpy as np
import safetensors.numpy

from jaxpool.corpus import Corpus, check_size, suited
from jaxpool.data.dataset import Dataset
from jaxpool.description import own_stages
from jaxpool.fusion import split_classifier
from jaxpool.model import Model, softmax
from jaxpool.outer_folds import Splitting, fold_warnings
from jaxpool.own_code import code_version
from jaxpool.recipe import Recipe
from jaxpool.runtime import devices
from jaxpool.runtime.cache import Store, signature
from jaxpool.runtime.memory import MemoryShortage, available_bytes
from jaxpool.runtime.monitor import Advance, Monitor
from jaxpool.runtime.threads import cores, in_threads, shared_blas
from jaxpool.scores import Evaluation, Outcome
from jaxpool.splits import Fold
from jaxpool.training import Trained, training_jobs


def evaluate(
    recipe: Recipe,
    dataset: Dataset,
    *,
    folds: int | None = None,
    test_share: float | None = None,
    skip_bad: bool = False,
    cache: bool = False,
    monitor: Monitor | None = None,
) -> Evaluation:
    """Trains on each fold exactly as `fit` would, and tests on the rest.

    Args:
      recipe: what to score. Its seed also decides the folds that are made here.
      dataset: the clips and their labels.
      folds: make this many stratified folds. None takes the data's own or, if it has none, makes five.
      test_share: make one split instead, with this share of the clips for testing.
      skip_bad: as for `fit`.
      cache: likewise.
      monitor: likewise.
    """
    splitting = Splitting(folds, test_share, recipe.seed)
    run = CrossValidation([suited(recipe, dataset)], splitting, skip_bad, cache, monitor or Monitor())
    return run.on(dataset)[0]


@dataclasses.dataclass
class CrossValidation:
    """Scores recipes on the same folds. `finished` keeps each recipe's outcome on each fold as it ends."""

    recipes: Sequence[Recipe]
    splitting: Splitting
    skip_bad: bool
    cache: bool
    monitor: Monitor
    finished: Store | None = None

    def on(self, dataset: Dataset) -> list[Evaluation]:
        self._outcomes: dict[tuple[int, int], Outcome] = {}
        self._model: Model | None = None
        check_size(dataset)
        own = own_stages(self.recipes)
        self._own_code = code_version(sorted(own, key=repr)) if own and self.finished else ""
        common = self._score(range(len(self.recipes)), self.splitting.prepare(dataset))
        if jax.process_count() > 1:
            self._exchange()
        return [
            dataclasses.replace(
                common,
                recipe=recipe,
                outcomes=tuple(self._outcomes[cell, k] for k in range(len(common.folds))),
                seconds=dict(self.monitor.seconds),
                model=self._model,
            )
            for cell, recipe in enumerate(self.recipes)
        ]

    def _score(self, cells: range, dataset: Dataset) -> Evaluation:
        """Scores the recipes together or, if their features do not fit in memory, in halves."""
        try:
            return self._score_together(cells, dataset)
        except MemoryShortage:
            if len(cells) == 1:
                raise
        self._score(cells[: len(cells) // 2], dataset)
        return self._score(cells[len(cells) // 2 :], dataset)

    def _score_together(self, cells: range, dataset: Dataset) -> Evaluation:
        """Fills in the outcomes, and returns what all the evaluations have in common."""
        recipes = [self.recipes[cell] for cell in cells]
        corpus = Corpus(recipes, dataset, skip_bad=self.skip_bad, cache=self.cache, monitor=self.monitor)
        folds = self.splitting.split(corpus)
        mine = devices.my_share(len(folds) * len(self.recipes))
        shares = {
            k: [cell for cell in cells if k * len(self.recipes) + cell in mine] for k in range(len(folds))
        }
        shares = {k: share for k, share in shares.items() if share}
        at_once = _jobs_at_once(corpus, recipes)
        side_by_side = max(1, min(at_once, len(shares)))
        jobs = sum(map(len, shares.values()))
        with self.monitor.bar("folds", jobs) as advance, shared_blas(max(1, min(at_once, jobs))):
            score = functools.partial(
                self._score_fold, corpus, threads=at_once // side_by_side, advance=advance
            )
            in_threads(
                (functools.partial(score, k, folds[k], shares[k]) for k in shares), threads=side_by_side
            )
        warnings = tuple(fold_warnings(corpus, folds))
        return Evaluation(
            recipes[0], corpus.dataset, corpus.groups, tuple(folds), (), corpus.skipped, warnings, {}
        )

    def _score_fold(
        self, corpus: Corpus, k: int, fold: Fold, cells: list[int], *, threads: int, advance: Advance
    ) -> None:
        keys = {cell: self._key(cell, corpus, fold) for cell in cells if self.finished}
        for cell in keys:
            if self.finished and (stored := self.finished.get(keys[cell])):
                self._outcomes[cell, k] = Outcome(**stored)
                advance()
        pending = [cell for cell in cells if (cell, k) not in self._outcomes]

        def finish(cell: int, train: Callable[[], Trained]) -> None:
            with devices.take_turn(k + cell):
                trained = train()
            self._outcomes[cell, k] = outcome = _outcome(trained, corpus.dataset)
            if self.finished:
                self.finished.put(keys[cell], outcome._asdict())
            if k == 0 and len(self.recipes) == 1:
                self._model = Model(trained.recipe, trained.classes)
            advance()

        jobs = training_jobs([self.recipes[cell] for cell in pending], corpus, fold)
        with devices.take_turn(k):
            in_threads((functools.partial(finish, pending[i], job) for i, job in jobs), threads=threads)

    def _key(self, cell: int, corpus: Corpus, fold: Fold) -> str:
        work = signature(self.recipes[cell]), self._own_code, corpus.identity, len(fold.train)
        return hashlib.sha256(repr(work).encode() + np.r_[fold.train, fold.test].tobytes()).hexdigest()

    def _exchange(self) -> None:
        """Gives every host the outcomes of all."""
        arrays = {
            f"{cell} {k} {field}": array
            for (cell, k), outcome in self._outcomes.items()
            for field, array in outcome._asdict().items()
        }
        for message in devices.from_every_host(safetensors.numpy.save(arrays)):
            arrays = safetensors.numpy.load(message)
            for cell, k in {tuple(map(int, name.split()[:2])) for name in arrays}:
                self._outcomes[cell, k] = Outcome(
                    *(arrays[f"{cell} {k} {field}"] for field in Outcome._fields)
                )


def _jobs_at_once(corpus: Corpus, recipes: Sequence[Recipe]) -> int:
    """One for each core and one to fill their waits, while features and kernels take little memory."""
    examples = len(corpus.dataset) * (1 + max(recipe.copies for recipe in recipes))
    each = corpus.fixed_bytes() + 4 * min(examples, 20_000) ** 2
    return max(1, min(cores() + 1, available_bytes() // 20 // each))


def _outcome(trained: Trained, dataset: Dataset) -> Outcome:
    place = {label: i for i, label in enumerate(dataset.classes)}
    places = np.array([place[label] for label in trained.classes])
    probabilities = softmax(trained.logits)
    held_out = getattr(split_classifier(trained.recipe)[1], "held_out_accuracy", None)
    return Outcome(places[probabilities.argmax(axis=1)], probabilities.max(axis=1), np.array(held_out, float))
