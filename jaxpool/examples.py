"""The training clips, as a stage that learns sees them."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from jaxpool.errors import require


@dataclasses.dataclass(frozen=True)
class Examples:
    """What the stages before a learner made of the training clips. All of it is on the host.

    Attributes:
      inputs: for each clip, `[time, features]` without padding or, once pooled, `[features]`.
      labels: `[clips]` integers in `range(classes)`. Every class occurs in what `fit` receives.
      groups: `[clips]` integers. An inner split must keep each group on one side.
      augmented: `[clips]`, true for a copy made by augmentation. It shares its original's group.
      classes: the number of classes.
      rate: rows a second in sequences.
      seed: the source of all randomness in `fit`.
    """

    inputs: Sequence[np.ndarray] | np.ndarray
    labels: np.ndarray
    groups: np.ndarray
    augmented: np.ndarray
    classes: int
    rate: float = 1.0
    seed: int = 0

    @classmethod
    def of(
        cls,
        inputs: Sequence[np.ndarray] | np.ndarray,
        labels: Sequence[int] | np.ndarray,
        *,
        rate: float = 1.0,
        seed: int = 0,
    ) -> "Examples":
        """Independent, unaugmented clips. Every label from 0 to the largest must occur."""
        found = np.unique(labels)
        count, classes = len(labels), len(found)
        require(
            count and np.array_equal(found, np.arange(classes)),
            f"The labels must count from 0 with none left out, but are {found}. "
            "Renumber them with `np.unique(labels, return_inverse=True)[1]`.",
        )
        return cls(inputs, np.asarray(labels), np.arange(count), np.zeros(count, bool), classes, rate, seed)

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: np.ndarray) -> "Examples":
        """The clips at the integer positions `rows`."""
        inputs = self.inputs[rows] if isinstance(self.inputs, np.ndarray) else [self.inputs[i] for i in rows]
        return dataclasses.replace(
            self,
            inputs=inputs,
            labels=self.labels[rows],
            groups=self.groups[rows],
            augmented=self.augmented[rows],
        )

    def sample_frames(self, most: int) -> tuple[np.ndarray, np.ndarray]:
        """Draws at most `most` frames without replacement, never joining all clips in memory.

        Returns:
          `[frames, features]` in random order, and each frame's label.
        """
        starts = np.cumsum([0, *map(len, self.inputs)])
        drawn = np.random.default_rng(self.seed).choice(starts[-1], min(most, starts[-1]), replace=False)
        order = np.argsort(drawn)
        bounds = np.searchsorted(drawn[order], starts)
        frames = np.empty((len(drawn), self.inputs[0].shape[1]), np.float32)
        labels = np.empty(len(drawn), self.labels.dtype)
        for i, clip in enumerate(self.inputs):
            places = order[bounds[i] : bounds[i + 1]]
            frames[places] = clip[drawn[places] - starts[i]]
            labels[places] = self.labels[i]
        return frames, labels
