"""Gradient steps, and what the optimizer would have done in steps that are skipped."""

import contextlib
import functools
from collections.abc import Iterator

import keras
from keras import ops, tree

from keras_jump.backend.common import NAME, Nest, Objective, Tensor, jax, tf, torch
from keras_jump.backend.devices import replica_count
from keras_jump.backend.internals import all_layers
from keras_jump.backend.variables import values_of


def minimize(model: keras.Model, objective: Objective, weights: list[keras.Variable]) -> Nest:
    """Takes one optimizer step of `weights` on the objective's loss, and returns its outputs."""
    optimizer = model.optimizer
    if NAME == "jax":
        return _minimize_on_jax(model, objective, weights)
    if NAME == "torch":
        with torch.enable_grad():
            loss, only_if, outputs = objective()
            scaled = optimizer.scale_loss(loss)
            gradients = torch.autograd.grad(scaled, [w.value for w in weights], allow_unused=True)
        if only_if is None or only_if:
            optimizer.apply(list(gradients), weights)
        return tree.map_structure(torch.detach, outputs, none_is_leaf=False)
    with tf.GradientTape() as tape, _fused_normalization(model):
        loss, only_if, outputs = objective()
        scaled = optimizer.scale_loss(loss)
    gradients = tape.gradient(scaled, weights)
    # Replicas cannot synchronise inside a branch.
    if only_if is None or replica_count(model) > 1:
        optimizer.apply(gradients, weights)
    else:
        tf.cond(only_if, lambda: optimizer.apply(gradients, weights), lambda: None)
    return outputs


def _minimize_on_jax(model: keras.Model, objective: Objective, weights: list[keras.Variable]) -> Nest:
    optimizer = model.optimizer
    state = model.non_trainable_variables + model.metrics_variables
    known = [(v, v.value) for v in model.trainable_variables + state + optimizer.variables]

    def scaled_loss(values: list[Tensor]) -> tuple[Tensor, Nest]:
        with keras.StatelessScope([*known, *zip(weights, values, strict=True)], collect_losses=True):
            loss, only_if, outputs = objective()
            return optimizer.scale_loss(loss), (only_if, outputs, values_of(state))

    before = values_of(weights), values_of(optimizer.variables)
    gradients, (only_if, outputs, new_state) = jax.grad(scaled_loss, has_aux=True)(before[0])

    def apply() -> tuple[list[Tensor], list[Tensor]]:
        if len(weights) < len(model.trainable_variables):  # `stateless_apply` takes all the weights or none.
            with keras.StatelessScope(known):
                optimizer.apply(gradients, weights)
                return values_of(weights), values_of(optimizer.variables)
        new_weights, new_slots = optimizer.stateless_apply(before[1], gradients, before[0])
        return list(new_weights), list(new_slots)

    after = apply()
    if only_if is not None:  # Not a branch, for which a GPU would wait on the host.
        after = jax.tree.map(functools.partial(jax.numpy.where, only_if), after, before)
    for variable, value in zip(weights + optimizer.variables + state, after[0] + after[1] + new_state, strict=True):
        variable.assign(value)
    return outputs


@contextlib.contextmanager
def _fused_normalization(model: keras.Model) -> Iterator[None]:
    """Inside, BatchNorm over images trains with TensorFlow's one kernel, not the dozen that Keras composes.

    That is faster, holds fewer copies of the activations, and lets them stay in bfloat16. XLA fuses them by itself.
    """
    layers = [
        layer
        for layer in all_layers(model)
        if type(layer) is keras.layers.BatchNormalization
        and all((layer.trainable, layer.center, layer.scale, layer.axis in (-1, 3), layer.epsilon >= 1e-5))
        and not (model.jit_compile or layer.synchronized or getattr(layer, "renorm", False))
    ]
    for layer in layers:
        vars(layer)["call"] = functools.partial(_normalize, layer)
    try:
        yield
    finally:
        for layer in layers:
            del vars(layer)["call"]


def _normalize(layer: keras.Layer, inputs: Tensor, training: bool | None = None, mask: Tensor = None) -> Tensor:
    if not training or mask is not None or len(inputs.shape) != 4 or layer.compute_dtype == "float64":
        return type(layer).call(layer, inputs, training, mask)
    inputs, weights = tf.cast(inputs, layer.compute_dtype), (layer.gamma.value, layer.beta.value)
    outputs, mean, unbiased = tf.compat.v1.nn.fused_batch_norm(inputs, *weights, epsilon=layer.epsilon)
    count = tf.cast(tf.size(inputs, tf.int64) // inputs.shape[-1], "float32")
    for moving, value in ((layer.moving_mean, mean), (layer.moving_variance, unbiased * (count - 1) / count)):
        moving.assign(moving * layer.momentum + value * (1 - layer.momentum))
    return outputs


def inner_optimizer(optimizer: keras.Optimizer) -> keras.Optimizer:
    """The optimizer inside any loss scaling."""
    return getattr(optimizer, "inner_optimizer", optimizer)


def skip_scheduled_steps(optimizer: keras.Optimizer, steps: int) -> int:
    """Moves a learning-rate schedule on by up to `steps`, and returns by how many."""
    optimizer = inner_optimizer(optimizer)
    if not isinstance(optimizer._learning_rate, keras.optimizers.schedules.LearningRateSchedule):
        return 0
    steps -= steps % (optimizer.gradient_accumulation_steps or 1)
    if steps:
        next(variable for variable in optimizer.variables if variable.name == "iteration").assign_add(steps)
    return steps


def decay_weights(model: keras.Model, steps: Tensor) -> None:
    """Applies the optimizer's weight decay for `steps` steps that were not taken."""
    optimizer = inner_optimizer(model.optimizer)
    if optimizer.weight_decay:
        rate = ops.cast(optimizer.learning_rate, "float32") * optimizer.weight_decay
        kept = ops.power(1 - rate, steps / (optimizer.gradient_accumulation_steps or 1))
        for weight in filter(optimizer._use_weight_decay, model.trainable_weights):
            weight.assign(weight * ops.cast(kept, weight.dtype))
