"""How `train` spreads over the machine's GPUs, or over the workers that `TF_CONFIG` lists."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from keras_jump import backend


@functools.cache
def _devices() -> backend.Devices:
    return backend.all_devices()


def _in_use(heavy: bool) -> backend.Devices:
    """Local devices would spend longer on exchanging a light model's gradients than one does on its step."""
    return _devices() if heavy or has_workers() else backend.Devices()


def scope(*, heavy: bool) -> contextlib.AbstractContextManager[Any]:
    """A model that is made and compiled inside trains on every device that is worth using."""
    return _in_use(heavy).scope()


def has_workers() -> bool:
    return _devices().workers > 1


def is_chief() -> bool:
    return _devices().worker == 0


def description(*, heavy: bool) -> str:
    devices = _in_use(heavy)
    where = backend.device_name() if devices.replicas == 1 else f"{devices.replicas} devices"
    return f"{where} of {devices.workers} workers" if has_workers() else where


def share_out(work: Callable[[np.ndarray], np.ndarray], count: int) -> np.ndarray:
    """`work(arange(count))`, of which each worker computes only its part."""
    devices = _devices()
    return devices.gather(work(np.array_split(np.arange(count), devices.workers)[devices.worker]))
