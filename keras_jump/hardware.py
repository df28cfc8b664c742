"""What the commands choose for the machine that they run on, and what they record of it."""

import contextlib
import importlib.metadata
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras

from keras_jump import backend

STEPS_PER_EXECUTION = 16


@contextlib.contextmanager
def mixed_precision() -> Iterator[None]:
    """Layers made inside use bfloat16 if the GPU has it. Its range is float32's, so it needs no loss scaling."""
    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy("mixed_bfloat16" if backend.gpu_capability() >= 8 else before)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(before)


def compile_options() -> dict[str, Any]:
    """A GPU's step is so short that launching it from Python would take as long."""
    return {"steps_per_execution": STEPS_PER_EXECUTION} if backend.gpu_capability() else {}


def peak_memory() -> float:
    """The most bytes that this process has held. Only Linux tells them apart from its parent's."""
    if sys.platform != "linux":
        return float("nan")
    return 1024.0 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])


def versions() -> str:
    packages = {name: sys.modules[name].__version__ for name in ("keras", backend.NAME, "numpy")}
    packages = {"keras-jump": importlib.metadata.version("keras-jump"), **packages, "python": sys.version.split()[0]}
    return " ".join(f"{name}={version}" for name, version in packages.items())
