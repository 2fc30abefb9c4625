"""Runs chains over many clips: padded to a few sizes, in batches, on every local device."""

import contextlib
import functools
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxpool.description import own_stages
from jaxpool.padded import Padded
from jaxpool.runtime.devices import local_mesh
from jaxpool.runtime.monitor import Advance, ignore
from jaxpool.runtime.program import Tree, plan
from jaxpool.runtime.results import Collector, Result, Results
from jaxpool.runtime.threads import cores, in_stripes
from jaxpool.runtime.traces import call_remembered
from jaxpool.stage import Chain

# Seconds in a CPU's batch. Small ones stay in its caches; an accelerator takes `_ACCELERATED` times more.
_BATCH_SECONDS = {"samples": 5.12, "frames": 40.96}
_MOST_CLIPS = 32
# Vectors in a batch, among few and among many. Each batch reads the whole of a large model.
_VECTORS = (96, 512)
_ACCELERATED = 16
# Padding that costs a thread less than compiling another size would.
_CHEAP_SECONDS = 400
# A clip of more numbers than this, four minutes at 16 kHz, can take gigabytes on its way through.
_HUGE = 1 << 22
_ONE_AT_A_TIME = threading.Lock()
NO_KEY = np.zeros(2, np.uint32)

_Numbered = tuple[int, np.ndarray, np.ndarray]


