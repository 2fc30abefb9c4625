"""Charts of what the first fold's model learned: NMF atoms, and a clip's path through its subspace."""

import functools
import itertools

import numpy as np

from jaxpool.encoders.nmf import NMF
from jaxpool.encoders.nmf_solver import atom_classes
from jaxpool.extraction import extract
from jaxpool.frontends.mel import LogMel, mel_bank
from jaxpool.model import Model
from jaxpool.pooling.sparse_subspace import SparseSubspacePool
from jaxpool.pooling.subspace import SubspacePool
from jaxpool.report.axes import Axis, name_axis, number_axis, shortened
from jaxpool.report.charts import COLOURS, Chart, Figure, Series, shaded
from jaxpool.report.listening import shades
from jaxpool.runtime.batching import Program, run_chains
from jaxpool.runtime.monitor import Monitor
from jaxpool.runtime.results import Results
from jaxpool.scores import Evaluation
from jaxpool.stage import Chain


def learned_figures(evaluation: Evaluation) -> list[Figure]:
    """A figure for the first NMF of the model and one for its first subspace pooling, where it has them."""
    model, figures = evaluation.model, []
    if model is None:
        return []
    if chain := _up_to(model, (NMF,)):
        figures.append(_atoms_figure(model, chain))
    if chain := _up_to(model, (SubspacePool, SparseSubspacePool)):
        figures += _projection_figures(evaluation, model, chain)
    return figures


def _up_to(model: Model, kinds: tuple[type, ...]) -> Chain:
    """The beginning of a branch that ends in a stage of one of `kinds`; empty if there is none."""
    beginnings = (chain[: i + 1] for chain in model.recipe.branches.values() for i in range(len(chain)))
    return next((chain for chain in beginnings if type(chain[-1]) in kinds), ())


def _atoms_figure(model: Model, chain: Chain) -> Figure:
    *before, nmf = chain
    assert isinstance(nmf, NMF)
    atoms = np.asarray(nmf.dictionary)
    owners, starts, counts = np.unique(
        atom_classes(len(atoms), len(model.labels)), return_index=True, return_counts=True
    )
    middles = starts + counts / 2
    names = name_axis("", [model.labels[owner] for owner in owners]).ticks
    x = Axis("atoms, by class", 0, len(atoms), [(middles[int(i)], name) for i, name in names])
    y = number_axis("feature", 0, atoms.shape[1], widen=False)
    if before and isinstance(before[-1], LogMel):
        y = _mel_axis(model.recipe.input.row_rate(), atoms.shape[1])
    chart = Chart(
        "NMF atoms by class",
        x,
        y,
        width=min(max(24 * len(atoms), 300), 940),
        image=shaded(atoms / np.maximum(atoms.max(axis=1, keepdims=True), 1e-30), crisp=True),
        guides=[(start, y.start, start, y.end) for start in starts[1:]] if len(names) == len(owners) else (),
    )
    caption = "Each column is a pattern from which the first fold's model builds frames; darker is stronger. "
    if nmf.supervision:
        caption += "It stands over the class that it was given in training."
    else:
        caption += "Without supervision, it only started from a frame of the class beneath it."
    return Figure("atoms", chart.title, caption, chart)


def _mel_axis(rate: float, bands: int) -> Axis:
    bank = mel_bank(rate, bands=bands)
    centres = np.linspace(0, rate / 2000, len(bank)) @ bank / bank.sum(axis=0)
    octaves = [khz for khz in 2.0 ** np.arange(-2, 9) if centres[0] <= khz <= centres[-1]]
    ticks = [(float(np.interp(khz, centres, np.arange(bands) + 0.5)), f"{khz:g}") for khz in octaves]
    return Axis("kHz, on the mel scale", 0, bands, ticks)


def _projection_figures(evaluation: Evaluation, model: Model, chain: Chain) -> list[Figure]:
    """The figure for the first fold's surest right answer, or none if that clip can no longer be read."""
    row = evaluation.rows[np.lexsort((-evaluation.confidence, ~evaluation.right, evaluation.fold_numbers))[0]]
    clip, source = evaluation.dataset.clips[row], model.recipe.input
    # A batch, and not a single clip, cut at the learners: that is what the evaluation has compiled.
    cuts = [0, *(i for i, stage in enumerate(chain) if stage.learns)]
    *pieces, last = [chain[start:stop] for start, stop in itertools.pairwise([*cuts, len(chain)])]
    extraction = extract(source, Program([pieces[0] if pieces else ()]), [clip, clip], monitor=Monitor())
    if extraction.problems:
        return []
    frames = functools.reduce(_run, pieces[1:], extraction.results[0])
    (segments, _), rate = _run(frames, last[:-1])
    assert rate is not None
    bases = _run(frames, last).values[0].reshape(-1, segments.shape[1])[: len(COLOURS)]
    projections = bases @ segments.T
    values = source(clip.read())
    seconds = len(values) / source.row_rate()
    edges = np.minimum(np.arange(len(segments) + 1) / rate, seconds)  # The last segment may be short.
    label = evaluation.dataset.labels[row]
    chart = Chart(
        "A clip's projection on its subspace",
        number_axis(f"seconds into a clip of {shortened(label)}", 0, seconds, widen=False),
        number_axis("projection", min(projections.min(), 0), projections.max()),
        width=720,
        series=[
            Series((edges[:-1] + edges[1:]) / 2, line, f"basis vector {i + 1}" * (len(bases) > 1), COLOURS[i])
            for i, line in enumerate(projections)
        ],
        image=shaded(shades(values), darkest=0.5),
    )
    caption = (
        "Pooling sums a clip up as a direction. The line shows how far each segment lies along it, over the "
        f"clip's {'spectrogram' if values.ndim == 1 else 'features'}. This is a test clip: {clip.name}"
    )
    return [Figure("projection", chart.title, caption, chart)]


def _run(clips: Results, chain: Chain) -> Results:
    return run_chains([chain], clips)[0]
