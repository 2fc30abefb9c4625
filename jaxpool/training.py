"""Fits recipes on one training set. What they have in common is fitted and run once."""

import dataclasses
import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import jax
import numpy as np

from jaxpool.corpus import Corpus
from jaxpool.errors import require
from jaxpool.examples import Examples
from jaxpool.fusion import fuse, join_classifier, split_classifier
from jaxpool.inputs import Input
from jaxpool.own_code import explaining
from jaxpool.recipe import Recipe
from jaxpool.runtime.batching import run_chains
from jaxpool.runtime.monitor import Monitor
from jaxpool.runtime.program import chains_of_copies
from jaxpool.runtime.results import Results
from jaxpool.splits import Fold
from jaxpool.stage import Chain, Stage


class Trained(NamedTuple):
    """A recipe fitted on a fold, the classes that it knows, and its `[test clips, classes]` logits."""

    recipe: Recipe
    classes: tuple[str, ...]
    logits: np.ndarray


def training_jobs(
    recipes: Sequence[Recipe], corpus: Corpus, fold: Fold
) -> Iterator[tuple[int, Callable[[], Trained]]]:
    """Fits the branches as it goes, and yields each recipe's position with the job that fits its classifier.

    The jobs are independent and may run in other threads.
    """
    classes, labels = corpus.classes(fold.train)
    require(len(classes) >= 2, f"Fold {fold.name} leaves fewer than two classes to learn from.")
    sharing: dict[tuple[Input, int, int], list[int]] = defaultdict(list)
    for i, recipe in enumerate(recipes):
        sharing[recipe.input, recipe.copies, recipe.seed].append(i)
    for (wanted, copies, seed), members in sharing.items():
        chosen = corpus.choose(wanted, fold.train)
        groups = np.tile(corpus.groups[fold.train], 1 + copies)
        augmented = np.arange(len(groups)) >= len(fold.train)
        examples = Examples((), np.tile(labels, 1 + copies), groups, augmented, len(classes), seed=seed)
        fixed = functools.partial(_fold_rows, corpus.fixed_results(wanted, chosen), fold, copies, seed)
        asked = [chain for i in members for chain in split_classifier(recipes[i])[0]]
        fitter = _Fitter(asked, examples, fixed, corpus.monitor)
        for i in members:
            recipe = recipes[i].replace(input=chosen, feature_branches=None)
            branches = [fitter.take(chain) for chain in split_classifier(recipe)[0]]
            yield i, functools.partial(_finish, recipe, branches, fitter, classes)


class _Branch(NamedTuple):
    """A fitted chain and its results: for the training clips, for their copies, then for the test clips."""

    chain: Chain
    results: Results


class _Fitter:
    """Fits and runs chains on demand. `asked` lists each use, and results are kept until the last."""

    def __init__(
        self, asked: Sequence[Chain], examples: Examples, fixed: Callable[[Chain], Results], monitor: Monitor
    ) -> None:
        self.examples, self._fixed, self._monitor = examples, fixed, monitor
        self._done: dict[Chain, _Branch] = {}
        # For each chain that ends in a learner: the chains that go on from it without another.
        self._onward: dict[Chain, list[Chain]] = defaultdict(list)
        for part in dict.fromkeys(part for chain in asked for part in _parts(chain)):
            if learner := _through_last_learner(part):
                self._onward[learner].append(part)
        self._uses = Counter([*asked, *(learner[:-1] for learner in self._onward)])

    def take(self, chain: Chain) -> _Branch:
        if chain not in self._done:
            if learner := _through_last_learner(chain):
                self._extend(learner)
            else:
                self._done[chain] = _Branch(chain, self._fixed(chain))
        self._uses[chain] -= 1
        return self._done[chain] if self._uses[chain] else self._done.pop(chain)

    def fit(self, stage: Stage, inputs: Results) -> Stage:
        name, taught = type(stage).__name__, inputs.take(slice(len(self.examples)))
        examples = dataclasses.replace(self.examples, inputs=taught.values, rate=taught.rate or 1.0)
        with self._monitor.task(f"fitting {name}"), explaining(f"{name} could not be fitted"):
            fitted = stage.fit(examples)
            require(isinstance(fitted, Stage), "fit must return a stage, such as `self.replace(...)`")
            require(fitted.is_hashable(), "declare the fields that hold arrays with `learned()`")
            return jax.block_until_ready(fitted)

    def run(self, chains: Sequence[Chain], inputs: Results) -> list[Results]:
        first, lasts = type(chains[0][0]).__name__, sorted({type(chain[-1]).__name__ for chain in chains})
        name = f"running {first}" if lasts == [first] else f"running {first} to {', '.join(lasts)}"
        with self._monitor.task(name, len(inputs.values)) as advance:
            return run_chains(chains, inputs, advance)

    def _extend(self, learner: Chain) -> None:
        """Fits the chain's last stage, and runs at once everything between it and the next learners."""
        before = self.take(learner[:-1])
        fitted = self.fit(learner[-1], before.results)
        tails = [(fitted, *chain[len(learner) :]) for chain in self._onward[learner]]
        for chain, tail, results in zip(
            self._onward[learner], tails, self.run(tails, before.results), strict=True
        ):
            self._done[chain] = _Branch(before.chain + tail, results)


def _finish(recipe: Recipe, branches: list[_Branch], fitter: _Fitter, classes: tuple[str, ...]) -> Trained:
    chains = [branch.chain for branch in branches]
    features = fuse(recipe, [branch.results for branch in branches])
    branches.clear()  # The fused copy is all that the classifier needs in memory.
    classifier = fitter.fit(split_classifier(recipe)[1], features)
    tests = len(features.values) - len(fitter.examples)
    # Without test clips one training clip is tried, so that no model is saved that cannot answer.
    [logits] = fitter.run([(classifier,)], features.take(slice(-max(tests, 1), None)))
    require(
        logits.rate is None and len(logits.values[0]) == len(classes),
        f"{type(classifier).__name__} is no classifier: it must give one score for each class.",
    )
    return Trained(join_classifier(recipe, chains, classifier), classes, np.asarray(logits.values)[:tests])


def _fold_rows(fixed: Mapping[Chain, Results], fold: Fold, copies: int, seed: int, chain: Chain) -> Results:
    variants = [fixed[variant] for variant in chains_of_copies(chain, copies=copies, seed=seed)]
    parts = [variant.take(fold.train).values for variant in variants] + [variants[0].take(fold.test).values]
    rate = variants[0].rate
    return Results(np.concatenate(parts) if rate is None else [clip for part in parts for clip in part], rate)


def _through_last_learner(chain: Chain) -> Chain:
    return chain[: max((i + 1 for i, stage in enumerate(chain) if stage.learns), default=0)]


def _parts(chain: Chain) -> Iterator[Chain]:
    """The chain, then each of its beginnings that a learner follows, longest first."""
    yield chain
    yield from (chain[:i] for i in reversed(range(len(chain))) if chain[i].learns)
