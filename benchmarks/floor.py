"""The least seconds in which a process could apply a model to a folder of recordings.

python benchmarks/floor.py MODEL FOLDER

It is the time to import JAX and to decode and resample the files on every core, plus the arithmetic of the
model's branches at the speed of a large matrix product. A solver's loop counts as one step.
"""

import os
import sys
import time
import timeit
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

RATE = 16_000
# No longer clip is costed whole, since its blocks would be a loop too.
MOST_SAMPLES = 5 * RATE


def main(model: str, folder: str) -> None:
    start = time.perf_counter()
    import jax
    import numpy as np
    import soundfile
    import soxr

    def samples(path: Path) -> int:
        return len(soxr.resample(*soundfile.read(path, dtype="float32"), RATE))

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        lengths = list(pool.map(samples, Path(folder).glob("*/*")))
    reading = time.perf_counter() - start

    import jaxpool
    from jaxpool.runtime.batching import NO_KEY
    from jaxpool.runtime.program import Tree, plan

    tree, _ = plan(list(jaxpool.load_model(model).recipe.branches.values()))
    clip = jaxpool.Padded.whole(np.zeros(min(int(np.mean(lengths)), MOST_SAMPLES), np.float32), RATE)
    each = jax.jit(Tree.__call__).lower(tree, clip, NO_KEY).cost_analysis()["flops"]
    matrix = np.ones((2000, 2000), np.float32)
    speed = 2 * 2000**3 / min(timeit.repeat(lambda: matrix @ matrix.copy(), number=1, repeat=5))
    print(reading + each * sum(lengths) / len(clip.values) / speed)


if __name__ == "__main__":
    main(*sys.argv[1:])
