"""One optimizer step, which may stand for several of plain training."""

import keras
from keras import ops

from keras_jump import backend
from keras_jump.backend import Nest, Tensor
from keras_jump.data.source import Batch
from keras_jump.engine.averaging import batch_statistics
from keras_jump.engine.state import State


def layer_losses(model: keras.Model) -> Tensor:
    """The sum of the regularisers and of what layers added in this step's forward pass."""
    return sum((ops.sum(ops.cast(loss, "float32")) for loss in model.losses), ops.zeros((), "float32"))


def update_weights(
    model: keras.Model, state: State, batch: Batch, objective: backend.Objective, only: keras.Layer | None = None
) -> Nest:
    """Minimises the objective, with the regularisation of all the steps that this one stands for.

    Returns the objective's outputs, and what the layers added to its loss.
    """
    skipped = state.run.by_name["stride"] - 1

    def regularised() -> tuple[Tensor, Tensor | None, Nest]:
        loss, only_if, outputs = objective()
        added = layer_losses(model)
        penalties = [ops.cast(w.regularizer(w), "float32") for w in model.trainable_weights if w.regularizer]
        loss += (added + skipped * sum(penalties)) / backend.replica_count(model)
        return loss, only_if, (outputs, added)

    statistics = state.average.before_step(model)
    outputs_and_added = backend.minimize(model, regularised, (only or model).trainable_weights)
    backend.decay_weights(model, skipped)
    if backend.replica_count(model) > 1:
        # Keras leaves each replica its own, so that a prediction would depend on the device that made it.
        backend.average_over_replicas([weight for weight, _ in batch_statistics(model)], ops.sum(batch.shares))
    state.average.update(model, statistics)
    return outputs_and_added
