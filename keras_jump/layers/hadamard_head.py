"""The head that maps features to a class's Hadamard code."""

import math
from typing import Any

import keras
import scipy.linalg
from keras import ops

from keras_jump.backend import Tensor

LOGIT_LIMIT = math.atanh(1 - 1e-4)  # The paper clamps the head's output to +-(1 - 1e-4).


def default_code_length(num_classes: int) -> int:
    """The paper's lengths (32 up to 32 classes, 64 up to 100), then the next power of two."""
    return 32 if num_classes <= 32 else 64 if num_classes <= 100 else 1 << (num_classes - 1).bit_length()


@keras.saving.register_keras_serializable(package="keras_jump")
class HadamardHead(keras.Layer):
    """Predicts a code of `code_length` bits, each between -1 and 1, from features.

    Class `c` has row `c` of the Sylvester Hadamard matrix stacked on its negative, so any
    two classes differ in at least half of their bits.

    Args:
        num_classes: The number of classes, at most twice `code_length`.
        code_length: A power of two. By default it follows from `num_classes`.
        width: The units in each of the two hidden layers.
        dropout: The dropout rate after each hidden layer.
        seed: Makes the initial weights and the dropout repeatable.

    Example:

    ```python
    head = HadamardHead(num_classes=10)
    codes = head(features)                                 # (batch, 32)
    losses = head.bit_losses(head.logits(features), head.encode(one_hot_labels))
    ```
    """

    def __init__(
        self,
        num_classes: int,
        code_length: int | None = None,
        *,
        width: int = 512,
        dropout: float = 0.5,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        length = default_code_length(num_classes) if code_length is None else code_length
        if length < 2 or length & (length - 1) or 2 * length < num_classes:
            raise ValueError(
                f"`code_length` must be a power of two, and at least half of the {num_classes} classes. "
                f"Try {default_code_length(num_classes)}. Received: code_length={code_length}"
            )
        self.num_classes, self.code_length = num_classes, length
        self.width, self.dropout, self.seed = width, dropout, seed
        seeds = [None if seed is None else seed + offset for offset in range(5)]
        self.dense_layers = [
            keras.layers.Dense(
                units, activation, kernel_initializer=keras.initializers.GlorotUniform(seed), dtype=self.dtype_policy
            )
            for units, activation, seed in zip((width, width, length), ("relu", "relu", None), seeds, strict=False)
        ]
        self.dropout_layers = [keras.layers.Dropout(dropout, seed=s, dtype=self.dtype_policy) for s in seeds[3:]]

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        for dense in self.dense_layers:
            dense.build(input_shape)
            input_shape = dense.compute_output_shape(input_shape)

    def call(self, features: Tensor, training: bool = False) -> Tensor:
        return ops.cast(ops.tanh(self.logits(features, training)), self.compute_dtype)

    def logits(self, features: Tensor, training: bool = False) -> Tensor:
        """The `(batch, code_length)` outputs before the tanh, in float32."""
        for dense, dropout in zip(self.dense_layers, self.dropout_layers, strict=False):
            features = dropout(dense(features), training=training)
        return ops.cast(self.dense_layers[-1](features), "float32")

    def encode(self, probabilities: Tensor) -> Tensor:
        """The expected code, `(batch, code_length)`, of one-hot or soft `(batch, num_classes)` labels."""
        length = self.code_length
        if self.num_classes <= length:
            return self._transform(probabilities, self.num_classes, length)
        padded = ops.pad(probabilities, [(0, 0), (0, 2 * length - self.num_classes)])
        return self._transform(padded[:, :length] - padded[:, length:], length, length)

    def similarities(self, codes: Tensor) -> Tensor:
        """The mean product of `(batch, code_length)` codes with each class's: 1 for a perfect match."""
        length = self.code_length
        products = self._transform(codes, length, min(length, self.num_classes)) / length
        if self.num_classes <= length:
            return products
        return ops.concatenate([products, -products[:, : self.num_classes - length]], axis=1)

    @staticmethod
    def bit_losses(logits: Tensor, codes: Tensor) -> Tensor:
        """The binary cross-entropy of each bit, `(batch, code_length)`."""
        doubled = 2 * ops.clip(logits, -LOGIT_LIMIT, LOGIT_LIMIT)  # (tanh(a) + 1) / 2 is sigmoid(2a).
        return ops.softplus(doubled) - doubled * (codes + 1) / 2

    def _transform(self, vectors: Tensor, rows: int, columns: int) -> Tensor:
        """Multiplies by the top left `rows` by `columns` corner of the Hadamard matrix."""
        length = self.code_length
        if length <= 256:
            return ops.matmul(vectors, scipy.linalg.hadamard(length, "float32")[:rows, :columns])
        # The matrix is a Kronecker product, so long codes need only two small ones.
        inner = scipy.linalg.hadamard(128, "float32")
        outer = scipy.linalg.hadamard(length // 128, "float32")
        blocks = ops.reshape(ops.pad(vectors, [(0, 0), (0, length - rows)]), (-1, length // 128, 128))
        blocks = ops.einsum("ij,bjk->bik", outer, ops.matmul(blocks, inner))
        return ops.reshape(blocks, (-1, length))[:, :columns]

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return (*input_shape[:-1], self.code_length)

    def get_config(self) -> dict[str, Any]:
        names = ("num_classes", "code_length", "width", "dropout", "seed")
        return {**super().get_config(), **{name: getattr(self, name) for name in names}}
