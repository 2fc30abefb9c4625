"""Whole processes, timed with their peak memory."""

import dataclasses
import json
import math
import os
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

JAXPOOL = [sys.executable, "-m", "jaxpool.launch.main"]
HERE = Path(__file__).parent
_LONG_SECONDS = 40


@dataclasses.dataclass(frozen=True)
class Run:
    seconds: float
    gigabytes: float
    printed: str

    @property
    def accuracy(self) -> str:
        """In percent, as `evaluate` or a peer printed it; empty for any other command."""
        if self.printed.startswith("{"):
            return f"{100 * json.loads(self.printed)['accuracy']:.1f}"
        found = re.search(r"Accuracy ([\d.]+)%", self.printed)
        return found[1] if found else ""


def run(command: Sequence[object], *, limit: float = math.inf, **environment: str) -> Run:
    """Runs a command, which must succeed. If it is stopped after `limit` seconds, it has taken for ever."""
    # By way of this small script, because a child's peak memory starts from its parent's.
    launch = [sys.executable, __file__, str(limit), *map(str, command)]
    done = subprocess.run(launch, capture_output=True, text=True, env=os.environ | environment)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
    seconds, gigabytes = map(float, done.stderr.split()[-2:])
    return Run(seconds, gigabytes, done.stdout)


def run_warm(command: Sequence[object], *, limit: float = math.inf) -> Run:
    """A second run, which finds its programs compiled; or the first, if it was long enough not to care."""
    first = run(command, limit=limit)
    return first if first.seconds > _LONG_SECONDS else run(command, limit=limit)


def race_processes(commands: Mapping[str, Sequence[object]], *, repeats: int) -> dict[str, tuple[Run, Run]]:
    """Each command's first run, with nothing compiled, and the median of later ones, taking turns."""
    with tempfile.TemporaryDirectory() as cache:
        runs: dict[str, list[Run]] = {name: [] for name in commands}
        for _ in range(1 + repeats):
            for i, (name, command) in enumerate(commands.items()):
                runs[name].append(run(command, JAXPOOL_CACHE=f"{cache}/{i}"))
    return {
        name: (first, dataclasses.replace(later[-1], seconds=statistics.median(r.seconds for r in later)))
        for name, (first, *later) in runs.items()
    }


def _measure(limit: float, command: Sequence[str]) -> None:
    stop, start = threading.Event(), time.perf_counter()
    with subprocess.Popen(command) as process:
        if limit < math.inf:
            timer = threading.Timer(limit, lambda: (stop.set(), process.kill()))
            timer.daemon = True
            timer.start()
    seconds = math.inf if stop.is_set() else time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print("", seconds, peak / 1e9, file=sys.stderr)
    sys.exit(0 if stop.is_set() else process.returncode)


if __name__ == "__main__":
    _measure(float(sys.argv[1]), sys.argv[2:])
