"""Recognise sounds from a few hundred labelled clips, and compare ways of pooling audio over time."""

import ast
import importlib
from pathlib import Path
from typing import Any

__version__ = "0.2.0"

# In a clone, `configs` and `launch` lie beside this package; in a wheel, inside it.
_clone = Path(__file__).parent.parent
if (_clone / "setup.py").is_file():
    __path__.append(str(_clone))

# The exports stand in __init__.pyi. Each is imported on first use, so that `--help` need not wait for JAX
# and the numerical modules import on an image that has nothing else.
_EXPORTS = {
    alias.name: statement.module
    for statement in ast.parse(Path(__file__).with_suffix(".pyi").read_bytes()).body
    if isinstance(statement, ast.ImportFrom)
    for alias in statement.names
}
__all__ = list(_EXPORTS)


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module 'jaxpool' has no attribute {name!r}")
    return getattr(importlib.import_module(f"jaxpool.{_EXPORTS[name]}"), name)


def __dir__() -> list[str]:
    return __all__
