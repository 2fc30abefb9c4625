import ast
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]

# A module imports only from its own layer and from those before it.
LAYERS = [
    "__init__ errors examples padded stage solver blocks compact splits metrics files tables own_code",
    "threads enrichment frontends encoders pooling classifiers networks",
    "activity data inputs",
    "recipe description settings study config",
    "runtime",
    "extraction corpus fusion training model model_file",
    "outer_folds scores evaluation sweep detection estimators",
    "report",
    "configs launch",
]
LAYER = {name: i for i, names in enumerate(LAYERS) for name in names.split()}


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module == "jaxpool":
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module.startswith("jaxpool."):
            yield "threads" if node.module == "jaxpool.runtime.threads" else node.module.split(".")[1]


def test_imports_point_one_way():
    backwards = [
        f"{path.relative_to(ROOT)} imports {part}"
        for path in ROOT.glob("jaxpool/**/*.py")
        for part in imported_parts(path)
        if LAYER[part] > LAYER[Path(path.relative_to(ROOT).parts[1]).stem]
    ]
    assert backwards == []


def run(script):
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_numerical_modules_need_only_jax_numpy_and_optax():
    packages = [f"jaxpool/{name}/*.py" for name in LAYERS[1].split()]
    modules = [
        f"jaxpool.{path.parent.name}.{path.stem}" for pattern in packages for path in ROOT.glob(pattern)
    ]
    absent = "av jinja2 librosa matplotlib platformdirs psutil rich safetensors sklearn soundfile soxr"
    run(f"import sys; sys.modules.update(dict.fromkeys({absent.split()}))\nimport {', '.join(modules)}")


def test_importing_sets_no_option_and_defines_no_flag():
    run(
        "import os, jax; from absl import flags\n"
        "state = lambda: (dict(jax.config.values), dict(os.environ))\n"
        "import sklearn; before = state()\n"
        "from jaxpool import *\n"
        "assert state() == before and not flags.FLAGS.is_parsed() and 'config' not in flags.FLAGS"
    )
