"""What every command does around its own work: flags, help, the process's settings and its errors."""

import contextlib
import ctypes
import dataclasses
import gc
import logging
import os
import shlex
import sys
import textwrap
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, NoReturn

from absl import flags

from jaxpool.errors import JaxpoolError, require

if TYPE_CHECKING:
    from jaxpool.runtime.monitor import Monitor


@dataclasses.dataclass(frozen=True)
class Call:
    """One use of a command: the arguments that are not flags, and the line that repeats it."""

    paths: Sequence[str]
    line: str
    monitor: "Monitor"


@dataclasses.dataclass(frozen=True)
class Command:
    """A command. Its work returns the messages for the inputs that it had to pass over.

    The work imports whatever needs JAX, so that help and mistyped flags are answered at once.
    """

    name: str
    usage: str | None
    flags: flags.FlagValues
    work: Callable[[Call], Sequence[str] | None]
    required: Sequence[str] = ()
    takes_paths: bool = False


def run(command: Command, arguments: Sequence[str]) -> NoReturn:
    """Runs a command as the whole process."""
    # Idle BLAS threads would otherwise spin on the cores that XLA needs.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "12")
    _keep_freed_memory()
    # Imports and tracing make many objects that all stay, so frequent collections would find nothing.
    gc.set_threshold(100_000)
    logging.basicConfig(format="%(message)s")
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    status = call(command, arguments)
    with contextlib.suppress(OSError):
        sys.stdout.flush()
    # Everything is written. A normal exit would wait for threads that Ctrl-C left in a long computation.
    os._exit(status)


def call(command: Command, arguments: Sequence[str]) -> int:
    """Runs a command and returns its exit status. A user's mistake becomes one message."""
    if {"--help", "-h", "--helpfull"} & set(arguments):
        print(_help(command))
        return 0
    try:
        paths = _parse(command, arguments)
        from jaxpool.runtime.monitor import Monitor

        with _jax_started(command.flags), contextlib.closing(Monitor(show=True)) as monitor:
            problems = (
                command.work(Call(paths, shlex.join(["jaxpool", command.name, *arguments]), monitor)) or []
            )
        sys.stdout.flush()
    except JaxpoolError as error:
        problems = [str(error)]
    except MemoryError:
        problems = ["Memory ran out. Use fewer or shorter clips, or smaller settings."]
    except BrokenPipeError:
        return 141
    except OSError as error:
        problems = [f"{error.filename or 'output'}: {error.strerror}"]
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    for problem in problems:
        print(f"Error: {problem}", file=sys.stderr)
    return 1 if problems else 0


def _parse(command: Command, arguments: Sequence[str]) -> list[str]:
    see = f"See `jaxpool {command.name} --help`."
    command.flags.unparse_flags()
    try:
        paths = command.flags(["jaxpool", *arguments])[1:]
    except flags.Error as error:
        raise JaxpoolError(
            f"{str(error).rstrip('.')}{'' if str(error).endswith('?') else '.'} {see}"
        ) from error
    for name in {"config", "data", "model", "out"} & set(command.flags):
        if path := command.flags[name].value:  # Shells leave the ~ in --flag=~/path as it is.
            command.flags[name].value = os.path.expanduser(path)
    for name in command.required:
        require(command.flags[name].value, f"--{name} is needed. {see}")
    if command.takes_paths:
        require(paths, f"Give the files or folders to {command.name}. {see}")
    elif paths:
        raise JaxpoolError(f"{paths[0]!r} is not a flag. Did you mean --data={paths[0]}? {see}")
    return paths


def _keep_freed_memory() -> None:
    """Has glibc reuse each batch's buffers. Faulting them in anew takes up to a quarter of a run."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        trim_threshold, mmap_threshold = -1, -3
        mallopt(trim_threshold, 128 << 20)
        mallopt(mmap_threshold, 32 << 20)


@contextlib.contextmanager
def _jax_started(values: flags.FlagValues) -> Iterator[None]:
    import jax

    from jaxpool.runtime.compilations import keep_compilations
    from jaxpool.runtime.traces import keep_traces

    if "distributed" in values and (values.distributed or values.coordinator or values.processes):
        try:
            jax.distributed.initialize(values.coordinator, values.processes, values.process)
        except (ValueError, RuntimeError) as error:
            raise JaxpoolError(
                f"The hosts could not join ({str(error).splitlines()[0]}). Outside Slurm and Cloud TPU, give "
                "--coordinator, --processes and --process."
            ) from error
    keep_compilations()
    keep_traces()
    yield
    # The hosts wait for each other here. One that just left would be taken for dead, and abort the lead.
    jax.distributed.shutdown()


def _help(command: Command) -> str:
    lines = [(command.usage or "").strip(), ""]
    for name in command.flags:
        flag = command.flags[name]
        shown = f"--no{name}" if flag.value is True else f"--{name}"
        default = f" Default: {flag.default}." if flag.default not in (None, []) and not flag.boolean else ""
        lines.append(
            textwrap.fill(
                flag.help + default, 100, initial_indent=f"  {shown:<16} ", subsequent_indent=" " * 19
            )
        )
    return "\n".join(lines)
