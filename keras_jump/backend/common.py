"""The backend in use, and the types of what passes through it."""

import importlib
from collections.abc import Callable
from typing import Any

import keras

NAME: str = keras.backend.backend()
if NAME not in ("tensorflow", "jax", "torch"):
    raise ImportError(f"keras_jump cannot train on {NAME}. Set KERAS_BACKEND to tensorflow, jax or torch.")
# Only one is installed for certain, and code reaches each name only under its own backend.
tf = jax = torch = importlib.import_module(NAME)

Tensor = Any
Nest = Any  # A tensor or array, or a list, tuple or dict of nests.
Step = Callable[[Nest], Nest]
# Returns the loss, whether to update at all (`None` for always), and outputs of its own.
Objective = Callable[[], tuple[Tensor, Tensor | None, Nest]]
