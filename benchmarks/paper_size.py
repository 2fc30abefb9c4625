"""Times `jaxpool evaluate --config=nmf_hog` at the size of Rakotomamonjy (2016), at the clips' own rate.

    python benchmarks/paper_size.py --data=esc50/clips.csv [--clips=1170]

It joins the given recordings into stereo clips of 30 s at 44.1 kHz, in 15 classes and 4 folds. They take
5.3 MB each, 6.2 GB in all, in a temporary folder (set TMPDIR to move it). Clips share their sources across
folds, so the accuracy means nothing and is not shown. It needs Linux or macOS.
"""

import argparse
import csv
import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
import soundfile
from processes import JAXPOOL, run
from timing import print_table

from jaxpool.data.dataset import Dataset
from jaxpool.data.load import load_dataset
from jaxpool.inputs import Audio

RATE, SECONDS, CLASSES, FOLDS = 44_100, 30, 15, 4
CLIP_BYTES = RATE * SECONDS * 2 * 2
SOURCES_PER_CLASS = 20


def write_scenes(dataset: Dataset, clips: int, folder: Path) -> Path:
    """Writes the clips and returns their table. Labels are reused if the data has fewer than 15."""
    rng = np.random.default_rng(0)
    names, labels = np.unique(dataset.labels, return_inverse=True)
    rows = []
    for scene in range(CLASSES):
        chosen = rng.permutation(np.flatnonzero(labels == scene % len(names)))[:SOURCES_PER_CLASS]
        sources = [Audio(RATE)(dataset.clips[i].read()) for i in chosen]
        for number in range(scene, clips, CLASSES):
            joined = np.concatenate([sources[i] for i in rng.permutation(len(sources))[:12]])
            stereo = np.resize(joined, (2, RATE * SECONDS)).T
            soundfile.write(folder / f"{number}.wav", stereo * rng.uniform(0.3, 0.7), RATE, "PCM_16")
            rows.append((f"{number}.wav", f"scene {scene}", 1 + number // CLASSES % FOLDS))
    table = folder / "clips.csv"
    with table.open("w", newline="") as file:
        csv.writer(file).writerows([("path", "label", "fold"), *rows])
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", required=True, help="labelled recordings to join")
    parser.add_argument("--clips", type=int, default=1170, help="how many clips to make")
    flags = parser.parse_args()
    if flags.clips < CLASSES * FOLDS:
        parser.error(f"--clips must be at least {CLASSES * FOLDS}, one of each class in each fold")

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if shutil.disk_usage(folder).free < 1.1 * flags.clips * CLIP_BYTES:
            parser.error(f"{folder.parent} has no room for {flags.clips} clips: set TMPDIR or lower --clips")
        table = write_scenes(load_dataset(flags.data), flags.clips, folder)
        options = ["--set=input.rate=None", "--nocache", f"--data={table}", f"--out={folder / 'out'}"]
        done = run([*JAXPOOL, "evaluate", "--config=nmf_hog", *options])
        stages = json.loads((folder / "out" / "results.json").read_text(encoding="utf-8"))["seconds"]

    header = ["clips", "whole process, s", "of which reading and front ends, s", "peak memory, GB"]
    print_table(header, [(flags.clips, done.seconds, stages["reading and front ends"], done.gigabytes)])


if __name__ == "__main__":
    main()
