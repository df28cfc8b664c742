"""A moving average of the weights, which is what predicts."""

import contextlib

import keras
import numpy as np
from keras import ops

from keras_jump import backend
from keras_jump.backend import Tensor
from keras_jump.engine.named_variables import NamedVariables

RAMP = 9  # Early on, the average covers the last tenth of the steps so far.


class WeightAverage(NamedVariables):
    """Keeps a second copy of a network's weights.

    During an epoch the network holds the live weights and this holds their average.
    Between epochs they are swapped, so validation, checkpoints and the user see the average.
    """

    def __init__(self, momentum: float) -> None:
        super().__init__(name="average")
        self.momentum = momentum

    def follow(self, network: keras.Layer) -> None:
        """Makes sure of a copy for each weight that training can now change."""
        followed = self._followed(network)
        if set(self.by_name) != {*followed, "steps", "swapped"}:
            self.restart(network)

    def restart(self, network: keras.Layer) -> None:
        """Takes the network's present weights as both the live ones and their average."""
        copies = {name: ops.convert_to_numpy(weight) for name, weight in self._followed(network).items()}
        self.allocate({**copies, "steps": np.zeros((), "float32"), "swapped": np.zeros((), "float32")})

    def _followed(self, network: keras.Layer) -> dict[str, keras.Variable]:
        if not self.momentum:
            return {}
        moving = {id(w) for w in network.trainable_weights} | {id(w) for w, _ in batch_statistics(network)}
        owned = [w for layer in network.layers if not isinstance(layer, NamedVariables) for w in layer.weights]
        return {str(index): weight for index, weight in enumerate(owned) if id(weight) in moving}

    def _pairs(self, network: keras.Layer) -> list[tuple[keras.Variable, keras.Variable]]:
        copies = self.by_name
        return [(weight, copies[name]) for name, weight in self._followed(network).items() if name in copies]

    def before_step(self, network: keras.Layer) -> list[Tensor]:
        """What `update` needs to know of the time before the forward pass."""
        return [weight * 1.0 for weight, _ in batch_statistics(network)] if self.momentum else []

    def update(self, network: keras.Layer, statistics_before: list[Tensor]) -> None:
        if not self.momentum:
            return
        # BatchNorm's own averages lag for hundreds of steps. Undoing them gives this batch's
        # statistics, which are then averaged over the same steps as the weights.
        of_batch = {
            id(weight): before + (weight - before) / (1 - momentum)
            for (weight, momentum), before in zip(batch_statistics(network), statistics_before, strict=True)
        }
        steps = self.by_name["steps"]
        rate = 1 - ops.minimum(self.momentum, steps / (steps + RAMP))
        for weight, copy in self._pairs(network):
            copy.assign(copy + ops.cast(rate, copy.dtype) * (of_batch.get(id(weight), weight) - copy))
        steps.assign(steps + 1)

    def in_use(self, network: keras.Layer) -> contextlib.AbstractContextManager[None]:
        """For a step within an epoch: inside, the network computes with the average."""
        return backend.substituting(network, [(weight, copy.value) for weight, copy in self._pairs(network)])

    def show(self, network: keras.Layer, *, average: bool) -> None:
        """Puts the average, or the live weights, into the network."""
        if bool(self.get("swapped")) != average:
            for weight, copy in self._pairs(network):
                held = weight * 1.0
                weight.assign(copy * 1.0)
                copy.assign(held)
            self.put(swapped=average)


def batch_statistics(network: keras.Layer) -> list[tuple[keras.Variable, float]]:
    """The moving means and variances of the BatchNorm layers that train, each with its momentum."""
    return [
        (weight, layer.momentum)
        for layer in backend.all_layers(network)
        if isinstance(layer, keras.layers.BatchNormalization) and layer.trainable and layer.built and layer.momentum < 1
        for weight in (layer.moving_mean, layer.moving_variance)
    ]
