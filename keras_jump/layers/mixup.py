"""Blends the rows of a batch with each other."""

from typing import Any

import keras
import numpy as np
import scipy.stats
from keras import ops, tree

from keras_jump.backend import Nest, Tensor

QUANTILES = 256


class MixUp(keras.Layer):
    """Mixes each row with another, keeping the larger share. One share, from Beta(alpha, alpha), serves a batch."""

    def __init__(self, alpha: float, seed: int, **kwargs: Any) -> None:
        super().__init__(dtype="float32", **kwargs)
        # Drawn through its quantiles, as not every backend can compile a draw from Beta.
        upper_half = 0.5 + (np.arange(QUANTILES) + 0.5) / (2 * QUANTILES)
        self.shares = scipy.stats.beta.ppf(upper_half, alpha, alpha).astype("float32")
        self.generator = keras.random.SeedGenerator(seed)
        self.built = True

    def draw(self, rows: Nest) -> tuple[Tensor, Tensor]:
        """The share that every row keeps, and each row's partner."""
        draws = keras.random.uniform((ops.shape(tree.flatten(rows)[0])[0] + 1,), dtype="float32", seed=self.generator)
        return ops.take(self.shares, ops.cast(draws[0] * QUANTILES, "int32")), ops.argsort(draws[1:])

    def mix(self, rows: Nest) -> Nest:
        """Mixes every tensor of the nest, such as inputs and targets, with the same partners and share."""
        return blend(rows, *self.draw(rows))


def reordered(rows: Nest, order: Tensor) -> Nest:
    return tree.map_structure(lambda tensor: ops.take(tensor, order, axis=0), rows)


def blend(rows: Nest, share: Tensor, partners: Tensor) -> Nest:
    floats = tree.map_structure(lambda tensor: ops.cast(tensor, "float32"), rows)
    return tree.map_structure(lambda own, other: share * own + (1 - share) * other, floats, reordered(floats, partners))
