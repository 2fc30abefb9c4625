"""JAX's cache of compiled programs, in jaxpool's cache folder."""

import contextlib
import re
import warnings
from typing import Any

import jax

from jaxpool.runtime.cache import cache_folder, trim_folder

_LIMIT_BYTES = 1 << 29
_FAULT = re.compile(r"Error (reading|writing) persistent compilation cache entry for '(.+?)'")


def keep_compilations() -> None:
    """From now on, this process shares what it compiles with later ones, unless the user has seen to that."""
    if jax.config.values["jax_compilation_cache_dir"] is not None:
        return
    folder, show = cache_folder("compiled"), warnings.showwarning
    trim_folder(folder, "-cache", _LIMIT_BYTES)
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)

    def mend(message: Warning | str, *rest: Any, **named: Any) -> None:
        """JAX only warns of an entry that a kill left half written, and never replaces it."""
        if not (fault := _FAULT.match(str(message))):
            show(message, *rest, **named)
        elif fault[1] == "reading":
            for entry in folder.glob(f"{fault[2]}-*-cache"):
                with contextlib.suppress(OSError):
                    entry.unlink()

    warnings.showwarning = mend
    warnings.filterwarnings("always", _FAULT.pattern)
