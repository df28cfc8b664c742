"""What Keras offers only under private names."""

from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
from keras.src.trainers.data_adapters import data_adapter_utils
from keras.src.trainers.data_adapters.py_dataset_adapter import PyDatasetAdapter

from keras_jump.backend.common import NAME, Tensor


def build_metrics(model: keras.Model, y: Tensor, y_pred: Tensor) -> None:
    """Makes the compiled metrics' variables, for arguments of these shapes."""
    if model._compile_metrics is not None and not model._compile_metrics.built:
        model._compile_metrics.build(y, y_pred)
        if NAME == "jax":  # Some metrics make theirs only at their first update.
            model._compile_metrics.update_state(y, y_pred)
            model._compile_metrics.reset_state()


def hears_batches(callback: keras.callbacks.Callback) -> bool:
    """Whether a callback does anything at a training batch. Telling it would wait for the device."""
    hooks = ("on_batch_begin", "on_batch_end", "on_train_batch_begin", "on_train_batch_end")
    return not all(getattr(getattr(callback, hook), "_is_default", False) for hook in hooks)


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


def to_numpy(array: Any) -> np.ndarray:
    """Any backend's tensor, a pandas object or a list, as an array. Memory maps stay mapped."""
    if data_adapter_utils.is_torch_tensor(array):
        array = array.detach().cpu()
    return np.asarray(array)


def read_py_dataset(dataset: keras.utils.PyDataset) -> Iterator[Any]:
    """One pass over the batches in order, loaded by the data set's workers."""
    adapter = PyDatasetAdapter(dataset)
    adapter.on_epoch_begin()
    try:
        yield from adapter._get_iterator()
    finally:
        adapter.on_epoch_end()


def load_image(path: Tensor, **options: Any) -> Tensor:
    """Decodes a file in `tf.data` exactly as `keras.utils.image_dataset_from_directory` does."""
    import tensorflow as tf
    from keras.src.utils.image_dataset_utils import _load_image_tf

    with tf.device("CPU:0"):
        return _load_image_tf(path, **options)
