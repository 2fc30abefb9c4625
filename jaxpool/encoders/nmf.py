"""Supervised non-negative matrix factorisation as a stage: frames to codes."""

from typing import Self

import jax
import numpy as np
from jax import Array

from jaxpool.encoders.nmf_solver import initial_dictionary, learn_dictionary, nonnegative_codes
from jaxpool.errors import require
from jaxpool.examples import Examples
from jaxpool.padded import Padded
from jaxpool.stage import Stage, learned

_learn = jax.jit(learn_dictionary, static_argnames="classes")


class NMF(Stage):
    """Encodes `[time, features]` frames as `[time, atoms]` non-negative codes (Rakotomamonjy, 2016).

    Labels shape the dictionary only. Every clip, a training clip too, is encoded without its label.

    Attributes:
      atoms: the size of the dictionary. It need not be a multiple of the classes, nor reach their number.
      supervision: the weight of the label term; 1 is the paper's and 0 is unsupervised NMF.
      ridge: the penalty on squared codes, which makes them unique.
      batches: how many random batches of frames the dictionary learns from.
      steps: solver steps when encoding.
      dictionary: `[atoms, features]`, learned; rows have unit length.
    """

    atoms: int = 100
    supervision: float = 1.0
    ridge: float = 0.01
    batches: int = 40
    steps: int = 10
    dictionary: Array | np.ndarray | None = learned()

    def __post_init__(self) -> None:
        for name in ("atoms", "batches", "steps"):
            require(getattr(self, name) >= 1, f"{name} must be at least 1, not {getattr(self, name)}")
        for name in ("supervision", "ridge"):
            require(getattr(self, name) >= 0, f"{name} must be at least 0, not {getattr(self, name)}")

    def fit(self, examples: Examples) -> Self:
        require(examples.inputs[0].ndim == 2, "NMF needs sequences of frames: put it before the pooling")
        batch = max(512, 2 * self.atoms)
        frames, labels = examples.sample_frames(self.batches * batch)
        least = frames.min()
        require(
            least >= 0,
            f"NMF needs non-negative frames, but a training frame holds {least:.3g}: "
            "use LogMel, shift your features above zero, or choose a config without NMF",
        )
        start = initial_dictionary(
            frames, labels, atoms=self.atoms, classes=examples.classes, seed=examples.seed
        )
        # A small training set is gone through again and again, so every set compiles the same program.
        rows = np.arange(self.batches * batch).reshape(self.batches, batch) % len(frames)
        dictionary, _ = _learn(
            start,
            frames[rows],
            labels[rows],
            classes=examples.classes,
            supervision=np.float32(self.supervision),
            ridge=np.float32(self.ridge),
        )
        return self.replace(dictionary=np.asarray(dictionary))

    def __call__(self, clip: Padded) -> Padded:
        assert self.dictionary is not None, "NMF must be fitted first"
        codes = nonnegative_codes(
            clip.values, self.dictionary, ridge=self.ridge, steps=self.steps, length=clip.length
        )
        return Padded(codes, clip.length, clip.rate)
