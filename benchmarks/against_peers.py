"""The commands as whole processes, beside tuned librosa and scikit-learn scripts.

python benchmarks/against_peers.py --esc10=CLIPS.csv --esc50=CLIPS.csv     (columns: path, label, fold)
"""

import sys
import tempfile
from collections.abc import Iterator

from absl import app, flags
from processes import HERE, JAXPOOL, race_processes, run
from timing import print_table

import jaxpool

ESC10 = flags.DEFINE_string("esc10", None, "ESC-10's table.", required=True)
ESC50 = flags.DEFINE_string("esc50", None, "ESC-50's table.", required=True)
REPEATS = flags.DEFINE_integer("repeats", 3, "Runs of each after the first.")


def rows(folder: str) -> Iterator[list[object]]:
    def ours(command: str, config: str, table: str) -> list[str]:
        # A sweep with --out would resume, and so do nothing the second time.
        out = [f"--out={folder}/results"] if command == "evaluate" else []
        return [*JAXPOOL, command, f"--config={config}", f"--data={table}", "--nocache", *out]

    def peer(job: str, table: str) -> list[object]:
        return [sys.executable, HERE / "peer.py", job, table]

    esc10, esc50 = ESC10.value, ESC50.value
    files = [clip.path for clip in jaxpool.load_dataset(esc10).clips]
    peer_predict = [sys.executable, HERE / "peer_predict.py", f"{folder}/peer.pickle"]
    run([*peer_predict, *files[::10]])
    run([*JAXPOOL, "train", f"--data={esc10}", f"--model={folder}/model"])
    races = [
        {"peer.py mfcc, ESC-50": peer("mfcc", esc50), "evaluate default": ours("evaluate", "default", esc50)},
        {
            "peer.py subspace, ESC-10": peer("subspace", esc10),
            "evaluate nssp": ours("evaluate", "nssp", esc10),
            "sweep pooling_table, 30 cells": ours("sweep", "pooling_table", esc10),
        },
        {"peer.py nmf, ESC-10": peer("nmf", esc10), "evaluate nmf": ours("evaluate", "nmf", esc10)},
        {
            "peer_predict.py, one file": [*peer_predict, files[0]],
            "predict default": [*JAXPOOL, "predict", f"--model={folder}/model", files[0]],
            "--help": [*JAXPOOL, "evaluate", "--help"],
        },
    ]
    for commands in races:
        results = race_processes(commands, repeats=REPEATS.value)
        peer_seconds = next(iter(results.values()))[1].seconds
        for name, (first, warm) in results.items():
            figures = f"{warm.seconds:.2f}", f"{peer_seconds / warm.seconds:.1f}", f"{first.seconds:.2f}"
            yield [name, warm.accuracy, *figures, f"{warm.gigabytes:.2f}"]


def main(_: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        print_table(
            ["process", "accuracy", "seconds", "times faster", "first run, seconds", "GB"], rows(folder)
        )


if __name__ == "__main__":
    app.run(main)
