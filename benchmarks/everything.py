"""Every config through every interface, on synthesised sets of many shapes, beside peers and the floor.

python benchmarks/everything.py [--sets=few,brief] [--configs=default,nssp] [--interfaces=evaluate,predict]

Times are seconds for a whole process that finds its programs compiled. `sweep` has two seeds, and `python` is
milliseconds for one clip. `peer` is the job of `evaluate` in librosa and scikit-learn, for the configs that
have one. The floor is for applying a model once; see floor.py.
"""

import math
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import soundfile
from absl import app, flags
from processes import HERE, JAXPOOL, Run, run, run_warm
from timing import print_table

RATE = 22_050
# Clips, classes, and the least and most seconds.
SETS = {
    "few": (20, 2, 3, 3),
    "brief": (2000, 10, 0.2, 0.2),
    "long": (100, 5, 30, 30),
    "mixed": (400, 10, 0.2, 30),
    "classes": (2500, 500, 1, 1),
    "2000": (2000, 20, 2, 2),
    "20000": (20_000, 20, 2, 2),
    "100000": (100_000, 20, 0.5, 0.5),
    "20min": (10, 2, 1200, 1200),
}
RECIPES = "default,mfcc,gmm,boaw,rank,sp,nssp,nmf,hog,rqa,nmf_hog,cnn,convlstm"
CHOSEN_SETS = flags.DEFINE_list("sets", "few,brief,long,mixed,classes,2000,20000", f"Of: {', '.join(SETS)}.")
CONFIGS = flags.DEFINE_list("configs", RECIPES, "The recipes to time.")
INTERFACES = flags.DEFINE_list(
    "interfaces", "evaluate,peer,sweep,train,predict,embed,detect,python,floor", "What to time."
)
LIMIT = flags.DEFINE_float("limit", math.inf, "Stop a peer after this many seconds.")
PEER_JOBS = {"mfcc": "mfcc", "nssp": "subspace", "nmf": "nmf"}

ONE_CLIP = """
import sys, timeit, jaxpool
model, clips = jaxpool.load_model(sys.argv[1]), jaxpool.find_clips(sys.argv[2:])[:1]
print(1000 * sorted(timeit.repeat(lambda: jaxpool.predict(model, clips), number=1, repeat=21))[10])
"""


def synthesise(folder: Path, clips: int, classes: int, shortest: float, longest: float) -> None:
    """A folder per class of pulsed, warbling tones in noise. Each class has its pitch, warble and pulse.

    `clips.csv` lists them with five folds.
    """
    rng = np.random.default_rng(0)
    traits = 2 ** rng.uniform([8, 1, 1], [12, 4, 4], (classes, 3))
    for i in range(clips):
        pitch, warble, pulse = traits[i % classes] * 2 ** rng.normal(0, 0.15, 3)
        seconds = np.exp(rng.uniform(np.log(shortest), np.log(longest)))
        turns = np.arange(round(seconds * RATE), dtype=np.float32) * np.float32(2 * np.pi / RATE)
        wave = np.sin(float(pitch) * turns + 10 * np.sin(float(warble) * turns)) * (
            1 + np.sin(float(pulse) * turns)
        )
        (folder / str(i % classes)).mkdir(parents=True, exist_ok=True)
        noise = rng.standard_normal(len(wave), np.float32)
        soundfile.write(folder / f"{i % classes}/{i}.wav", 0.1 * (wave + noise), RATE)
    lines = [f"{i % classes}/{i}.wav,{i % classes},{i // classes % 5}\n" for i in range(clips)]
    (folder / "clips.csv").write_text("".join(["path,label,fold\n", *lines]), encoding="utf-8")


def time_config(config: str, data: Path, scratch: Path) -> dict[str, Run]:
    """A run of each chosen interface that the config has."""
    table, model = data / "clips.csv", scratch / "model"
    learning = f"--config={config}", f"--data={table}", "--nocache"
    applying: dict[str, list[object]] = {
        "predict": [*JAXPOOL, "predict", f"--model={model}", data],
        "embed": [*JAXPOOL, "embed", f"--model={model}", f"--out={scratch}/features.npz", data],
        "detect": [*JAXPOOL, "detect", f"--model={model}", data],
    }
    commands = {
        "evaluate": [*JAXPOOL, "evaluate", *learning, f"--out={scratch}/results"],
        "sweep": [*JAXPOOL, "sweep", *learning, "--vary=seed=0,1"],
        "train": [*JAXPOOL, "train", *learning, f"--model={model}"],
        **applying,
    }
    self_timed = {"python": ["-c", ONE_CLIP], "floor": [HERE / "floor.py"]}
    chosen = set(INTERFACES.value)
    if "train" not in chosen and chosen & {*applying, *self_timed}:
        run(commands["train"])
    runs = {name: run_warm(command) for name, command in commands.items() if name in chosen}
    for name in chosen & set(self_timed):
        runs[name] = Run(float(run([sys.executable, *self_timed[name], model, data]).printed), 0, "")
    if "peer" in chosen and config in PEER_JOBS:
        runs["peer"] = run([sys.executable, HERE / "peer.py", PEER_JOBS[config], table], limit=LIMIT.value)
    return runs


def cell(done: Run | None) -> str:
    """The time and, where the run scored itself, its accuracy."""
    if done is None or done.seconds == math.inf:
        return f"over {LIMIT.value:g}" if done else ""
    return f"{done.seconds:.1f}" + (f" ({done.accuracy}%)" if done.accuracy else "")


def rows() -> Iterator[list[object]]:
    for name in CHOSEN_SETS.value:
        with tempfile.TemporaryDirectory() as folder:
            scratch = Path(folder)
            synthesise(scratch / "data", *SETS[name])
            for config in CONFIGS.value:
                runs = time_config(config, scratch / "data", scratch)
                peak = max((done.gigabytes for key, done in runs.items() if key != "peer"), default=0)
                yield [name, config, *(cell(runs.get(key)) for key in INTERFACES.value), f"{peak:.1f}"]


def main(_: list[str]) -> None:
    print_table(["set", "config", *INTERFACES.value, "peak GB"], rows())


if __name__ == "__main__":
    app.run(main)
