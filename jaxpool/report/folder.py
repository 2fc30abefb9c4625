"""Everything that `evaluate` and `sweep` leave in a folder: results, the report and its figures."""

import itertools
import logging
import os
import re
from collections.abc import Collection
from pathlib import Path

from jaxpool.files import check_destinations, write_files
from jaxpool.report import evaluation as evaluation_results
from jaxpool.report import sweep as sweep_results
from jaxpool.report.confusion import confusion_figure
from jaxpool.report.figures import reliability_figure, setting_figures, time_figure
from jaxpool.report.learned import learned_figures
from jaxpool.report.page import page, svg
from jaxpool.scores import Evaluation
from jaxpool.sweep import Sweep
from jaxpool.tables import encoded

_log = logging.getLogger(__name__)

_FIGURES = ("confusion", "reliability", "time", "atoms", "projection")
_FIGURE_FILE = re.compile(rf"({'|'.join(_FIGURES)}|accuracy-\d+)\.svg")
_FIGURE_START = b'<svg class="jaxpool"'
# The files that only one of `evaluate` and `sweep` writes, and what tells them from a user's of that name.
_VERDICT = rb"choosing a cell inside each training fold \(unbiased\)"
_RESULT_MARKS = {
    "predictions.csv": rb"\Apath,fold,label,predicted\n",
    "results.csv": rb"\A.*,gain,gain_low,gain_high,p_value\n",
    "results.md": _VERDICT,
    "results.tex": _VERDICT,
}


def destinations(folder: str | os.PathLike[str], *, axes: int = 0) -> list[Path]:
    """Every file that `write_results` may write: for a sweep of so many `axes` or, with 0, an evaluation."""
    figures = [*_FIGURES, *(f"accuracy-{number + 1}" for number in range(axes))]
    results = (sweep_results if axes else evaluation_results).FILES
    return [Path(folder, name) for name in (*results, "report.html", *(f"figures/{x}.svg" for x in figures))]


def write_results(
    result: Evaluation | Sweep, folder: str | os.PathLike[str], *, command: str | None = None
) -> Path:
    """Writes what `--out` does: the result files, `report.html` and `figures/`. Returns the report's path.

    Args:
      result: from `evaluate` or `run_sweep`.
      folder: made if need be. Earlier results in it are replaced.
      command: what repeats the run, for the record.
    """
    if isinstance(result, Sweep):
        sweep, evaluation = result, result.evaluations[result.best]
        files, figures = sweep_results.sweep_files(sweep, command), setting_figures(sweep)
    else:
        sweep, evaluation = None, result
        files, figures = evaluation_results.evaluation_files(evaluation, command), learned_figures(evaluation)
    figures += [confusion_figure(evaluation), reliability_figure(evaluation)]
    if evaluation.seconds:
        figures.append(time_figure(evaluation.seconds))
    files |= {f"figures/{figure.name}.svg": encoded(svg(figure.chart)) for figure in figures}
    files["report.html"] = encoded(page(evaluation, sweep, figures, command))

    contents, dataset = {Path(folder, name): content for name, content in files.items()}, evaluation.dataset
    check_destinations(contents, inputs=[*dataset.tables, *(clip.path for clip in dataset.clips)])
    write_files(contents)
    _set_aside_stale_results(Path(folder), kept=[*contents, *dataset.tables])
    _remove_stale_figures(Path(folder, "figures"), contents)
    return Path(folder, "report.html")


def _set_aside_stale_results(folder: Path, kept: Collection[Path]) -> None:
    """Moves the other command's results to a new subfolder: the user may have edited them since."""
    marks = {folder / name: mark for name, mark in _RESULT_MARKS.items()}
    stale = [
        path
        for path, mark in marks.items()
        if path.is_file()
        and not any(other.exists() and path.samefile(other) for other in kept)
        and re.search(mark, path.read_bytes())
    ]
    if stale:
        names = (folder / f"earlier-{number}" for number in itertools.count(1))
        earlier = next(name for name in names if not os.path.lexists(name))
        earlier.mkdir()
        for path in stale:
            path.rename(earlier / path.name)
        _log.warning("Moved an earlier run's %s to %s", ", ".join(path.name for path in stale), earlier)


def _remove_stale_figures(figures: Path, fresh: Collection[Path]) -> None:
    """Removes only what an earlier run wrote: a figure that was renamed or made elsewhere is the user's."""
    for path in figures.iterdir():
        stale = path not in fresh and _FIGURE_FILE.fullmatch(path.name) and path.is_file()
        if stale and path.read_bytes().startswith(_FIGURE_START):
            path.unlink()
