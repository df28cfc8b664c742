"""Sparse inputs that stay sparse within a step. For TF-IDF, the zeros would be most of the work."""

import functools
import math
from typing import Any

import keras
import numpy as np
import scipy.sparse

from keras_jump.backend.common import NAME, Tensor, tf
from keras_jump.backend.devices import replica_count


def takes_sparse(model: keras.Model, backbone: keras.Layer) -> bool:
    """Whether the backbone asks for sparse inputs, as in Keras, and the model's steps can give them."""
    asks = any(getattr(tensor, "sparse", False) for tensor in getattr(backbone, "inputs", None) or ())
    return asks and NAME == "tensorflow" and not model.jit_compile and replica_count(model) == 1


def as_tensorflow(array: Any) -> Tensor:
    if not scipy.sparse.issparse(array):
        return tf.constant(array)
    cells = array.sorted_indices().tocoo()
    return tf.SparseTensor(np.column_stack(cells.coords).astype("int64"), cells.data, cells.shape)


def multiplying_sparsely(layer: keras.layers.EinsumDense) -> keras.layers.EinsumDense:
    """Lets a linear layer on vectors take sparse ones too. It keeps its class, so it is saved as a stock one."""
    vars(layer)["call"] = functools.partial(_multiply, layer)
    return layer


def _multiply(layer: keras.layers.EinsumDense, inputs: Tensor, training: bool | None = None) -> Tensor:
    if NAME != "tensorflow" or not isinstance(inputs, tf.SparseTensor):
        return type(layer).call(layer, inputs)
    width, *shape = layer.kernel.shape
    product = tf.sparse.sparse_dense_matmul(inputs, tf.reshape(layer.kernel, (width, math.prod(shape))))
    return tf.reshape(product, (-1, *shape)) + layer.bias