class Program:
    """Chains that start from the same clips, compiled together.

    Attributes:
      chains: of stages that have nothing left to learn.
      built_in: whether none of the stages is a user's own.
    """

    def __init__(self, chains: Sequence[Chain]) -> None:
        self.chains, self.built_in = chains, not own_stages(chains)
        tree, order = plan(list(dict.fromkeys(chains)))
        place = {chain: i for i, chain in enumerate(order)}
        self._places = [place[chain] for chain in chains]
        self._mesh = local_mesh()
        self._tree = jax.device_put(tree, NamedSharding(self._mesh, PartitionSpec()))

    def stream(
        self, clips: Iterable[_Numbered], *, rate: float, total: int
    ) -> Iterator[tuple[int, list[Result]]]:
        """From each sequence's number, values and key to its number and results, in any order.

        Args:
          rate: rows a second in the sequences.
          total: how many the whole job has, in all threads. A single one is not padded to a batch.
        """
        waiting: dict[int, list[_Numbered]] = defaultdict(list)
        used: set[int] = set()
        lanes: dict[int, int] = {}
        cheap = _CHEAP_SECONDS * rate

        def best_size(size: int) -> int:
            """A few clips take the padding of a size that is in use, in place of another compilation."""
            roomier = min((other for other in used if other >= size), default=size)
            return roomier if len(waiting[size]) * (roomier - size) <= cheap else size

        for clip in clips:
            size = bucket_size(len(clip[1]), rate)
            waiting[size].append(clip)
            if size not in lanes:
                fitting = _BATCH_SECONDS["samples" if clip[1].ndim == 1 else "frames"] * rate / size
                lanes[size] = self._lanes(min(fitting, _MOST_CLIPS), total=total, threads=cores())
            count = len(waiting[size])
            # The first clips wait, to show which sizes are common.
            ready = size in used or (count * size > cheap / 4 and best_size(size) == size)
            if ready and count % lanes[size] == 0:
                used.add(size)
                yield from self._run_sequences(waiting.pop(size), (lanes[size], size), rate)
        for size in sorted(waiting, reverse=True):
            used.add(chosen := best_size(size))
            yield from self._run_sequences(waiting[size], (lanes[chosen], chosen), rate)

    def on_vectors(self, vectors: np.ndarray, *, total: int) -> list[Results]:
        """Each chain's results for `[clips, features]`. `total` is as for `stream`."""
        size = self._lanes(_VECTORS[len(vectors) > 2048], total=total, threads=1)
        columns: list[np.ndarray] = []
        for start in range(0, len(vectors), size):
            batch = vectors[start : start + size]
            filled = batch if len(batch) == size else np.pad(batch, ((0, size - len(batch)), (0, 0)))
            parts = self._run(filled, np.zeros((size, 2), np.uint32))
            columns = columns or [np.empty((len(vectors), part.shape[1]), part.dtype) for part in parts]
            for column, part in zip(columns, parts, strict=True):
                column[start : start + size] = part[: len(batch)]
        return [Results(column, None) for column in columns]

    def _lanes(self, fitting: float, *, total: int, threads: int) -> int:
        """The clips in a batch, where `fitting` of them would suit one CPU core."""
        each = max(round(fitting), 1)
        if total == 1 or fitting <= 0.125:  # Even an accelerator takes very long clips one at a time.
            each = 1
        elif jax.default_backend() != "cpu":
            share = -(-total // (threads * self._mesh.size))
            each = min(each * _ACCELERATED, 1 << (share - 1).bit_length())
        return self._mesh.size * each

    def _run_sequences(
        self, clips: list[_Numbered], shape: tuple[int, int], rate: float
    ) -> Iterator[tuple[int, list[Result]]]:
        first, count = clips[0][1], shape[0]
        for start in range(0, len(clips), count):
            batch = clips[start : start + count]
            values = np.zeros((*shape, *first.shape[1:]), first.dtype)
            lengths, keys = np.ones(count, np.int32), np.zeros((count, 2), np.uint32)
            for lane, (_, rows, key) in enumerate(batch):
                values[lane, : len(rows)], lengths[lane], keys[lane] = rows, len(rows), key
            with _ONE_AT_A_TIME if values[0].size > _HUGE else contextlib.nullcontext():
                results = self._run(Padded(values, lengths, rate), keys)  # type: ignore[arg-type]
            for lane, (number, _, _) in enumerate(batch):
                yield number, [_unpad(result, lane) for result in results]

    def _run(self, clips: Any, keys: np.ndarray) -> list[Any]:
        results = jax.tree.map(np.asarray, _compiled()(self._tree, clips, keys, self._mesh, self.built_in))
        return [results[place] for place in self._places]


def run_chains(chains: Sequence[Chain], inputs: Results, advance: Advance = ignore) -> list[Results]:
    """Each chain's results for clips that are in memory."""
    count, program, rate = len(inputs.values), Program(chains), inputs.rate
    if rate is None:
        return program.on_vectors(np.asarray(inputs.values), total=count)
    collector = Collector(count)

    def work(rows: Iterator[int]) -> None:
        clips = ((row, inputs.values[row], NO_KEY) for row in rows)
        for row, results in program.stream(clips, rate=rate, total=count):
            collector.add(row, results)
            advance()

    in_stripes(work, count)
    return collector.results()


def bucket_size(length: int, rate: float) -> int:
    """The padded length of a sequence. The sizes double, and lie just above 5, 10, 30 and 60 seconds."""
    seconds = 0.64
    while seconds * rate > 16_384:  # Ultrasonic calls are brief.
        seconds /= 2
    while round(seconds * rate) < max(length, 8):
        seconds *= 1.5 if seconds == 20.48 else 2
    return round(seconds * rate)


_CPU_OPTIONS: dict[str, Any] = {
    # Every core has its own batch, so splitting one batch's work only adds hand-overs and cache misses.
    "xla_cpu_enable_concurrency_optimized_scheduler": False,
    "xla_cpu_multi_thread_eigen": False,
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    # It compiles a third faster, and the heavy work is in libraries anyway.
    "xla_backend_optimization_level": 1,
    "xla_cpu_prefer_vector_width": 512,
}


@functools.cache
def _compiled() -> Callable[..., list[Any]]:
    """`_run_batch` under `jit`. Asking for the backend starts it, which an import must not do."""
    options = _CPU_OPTIONS if jax.default_backend() == "cpu" else None
    return jax.jit(_run_batch, static_argnames=("mesh", "built_in"), compiler_options=options)


def _run_batch(tree: Tree, clips: Any, keys: Array, mesh: Mesh, built_in: bool) -> list[Any]:
    batched = _each_clip
    if mesh.size > 1:
        # Each device runs its own clips, so a solver's loop waits for no other device.
        whole, split = PartitionSpec(), PartitionSpec("clips")
        specs = (whole, split, split)
        batched = jax.shard_map(batched, mesh=mesh, in_specs=specs, out_specs=split, check_vma=False)
    elif built_in:
        return call_remembered(batched, tree, clips, keys)
    return batched(tree, clips, keys)


def _each_clip(tree: Tree, clips: Any, keys: Array) -> list[Any]:
    if len(keys) > 1:
        return jax.vmap(Tree.__call__, in_axes=(None, 0, 0))(tree, clips, keys)
    # Behind a leading axis of 1, sums over time take ten times as long on the CPUs of jaxlib 0.10.
    return jax.tree.map(lambda result: result[None], tree(*jax.tree.map(lambda x: x[0], (clips, keys))))


def _unpad(batch: Any, lane: int) -> Result:
    if isinstance(batch, Padded):
        return Result(np.asarray(batch.values[lane, : batch.length[lane]]), batch.rate)
    return Result(batch[lane], None)
