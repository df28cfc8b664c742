"""What Keras offers only under private names. tests/test_keras_internals.py checks each."""

from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from keras_jump.backend.common import NAME, Tensor, tensorflow


def build_metrics(model: keras.Model, y: Tensor, y_pred: Tensor) -> None:
    """Makes the compiled metrics' variables, for arguments of these shapes."""
    for metric in model.metrics:
        if not getattr(metric, "built", True):
            metric.build(y, y_pred)
            if NAME == "jax":  # Some metrics make theirs only at their first update.
                metric.update_state(y, y_pred)
                metric.reset_state()


def take_resumed_epoch(model: keras.Model) -> int | None:
    """The epoch that a callback restored, if any. It holds for one `fit` only."""
    epoch: int | None = model._initial_epoch
    model._initial_epoch = None
    return epoch


def all_layers(model: keras.Layer) -> list[keras.Layer]:
    """The layer and all layers nested in it."""
    return list(model._flatten_layers())


def producer(tensor: keras.KerasTensor) -> tuple[keras.Operation, list[keras.KerasTensor]]:
    """The operation that made a symbolic tensor, and its inputs in that call."""
    operation, node_index, _ = tensor._keras_history
    return operation, list(operation._inbound_nodes[node_index].input_tensors)


def forget_variable(layer: keras.Layer, variable: keras.Variable) -> None:
    """Removes a variable that `add_weight` made."""
    layer._untrack_variable(variable)


def replace_variable(layer: keras.Layer, variable: keras.Variable, value: np.ndarray) -> keras.Variable:
    """Gives a built layer a variable of another shape in place of this one, as its last."""
    forget_variable(layer, variable)
    layer._tracker.unlock()
    new = layer.add_weight(value.shape, "zeros", variable.dtype, trainable=variable.trainable, name=variable.name)
    layer._tracker.lock()
    new.assign(value)
    return new


def read_py_dataset(dataset: keras.utils.PyDataset) -> Iterator[Any]:
    """One pass over the batches in order, loaded by the data set's workers."""
    from keras.src.trainers.data_adapters.py_dataset_adapter import PyDatasetAdapter

    adapter = PyDatasetAdapter(dataset)
    adapter.on_epoch_begin()
    try:
        yield from adapter._get_iterator()
    finally:
        adapter.on_epoch_end()


def load_image(path: Tensor, **options: Any) -> Tensor:
    """Decodes a file in `tf.data` exactly as `keras.utils.image_dataset_from_directory` does."""
    from keras.src.utils.image_dataset_utils import _load_image_tf

    with tensorflow().device("CPU:0"):
        return _load_image_tf(path, **options)
