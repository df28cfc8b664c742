"""Compiles a step that assigns variables, on any backend."""

from collections.abc import Callable, Sequence

import keras
import numpy as np
import scipy.sparse
from keras import ops, tree

from keras_jump.backend.common import NAME, Nest, Step, Tensor, jax, tf, torch
from keras_jump.backend.devices import replica_count
from keras_jump.backend.sparse import as_tensorflow
from keras_jump.backend.variables import values_of


def compile_step(
    model: keras.Model, step: Step, variables: Sequence[keras.Variable], *, per_row_outputs: bool = False
) -> Callable[[Sequence[Sequence[Nest]]], Nest]:
    """Makes `step` a function of a list of batches, which returns the last one's outputs.

    A batch is given as one nest of NumPy arrays for each local replica. The step may
    read and assign `variables` freely on every backend.
    """
    if NAME == "tensorflow" and replica_count(model) > 1:
        return _compile_for_replicas(model, step, per_row_outputs)
    if NAME == "tensorflow":
        run_one, run_stacked = _compile_for_tensorflow(model, step)
    elif NAME == "jax":
        run_one, run_stacked = _compile_for_jax(model, step, variables)
    else:
        run_one, run_stacked = _compile_for_torch(model, step), None

    def run(batches: Sequence[Sequence[Nest]]) -> Nest:
        nests = [shares[0] for shares in batches]
        if run_stacked and len(nests) == model.steps_per_execution > 1 and _can_stack(nests):
            return run_stacked(tree.map_structure(lambda *arrays: np.stack(arrays), *nests))
        return [run_one(nest) for nest in nests][-1]

    return run


def _can_stack(nests: Sequence[Nest]) -> bool:
    are_dense = not any(map(scipy.sparse.issparse, tree.flatten(nests[0])))
    return are_dense and len({tuple(array.shape for array in tree.flatten(nest)) for nest in nests}) == 1


def _compile_for_tensorflow(model: keras.Model, step: Step) -> tuple[Step, Step | None]:
    def as_tensors(batch: Nest) -> Nest:
        return tree.map_structure(as_tensorflow, batch)

    if model.run_eagerly:
        return lambda batch: step(as_tensors(batch)), None
    one = tf.function(step, autograph=_is_subclassed(model), jit_compile=bool(model.jit_compile), reduce_retracing=True)

    @tf.function(autograph=False, reduce_retracing=True)
    def stacked(batches: Nest) -> Nest:
        def body(index: Tensor, _: Nest) -> tuple[Tensor, Nest]:
            return index + 1, one(tree.map_structure(lambda t: t[index], batches))

        count = model.steps_per_execution
        return tf.while_loop(lambda index, _: index < count, body, body(tf.constant(0), None))[1]

    return lambda batch: one(as_tensors(batch)), lambda batches: stacked(as_tensors(batches))


def _is_subclassed(model: keras.Model) -> bool:
    """A user's own step may use Python control flow on tensors. Ours do not, and AutoGraph takes seconds."""
    return not type(model).__module__.startswith("keras_jump.")


def _compile_for_replicas(
    model: keras.Model, step: Step, per_row_outputs: bool
) -> Callable[[Sequence[Sequence[Nest]]], Nest]:
    strategy = model.distribute_strategy
    replicas = strategy.experimental_distribute_values_from_function(lambda c: c.replica_id_in_sync_group)
    first = int(strategy.experimental_local_results(replicas)[0])

    @tf.function(autograph=_is_subclassed(model), reduce_retracing=True)
    def one(shares: Nest) -> Nest:
        batch = strategy.experimental_distribute_values_from_function(
            lambda context: shares[context.replica_id_in_sync_group - first]
        )
        outputs = strategy.run(step, args=(batch,))
        if per_row_outputs:
            return tree.map_structure(lambda rows: strategy.gather(rows, axis=0), outputs)
        return strategy.experimental_local_results(outputs)[0]

    return lambda batches: [one(tree.map_structure(tf.constant, list(shares))) for shares in batches][-1]


def _compile_for_jax(model: keras.Model, step: Step, variables: Sequence[keras.Variable]) -> tuple[Step, Step]:
    def one(values: list[Tensor], batch: Nest) -> tuple[list[Tensor], Nest]:
        with keras.StatelessScope(list(zip(variables, values, strict=True)), collect_losses=True):
            outputs = step(batch)
            return values_of(variables), outputs

    def stacked(values: list[Tensor], batches: Nest) -> tuple[list[Tensor], Nest]:
        values, outputs = jax.lax.scan(one, values, batches)
        return values, tree.map_structure(lambda steps: steps[-1], outputs)

    def stateful(function: Callable[..., tuple[list[Tensor], Nest]], batch_axis: int) -> Step:
        if model.jit_compile and not model.run_eagerly:
            function = jax.jit(function, donate_argnums=0)

        def run(batch: Nest) -> Nest:
            values, outputs = function(values_of(variables), _shard(batch, batch_axis))
            for variable, value in zip(variables, values, strict=True):
                variable._value = value
            return outputs

        return run

    return stateful(one, 0), stateful(stacked, 1)


def _shard(batch: Nest, batch_axis: int) -> Nest:
    distribution = keras.distribution.distribution()
    if distribution is None:
        return batch

    def shard(array: np.ndarray) -> Tensor:
        axes = [None] * array.ndim
        # A batch that does not divide evenly is computed whole on every device.
        if array.shape[batch_axis] % distribution.num_model_replicas == 0:
            axes[batch_axis] = distribution.batch_dim_name
        return jax.device_put(array, keras.distribution.TensorLayout(axes, distribution.device_mesh).backend_layout)

    return tree.map_structure(shard, batch)


def _compile_for_torch(model: keras.Model, step: Step) -> Step:
    function = torch.compile(step) if model.jit_compile and not model.run_eagerly else step

    def run(batch: Nest) -> Nest:
        with torch.no_grad():
            return function(tree.map_structure(ops.convert_to_tensor, batch))

    return run
