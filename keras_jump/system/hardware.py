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


def best_precision(backbone: str) -> str:
    """bfloat16 where the device has it. Its range is float32's, so it needs no loss scaling."""
    is_wide = backbone.lower().replace("_", "-").startswith(("preact-resnet", "resnet"))  # Only those gain on a CPU.
    return "bfloat16" if backend.has_bfloat16() and (backend.gpu_capability() or is_wide) else "float32"


@contextlib.contextmanager
def computing_in(precision: str) -> Iterator[None]:
    """For the layers made inside. Their weights stay in float32."""
    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy("mixed_bfloat16" if precision == "bfloat16" else "float32")
    try:
        yield
    finally:
        keras.config.set_dtype_policy(before)


def compile_options() -> dict[str, Any]:
    """A GPU's step is so short that launching it from Python would take as long."""
    return {"steps_per_execution": STEPS_PER_EXECUTION} if backend.gpu_capability() else {}


def memory(*, peak: bool = False) -> float:
    """The bytes that this process holds, or the most that it has held. Only Linux tells that from its parent's."""
    if sys.platform != "linux":
        return float("nan")
    return 1024.0 * int(Path("/proc/self/status").read_text().partition("VmHWM:" if peak else "VmRSS:")[2].split()[0])


def versions() -> str:
    packages = {name: sys.modules[name].__version__ for name in ("keras", backend.NAME, "numpy")}
    packages = {"keras-jump": importlib.metadata.version("keras-jump"), **packages, "python": sys.version.split()[0]}
    return " ".join(f"{name}={version}" for name, version in packages.items())
