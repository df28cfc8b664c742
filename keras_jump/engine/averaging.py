"""The weights that predict, which are not the ones that train."""

import contextlib

import keras
import numpy as np
from keras import ops

from keras_jump import backend
from keras_jump.backend import Tensor
from keras_jump.engine.input_specs import Frozen
from keras_jump.engine.method import zeros
from keras_jump.engine.named_variables import NamedVariables

RAMP = 9  # Early on, the average covers the last tenth of the steps so far.


class WeightAverage(NamedVariables):
    """Follows a model's live weights with a moving average, and keeps a copy of that when told to.

    During an epoch the model holds the live weights. Between epochs they change places with the kept ones, so
    validation, checkpoints and the user see those. Weight `N` has the variables `mean.N` and `N`.

    Args:
        momentum: With 0 there is no average, and the live weights stand in for it.
        keeps: Whether a copy is kept even then.
    """

    def __init__(self, momentum: float, *, keeps: bool = False) -> None:
        super().__init__(name="average")
        self.momentum, self.keeps, self.followed = momentum, keeps or momentum > 0, Frozen({})

    def follow(self, model: keras.Model) -> None:
        """Makes sure of the copies for each weight that training can now change."""
        moving = {id(w) for w in model.trainable_weights} | {id(w) for w, _ in batch_statistics(model)}
        owned = [w for layer in model.layers if not isinstance(layer, NamedVariables) for w in layer.weights]
        self.followed = Frozen({str(place): w for place, w in enumerate(owned) if self.keeps and id(w) in moving})
        held = set(self.by_name)
        if {name for name in held if not name.startswith("mean.")} != {*self.followed.value, "steps", "swapped"}:
            self.restart()
        elif self.momentum and any(f"mean.{name}" not in held for name in self.followed.value):
            # Before format 3 the average itself was what the model showed.
            arrays = self.arrays()
            means = self._values() if arrays["swapped"] else {name: arrays[name] for name in self.followed.value}
            self.allocate(arrays | {f"mean.{name}": mean for name, mean in means.items()})

    def restart(self) -> None:
        """Takes the model's present weights as the live ones, their average and the kept ones."""
        values = self._values()
        means = {f"mean.{name}": value for name, value in values.items() if self.momentum}
        self.allocate({**values, **means, **zeros("steps", "swapped")})

    def _values(self) -> dict[str, np.ndarray]:
        return {name: ops.convert_to_numpy(weight) for name, weight in self.followed.value.items()}

    def _pairs(self, prefix: str) -> list[tuple[keras.Variable, keras.Variable]]:
        copies = self.by_name
        return [(w, copies[prefix + name]) for name, w in self.followed.value.items() if prefix + name in copies]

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
        for weight, copy in self._pairs("mean."):
            copy.assign(copy + ops.cast(rate, copy.dtype) * (of_batch.get(id(weight), weight) - copy))
        steps.assign(steps + 1)

    def in_use(self, model: keras.Model) -> contextlib.AbstractContextManager[None]:
        """For a step within an epoch: inside, the model computes with the average."""
        return backend.substituting(model, [(weight, mean.value) for weight, mean in self._pairs("mean.")])

    def keep(self, head: keras.Layer | None = None, factor: float = 1.0) -> None:
        """At the end of an epoch: makes the average what predicts, with the logits of `head` times `factor`."""
        means = {id(weight): mean for weight, mean in self._pairs("mean.")}
        is_plain = head is not None and head.trainable and not getattr(head, "lora_enabled", False)
        scaled = {id(weight) for weight in head.weights} if head is not None and is_plain else set()
        for weight, kept in self._pairs(""):
            kept.assign(means.get(id(weight), weight) * (factor if id(weight) in scaled else 1.0))

    def show(self, *, kept: bool) -> None:
        """Puts the kept weights, or the live ones, into the model."""
        if bool(self.get("swapped")) != kept:
            for weight, copy in self._pairs(""):
                held = weight * 1.0
                weight.assign(copy * 1.0)
                copy.assign(held)
            self.put(swapped=kept)


def batch_statistics(network: keras.Layer) -> list[tuple[keras.Variable, float]]:
    """The moving means and variances of the BatchNorm layers that train, each with its momentum."""
    return [
        (weight, layer.momentum)
        for layer in backend.all_layers(network)
        if isinstance(layer, keras.layers.BatchNormalization) and layer.trainable and layer.built and layer.momentum < 1
        for weight in (layer.moving_mean, layer.moving_variance)
    ]
