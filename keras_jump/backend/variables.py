"""Reads and writes variables inside a step."""

import contextlib
from collections.abc import Iterator, Sequence

import keras

from keras_jump.backend.common import NAME, Tensor, tf


def values_of(variables: Sequence[keras.Variable]) -> list[Tensor]:
    return [variable.value for variable in variables]


@contextlib.contextmanager
def substituting(model: keras.Model, pairs: Sequence[tuple[keras.Variable, Tensor]]) -> Iterator[None]:
    """Inside, the given variables read as other values. No write outlasts the block."""
    if not pairs:
        yield
        return
    # A scope hides the one that a compiled JAX step runs in, so it needs every variable.
    others = [(v, v.value) for v in model.variables] if NAME == "jax" else []
    with keras.StatelessScope([*others, *pairs]):
        yield


def average_over_replicas(variables: Sequence[keras.Variable], weight: Tensor) -> None:
    """In a step on several replicas, gives each the weighted mean of their values."""
    if variables:
        parts = [weight * tf.cast(variable.value, "float32") for variable in variables]
        total, *sums = tf.distribute.get_replica_context().all_reduce("sum", [weight, *parts])
        for variable, summed in zip(variables, sums, strict=True):
            variable.assign(summed / total)


def read_rows(variable: keras.Variable, ids: Tensor) -> Tensor:
    """Gathers rows, at a cost that does not depend on the variable's length."""
    return tf.gather(variable.value, ids) if NAME == "tensorflow" else variable.value[ids]


def write_rows(variable: keras.Variable, ids: Tensor, rows: Tensor) -> None:
    """Overwrites rows in place. Every replica receives every replica's rows."""
    if NAME == "jax":
        variable.assign(variable.value.at[ids].set(rows))
    elif NAME == "torch":
        variable.value[ids] = rows
    else:
        if tf.distribute.get_strategy().num_replicas_in_sync > 1:
            gather = tf.distribute.get_replica_context().all_gather
            ids, rows = gather(tf.identity(ids), axis=0), gather(tf.identity(rows), axis=0)
        variable.value.scatter_update(tf.IndexedSlices(rows, ids))
