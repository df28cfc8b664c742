"""The only code that tells the backends apart or touches anything private in Keras."""

from keras.src.trainers.data_adapters import is_tf_dataset

from keras_jump.backend.common import NAME, Nest, Objective, Tensor
from keras_jump.backend.compiling import compile_step
from keras_jump.backend.devices import (
    Devices,
    all_devices,
    device_name,
    device_of,
    gpu_capability,
    is_chief,
    local_rows,
    peak_device_memory,
    predicted_rows_multiple,
    replica_count,
    variable_scope,
)
from keras_jump.backend.internals import (
    all_layers,
    build_metrics,
    forget_variable,
    hears_batches,
    load_image,
    producer,
    read_py_dataset,
    replace_variable,
    take_resumed_epoch,
    to_numpy,
)
from keras_jump.backend.optimizing import decay_weights, inner_optimizer, minimize, skip_scheduled_steps
from keras_jump.backend.variables import average_over_replicas, read_rows, substituting, write_rows

__all__ = [
    "NAME",
    "Devices",
    "Nest",
    "Objective",
    "Tensor",
    "all_devices",
    "all_layers",
    "average_over_replicas",
    "build_metrics",
    "compile_step",
    "decay_weights",
    "device_name",
    "device_of",
    "forget_variable",
    "gpu_capability",
    "hears_batches",
    "inner_optimizer",
    "is_chief",
    "is_tf_dataset",
    "load_image",
    "local_rows",
    "minimize",
    "peak_device_memory",
    "predicted_rows_multiple",
    "producer",
    "read_py_dataset",
    "read_rows",
    "replace_variable",
    "replica_count",
    "skip_scheduled_steps",
    "substituting",
    "take_resumed_epoch",
    "to_numpy",
    "variable_scope",
    "write_rows",
]
