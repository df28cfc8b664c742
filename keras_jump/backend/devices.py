"""Replicas, workers and GPUs."""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_jump.backend.common import NAME, jax, tf, torch


def replica_count(model: keras.Model) -> int:
    """How many replicas' gradients are summed."""
    return int(model.distribute_strategy.num_replicas_in_sync) if NAME == "tensorflow" else 1


def predicted_rows_multiple() -> int:
    """What the size of each batch in Keras's `predict` must be a multiple of."""
    distribution = keras.distribution.distribution() if NAME == "jax" else None
    return 1 if distribution is None else int(distribution.num_model_replicas)


def is_chief(model: keras.Model) -> bool:
    """Whether this process is the one that writes files."""
    return bool(model.distribute_strategy.extended.should_checkpoint) if NAME == "tensorflow" else True


def variable_scope(model: keras.Model) -> contextlib.AbstractContextManager[Any]:
    """Variables made inside are mirrored as the model's own are."""
    return model.distribute_strategy.scope() if replica_count(model) > 1 else contextlib.nullcontext()


def local_rows(model: keras.Model, batch_size: int) -> list[np.ndarray]:
    """For each replica in this process, its positions in a global batch. Those past its end are padding."""
    count = replica_count(model)
    # No share is empty: convolutions fail on none, and BatchNorm's statistics become NaN.
    shares = np.array_split(np.arange(max(batch_size, count)), count)
    if count == 1:
        return shares
    strategy = model.distribute_strategy
    replicas = strategy.experimental_distribute_values_from_function(lambda c: c.replica_id_in_sync_group)
    return [shares[int(replica)] for replica in strategy.experimental_local_results(replicas)]


class Devices(NamedTuple):
    """The devices of all workers.

    Attributes:
        worker: This process's place among them; the chief's is 0.
        gather: Joins every worker's array, in that order.
    """

    scope: Callable[[], contextlib.AbstractContextManager[Any]] = contextlib.nullcontext
    replicas: int = 1
    workers: int = 1
    worker: int = 0
    gather: Callable[[np.ndarray], np.ndarray] = np.asarray


def all_devices() -> Devices:
    """Joins the cluster in `TF_CONFIG`, which must happen before any other TensorFlow work, or takes the local GPUs."""
    if NAME == "jax" and len(devices := keras.distribution.list_devices()) > 1:
        return Devices(keras.distribution.DataParallel(devices=devices).scope, len(devices))
    if NAME != "tensorflow":
        return Devices()
    if not os.environ.get("TF_CONFIG"):
        devices = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
        return Devices(tf.distribute.MirroredStrategy(devices).scope, len(devices)) if len(devices) > 1 else Devices()
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    replicas = strategy.experimental_distribute_values_from_function(lambda c: c.replica_id_in_sync_group)
    own = [int(replica) for replica in strategy.experimental_local_results(replicas)]

    def gather(rows: np.ndarray) -> np.ndarray:
        parts = strategy.experimental_distribute_values_from_function(
            lambda context: tf.constant(rows if context.replica_id_in_sync_group == own[0] else rows[:0])
        )
        return np.asarray(strategy.gather(parts, axis=0))

    count = strategy.num_replicas_in_sync
    return Devices(strategy.scope, count, count // len(own), own[0] // len(own), gather)


def _gpu() -> tuple[str, float] | None:
    """The first GPU's name and CUDA compute capability."""
    if NAME == "tensorflow" and (found := tf.config.get_visible_devices("GPU")):
        details = tf.config.experimental.get_device_details(found[0])
        return details.get("device_name", "GPU"), details.get("compute_capability", (1,))[0]
    if NAME == "jax" and (device := jax.devices()[0]).platform == "gpu":
        return device.device_kind, float(device.compute_capability) if "NVIDIA" in device.device_kind else 1
    if NAME == "torch" and torch.cuda.is_available():
        return torch.cuda.get_device_name(), torch.cuda.get_device_capability()[0]
    return None


def gpu_capability() -> float:
    """0 without a GPU."""
    return (_gpu() or ("", 0))[1]


def has_bfloat16() -> bool:
    """Whether this backend has fast kernels for it on the device in use."""
    if gpu_capability():
        return gpu_capability() >= 8
    cpu, has_kernels = Path("/proc/cpuinfo"), NAME == "tensorflow" and os.environ.get("TF_ENABLE_ONEDNN_OPTS") == "1"
    return has_kernels and cpu.exists() and "_bf16" in cpu.read_text()


def device_name() -> str:
    return (_gpu() or ("CPU", 0))[0]


def device_of(variable: keras.Variable) -> str:
    """`"cpu"` or `"gpu"`."""
    value = variable.value
    return "cpu" if "cpu" in str(value.devices() if NAME == "jax" else value.device).lower() else "gpu"


def peak_device_memory() -> float:
    """The most bytes that tensors have held on the first GPU; NaN without one."""
    if not _gpu():
        return float("nan")
    if NAME == "tensorflow":
        return float(tf.config.experimental.get_memory_info("GPU:0")["peak"])
    if NAME == "jax":
        return float(jax.devices()[0].memory_stats()["peak_bytes_in_use"])
    return float(torch.cuda.max_memory_allocated())
