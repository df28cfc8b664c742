"""The backend in use, and telling what passes through it."""

import importlib
import sys
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

NAME: str = keras.backend.backend()
if NAME not in ("tensorflow", "jax", "torch"):
    raise ImportError(f"keras_jump cannot train on {NAME}. Set KERAS_BACKEND to tensorflow, jax or torch.")
# Only one is installed for certain, and code reaches each name only under its own backend.
tf = jax = torch = importlib.import_module(NAME)
HAS_XLA = NAME != "torch"
TAKES_STRINGS = NAME == "tensorflow"  # Whether a model's own layers can.

Tensor = Any
Nest = Any  # A tensor or array, or a list, tuple or dict of nests.
Step = Callable[[Nest], Nest]
# Returns the loss, whether to update at all (`None` for always), and outputs of its own.
Objective = Callable[[], tuple[Tensor, Tensor | None, Nest]]


def tensorflow() -> Any:
    """For `tf.data`, which feeds any backend."""
    return importlib.import_module("tensorflow")


def is_tf_dataset(x: Any) -> bool:
    return sys.modules.get("tensorflow") is not None and isinstance(x, tensorflow().data.Dataset)


def to_numpy(array: Any) -> np.ndarray:
    """Any backend's tensor, a pandas object or a list, as an array. Memory maps stay mapped."""
    if sys.modules.get("torch") is not None and sys.modules["torch"].is_tensor(array):
        array = array.detach().cpu()
    return np.asarray(array)


def hears_batches(callback: keras.callbacks.Callback) -> bool:
    """Whether a callback does anything at a training batch. Telling it would wait for the device."""
    hooks = ("on_batch_begin", "on_batch_end", "on_train_batch_begin", "on_train_batch_end")
    stock = keras.callbacks.Callback
    return any(getattr(getattr(callback, hook), "__func__", None) is not getattr(stock, hook) for hook in hooks)
