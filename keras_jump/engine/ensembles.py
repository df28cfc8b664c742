"""Several small networks in one model. Each sample is hidden from one of them, which can then judge it fairly."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_jump.backend import Tensor

MIXING_PACE = 10  # The experts' weights must keep up with the experts, at the same learning rate.


def judges(ids: Tensor, members: int) -> Tensor:
    """One-hot: the member that each sample is hidden from. The primes keep that out of step with the rows' order."""
    return ops.one_hot(ids % 1009 * 624 % 1009 % members, members, dtype="float32")


def taught(values: Tensor, ids: Tensor, groups: Tensor) -> Tensor:
    """The mean of `(batch, members, n)` values over the members that judge neither the sample nor its group."""
    members = values.shape[1]
    learners = ((1 - judges(ids, members)) * (1 - judges(groups, members)))[:, :, None]
    return ops.sum(values * learners, axis=1) / ops.maximum(ops.sum(learners, axis=1), 1)


def judged(values: Tensor, ids: Tensor) -> Tensor:
    """Of `(batch, members, n)` values, those of the member that each sample is hidden from."""
    return ops.sum(values * judges(ids, values.shape[1])[:, :, None], axis=1)


def joint(values: Tensor) -> Tensor:
    """The mean over the members, if there are any, as `(batch, n)`."""
    if len(values.shape) == 2:
        return values
    return ops.reshape(ops.mean(values, axis=1), (-1, math.prod(values.shape[2:])))


def check_features(backbone: keras.Layer, features: Any, members: int) -> None:
    shape = tuple(getattr(features, "shape", ()))
    if not ((len(shape) in (3, 4) and shape[1] == members) or (len(shape) == 2 and not backbone.trainable_weights)):
        raise ValueError(
            f"With `members={members}`, the backbone must give `(batch, {members}, width)` features from members that "
            f"share no trained weight, as `kj.backbones.ensemble` does, or be frozen. It gives {shape}."
        )


@keras.saving.register_keras_serializable(package="keras_jump")
class Heads(keras.Layer):
    """A linear classifier for each member, on its own features or on features that all share.

    Given `(batch, members, experts, classes)` logits, it has only a weight for each expert and a bias for each class.
    The members share those few, and learn them from the samples that each is hidden from, which show whom to trust.
    """

    def __init__(self, members: int, num_classes: int, **kwargs: Any) -> None:
        super().__init__(**{"dtype": "float32", **kwargs})
        self.members, self.num_classes = members, num_classes

    def build(self, input_shape: tuple[int, ...]) -> None:
        if len(input_shape) == 4:
            even = keras.initializers.Constant(2 / MIXING_PACE / input_shape[2])
            self.kernel = self.add_weight((input_shape[2],), even, name="kernel")
            self.bias = self.add_weight((self.num_classes,), "zeros", name="bias")
            return
        # A linear model has no symmetry to break, and random weights would only be noise to unlearn.
        self.shares_features = len(input_shape) == 2
        self.kernel = self.add_weight((input_shape[-1], self.members, self.num_classes), "zeros", name="kernel")
        self.bias = self.add_weight((self.members, self.num_classes), "zeros", name="bias")

    def call(self, features: Tensor) -> Tensor:
        if len(features.shape) == 4:
            return MIXING_PACE * (ops.einsum("bmec,e->bmc", ops.stop_gradient(features), self.kernel) + self.bias)
        return ops.einsum("bw,wmc->bmc" if self.shares_features else "bmw,wmc->bmc", features, self.kernel) + self.bias

    def mixed_plainly(self, logits: keras.KerasTensor, factor: float) -> keras.KerasTensor:
        """The members' mean of what `call` makes of experts' logits, times `factor`, in stock layers."""
        weights, bias = ((MIXING_PACE * factor * ops.convert_to_numpy(w)).tolist() for w in (self.kernel, self.bias))
        weighted = keras.layers.Rescaling(weights)(ops.transpose(ops.mean(logits, axis=1), (0, 2, 1)))
        return keras.layers.Rescaling(1.0, bias)(ops.sum(weighted, axis=2))

    def as_one(self) -> list[np.ndarray]:
        """The kernel and bias of a Dense layer that gives the mean logits, from the flattened features."""
        kernel, bias = map(ops.convert_to_numpy, (self.kernel, self.bias))
        stacked = kernel.sum(1) if self.shares_features else kernel.swapaxes(0, 1).reshape(-1, self.num_classes)
        return [stacked / self.members, bias.mean(0)]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "members": self.members, "num_classes": self.num_classes}
