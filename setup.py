from pathlib import Path

from setuptools import find_packages, setup

setup(
    name="jaxpool",
    version="0.2.0",
    description="Recognise sounds from a few hundred labelled clips, and compare ways of pooling over time.",
    long_description=Path("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    python_requires=">=3.11",
    packages=[*find_packages(include=["jaxpool*"]), "jaxpool.configs", "jaxpool.launch"],
    package_dir={"jaxpool": "jaxpool", "jaxpool.configs": "configs", "jaxpool.launch": "launch"},
    package_data={"jaxpool": ["py.typed", "*.pyi", "report/*.html", "report/*.css"]},
    install_requires=[
        "absl-py>=2.1",
        "av>=19",
        "flatbuffers>=24",
        "jax>=0.10,<0.12",
        "jinja2>=3.1",
        # With the NumPy of Python 3.11, that version adds 0.4 s to every import of JAX.
        "ml_dtypes!=0.7.0; python_version<'3.12'",
        "numpy>=2",
        "optax>=0.2.8",
        "pillow>=10",
        "platformdirs>=4",
        "psutil>=5.9",
        "rich>=13",
        "safetensors>=0.5",
        "scikit-learn>=1.6",
        "scipy>=1.14",
        "soundfile>=0.13",
        "soxr>=0.5",
        "threadpoolctl>=3.5",
    ],
    extras_require={
        "cuda": ["jax[cuda13]"],
        "tpu": ["jax[tpu]"],
        "test": ["librosa>=0.11", "mypy", "playwright", "pytest", "pytest-xdist", "ruff"],
        "benchmark": ["faiss-cpu", "librosa>=0.11", "matplotlib", "scikit-image", "torch"],
    },
    entry_points={"console_scripts": ["jaxpool=jaxpool.launch.main:main"]},
)
