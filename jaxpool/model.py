"""A fitted recipe, and what can be done with it."""

import dataclasses
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxpool.corpus import Corpus, suited
from jaxpool.data.clips import Clip
from jaxpool.data.dataset import Dataset
from jaxpool.errors import require
from jaxpool.extraction import extract
from jaxpool.fusion import fuse, split_classifier
from jaxpool.inputs import Audio
from jaxpool.recipe import Recipe
from jaxpool.runtime.batching import Program
from jaxpool.runtime.monitor import Monitor
from jaxpool.splits import Fold
from jaxpool.training import training_jobs

_CLIPS_AT_ONCE = 4096


@dataclasses.dataclass(frozen=True, eq=False)
class Model:
    """A recipe whose stages have learned.

    Attributes:
      labels: the classes, sorted, in the order of the classifier's logits.
      skipped: a message for each clip that training left out.
      clip_seconds: the upper quartile of the training clips' lengths, which is the time scale of `detect`.
      label_type: "int", "float" or "bool" if the labels stand for such values; otherwise "str".
    """

    recipe: Recipe
    labels: tuple[str, ...]
    skipped: tuple[str, ...] = ()
    clip_seconds: float = 5.0
    label_type: str = "str"

    def __post_init__(self) -> None:
        # Moved once, so that no prediction has to copy the arrays again.
        object.__setattr__(
            self, "recipe", self.recipe.map_stages(lambda stage: jax.tree.map(_to_device, stage))
        )


_Programs = tuple[Program, Program | None]
# Beside the models and not in them, since a program cannot be pickled.
_kept_programs: weakref.WeakKeyDictionary[Model, dict[bool, _Programs]] = weakref.WeakKeyDictionary()


class Predictions(NamedTuple):
    """A model's answers for the clips that could be read, in order.

    Attributes:
      names: of those clips.
      labels: the most probable class of each.
      probabilities: `[clips, classes]`, in the order of the model's labels.
      skipped: a message for each other clip.
      warnings: a message for each answer that deserves doubt.
    """

    names: list[str]
    labels: list[str]
    probabilities: np.ndarray
    skipped: list[str]
    warnings: list[str]


class Embeddings(NamedTuple):
    """`[clips, features]` for the clips that could be read. The other fields are as in `Predictions`."""

    names: list[str]
    features: np.ndarray
    skipped: list[str]
    warnings: list[str]


def fit(
    recipe: Recipe,
    dataset: Dataset,
    *,
    skip_bad: bool = False,
    cache: bool = False,
    monitor: Monitor | None = None,
) -> Model:
    """Trains on every clip of `dataset`.

    Args:
      recipe: what to train.
      dataset: the clips and their labels; its folds play no part.
      skip_bad: leave out clips that cannot be read. Otherwise one error lists them all.
      cache: keep features on disk for later runs.
      monitor: receives timings and shows progress.
    """
    recipe = suited(recipe, dataset)
    corpus = Corpus([recipe], dataset, skip_bad=skip_bad, cache=cache, monitor=monitor or Monitor())
    everything = Fold("all", np.arange(len(corpus.dataset)), np.arange(0))
    [(_, job)] = training_jobs([recipe], corpus, everything)
    trained = job()
    clip_seconds = float(np.quantile(corpus.seconds, 0.75))
    return Model(trained.recipe, trained.classes, corpus.skipped, clip_seconds)


def predict(
    model: Model, clips: Sequence[Clip], *, skip_bad: bool = False, monitor: Monitor | None = None
) -> Predictions:
    """Classifies each clip. `skip_bad` and `monitor` are as for `fit`."""
    names, logits, skipped, warnings = _apply(model, clips, skip_bad, monitor, classify=True)
    probabilities = softmax(logits.reshape(-1, len(model.labels)))
    labels = [model.labels[i] for i in probabilities.argmax(axis=1)]
    return Predictions(names, labels, probabilities, skipped, warnings)


def embed(
    model: Model, clips: Sequence[Clip], *, skip_bad: bool = False, monitor: Monitor | None = None
) -> Embeddings:
    """The vector by which the model classifies each clip. `skip_bad` and `monitor` are as for `fit`."""
    return _apply(model, clips, skip_bad, monitor, classify=False)


def softmax(logits: np.ndarray) -> np.ndarray:
    """`[clips, classes]` probabilities, in float64 so that no lead is rounded away."""
    require(not np.isnan(logits).any(), "The classifier gives NaN. Check the recipe's stages and settings.")
    odds = np.exp(logits.astype(np.float64) - logits.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


def rate_warning(model: Model, name: str, rate: int) -> str | None:
    """A message if a recording at `rate` Hz lacks frequencies that the model listens to."""
    source = model.recipe.input
    if not isinstance(source, Audio) or rate >= source.lowest_rate():
        return None
    return (
        f"{name}: its sample rate, {rate} Hz, is too low for this model, which needs "
        f"{source.lowest_rate():.0f} Hz or more; the answer may be wrong"
    )


def _apply(
    model: Model, clips: Sequence[Clip], skip_bad: bool, monitor: Monitor | None, *, classify: bool
) -> Embeddings:
    """Each readable clip's logits or else its features."""
    branches, classifier = _programs(model, classify)
    parts, names = [], []
    skipped: list[str] = []
    warnings: list[str] = []
    for start in range(0, len(clips), _CLIPS_AT_ONCE):
        some = clips[start : start + _CLIPS_AT_ONCE]
        extraction = extract(model.recipe.input, branches, some, monitor=monitor or Monitor())
        skipped += extraction.problems.values()
        require(skip_bad or not skipped, "\n".join(skipped))
        for row, facts in zip(extraction.rows, extraction.facts, strict=True):
            names.append(name := some[row].name)
            warnings += filter(None, [rate_warning(model, name, facts.rate)])
            warnings += [f"{name}: it is silent, so the answer means nothing"] * facts.silent
        if extraction.results:
            rows = np.asarray(fuse(model.recipe, extraction.results).values)
            parts.append(classifier.on_vectors(rows, total=len(rows))[0].values if classifier else rows)
    return Embeddings(names, np.concatenate(parts or [np.empty((0, 0), np.float32)]), skipped, warnings)


def _programs(model: Model, classify: bool) -> _Programs:
    """The branches and, if it is to follow, the classifier. Planning them takes as long as one clip does."""
    kept = _kept_programs.setdefault(model, {})
    if classify not in kept:
        chains, last = split_classifier(model.recipe)
        if model.recipe.classifier is None:  # In one pass, so that no frames are kept.
            kept[classify] = Program([(*chains[0], last if classify else last.as_features())]), None
        else:
            kept[classify] = Program(chains), Program([(last,)]) if classify else None
    return kept[classify]


def _to_device(leaf: Any) -> Any:
    return jax.device_put(leaf) if isinstance(leaf, np.ndarray) else leaf
