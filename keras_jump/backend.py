"""The only module that tells the backends apart or touches anything private in Keras."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops, tree
from keras.src.trainers.data_adapters import data_adapter_utils, is_tf_dataset
from keras.src.trainers.data_adapters.py_dataset_adapter import PyDatasetAdapter

NAME: str = keras.backend.backend()
if NAME == "tensorflow":
    import tensorflow as tf
elif NAME == "jax":
    import jax
elif NAME == "torch":
    import torch
else:
    raise ImportError(f"keras_jump cannot train on {NAME}. Set KERAS_BACKEND to tensorflow, jax or torch.")

Tensor = Any
Nest = Any  # A tensor or array, or a list, tuple or dict of nests.
Step = Callable[[Nest], Nest]
# Returns the loss, whether to update at all (`None` for always), and outputs of its own.
Objective = Callable[[], tuple[Tensor, Tensor | None, Nest]]

__all__ = ["is_tf_dataset"]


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
        return tree.map_structure(torch.detach, outputs)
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


def _minimize_on_jax(model: keras.Model, objective: Objective, weights: list[keras.Variable]) -> Nest:
    optimizer = model.optimizer
    state = model.non_trainable_variables + model.metrics_variables
    known = [(v, v.value) for v in model.trainable_variables + state + optimizer.variables]

    def scaled_loss(values: list[Tensor]) -> tuple[Tensor, Nest]:
        with keras.StatelessScope([*known, *zip(weights, values, strict=True)], collect_losses=True):
            loss, only_if, outputs = objective()
            return optimizer.scale_loss(loss), (only_if, outputs, _values(state))

    before = _values(weights), _values(optimizer.variables)
    gradients, (only_if, outputs, new_state) = jax.grad(scaled_loss, has_aux=True)(before[0])

    def apply() -> tuple[list[Tensor], list[Tensor]]:
        if len(weights) < len(model.trainable_variables):  # `stateless_apply` takes all the weights or none.
            with keras.StatelessScope(known):
                optimizer.apply(gradients, weights)
                return _values(weights), _values(optimizer.variables)
        new_weights, new_slots = optimizer.stateless_apply(before[1], gradients, before[0])
        return list(new_weights), list(new_slots)

    after = apply() if only_if is None else jax.lax.cond(only_if, apply, lambda: before)
    for variable, value in zip(weights + optimizer.variables + state, after[0] + after[1] + new_state, strict=True):
        variable.assign(value)
    return outputs


def _values(variables: Sequence[keras.Variable]) -> list[Tensor]:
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


def replica_count(model: keras.Model) -> int:
    """How many replicas' gradients are summed."""
    return int(model.distribute_strategy.num_replicas_in_sync) if NAME == "tensorflow" else 1


def is_chief(model: keras.Model) -> bool:
    """Whether this process is the one that writes files."""
    return bool(model.distribute_strategy.extended.should_checkpoint) if NAME == "tensorflow" else True


class Devices(NamedTuple):
    """The devices of all workers.

    Attributes:
        worker: This process's place among them; the chief's is 0.
        gather: Joins every worker's array, in that order.
    """

    scope: Callable[[], contextlib.AbstractContextManager[Any]] = contextlib.nullcontext
    replicas: int = 1
    workers: int = 1
    worker: int = 0
    gather: Callable[[np.ndarray], np.ndarray] = np.asarray


def all_devices() -> Devices:
    """Joins the cluster in `TF_CONFIG`, which must happen before any other TensorFlow work, or takes the local GPUs."""
    if NAME == "jax" and len(devices := keras.distribution.list_devices()) > 1:
        return Devices(keras.distribution.DataParallel(devices=devices).scope, len(devices))
    if NAME != "tensorflow":
        return Devices()
    if not os.environ.get("TF_CONFIG"):
        devices = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
        return Devices(tf.distribute.MirroredStrategy(devices).scope, len(devices)) if len(devices) > 1 else Devices()
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    replicas = strategy.experimental_distribute_values_from_function(lambda c: c.replica_id_in_sync_group)
    own = [int(replica) for replica in strategy.experimental_local_results(replicas)]

    def gather(rows: np.ndarray) -> np.ndarray:
        parts = strategy.experimental_distribute_values_from_function(
            lambda context: tf.constant(rows if context.replica_id_in_sync_group == own[0] else rows[:0])
        )
        return np.asarray(strategy.gather(parts, axis=0))

    count = strategy.num_replicas_in_sync
    return Devices(strategy.scope, count, count // len(own), own[0] // len(own), gather)


def _gpu() -> tuple[str, float] | None:
    """The first GPU's name and CUDA compute capability."""
    if NAME == "tensorflow" and (found := tf.config.get_visible_devices("GPU")):
        details = tf.config.experimental.get_device_details(found[0])
        return details.get("device_name", "GPU"), details.get("compute_capability", (1,))[0]
    if NAME == "jax" and (device := jax.devices()[0]).platform == "gpu":
        return device.device_kind, float(device.compute_capability) if "NVIDIA" in device.device_kind else 1
    if NAME == "torch" and torch.cuda.is_available():
        return torch.cuda.get_device_name(), torch.cuda.get_device_capability()[0]
    return None


def gpu_capability() -> float:
    """0 without a GPU."""
    return (_gpu() or ("", 0))[1]


def device_name() -> str:
    return (_gpu() or ("CPU", 0))[0]


def device_of(variable: keras.Variable) -> str:
    """`"cpu"` or `"gpu"`."""
    value = variable.value
    return "cpu" if "cpu" in str(value.devices() if NAME == "jax" else value.device).lower() else "gpu"


def peak_device_memory() -> float:
    """The most bytes that tensors have held on the first GPU; NaN without one."""
    if not _gpu():
        return float("nan")
    if NAME == "tensorflow":
        return float(tf.config.experimental.get_memory_info("GPU:0")["peak"])
    if NAME == "jax":
        return float(jax.devices()[0].memory_stats()["peak_bytes_in_use"])
    return float(torch.cuda.max_memory_allocated())


def variable_scope(model: keras.Model) -> contextlib.AbstractContextManager[Any]:
    """Variables made inside are mirrored as the model's own are."""
    return model.distribute_strategy.scope() if replica_count(model) > 1 else contextlib.nullcontext()


def local_rows(model: keras.Model, batch_size: int) -> list[np.ndarray]:
    """For each replica in this process, its positions in a global batch."""
    count = replica_count(model)
    shares = np.array_split(np.arange(batch_size), count)
    if count == 1:
        return shares
    strategy = model.distribute_strategy
    replicas = strategy.experimental_distribute_values_from_function(lambda c: c.replica_id_in_sync_group)
    return [shares[int(replica)] for replica in strategy.experimental_local_results(replicas)]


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
    return len({tuple(array.shape for array in tree.flatten(nest)) for nest in nests}) == 1


def _compile_for_tensorflow(model: keras.Model, step: Step) -> tuple[Step, Step | None]:
    def as_tensors(batch: Nest) -> Nest:
        return tree.map_structure(tf.constant, batch)

    if model.run_eagerly:
        return lambda batch: step(as_tensors(batch)), None
    # As in Keras, the user's own layers may use Python control flow on tensors.
    one = tf.function(step, jit_compile=bool(model.jit_compile), reduce_retracing=True)

    @tf.function(autograph=False, reduce_retracing=True)
    def stacked(batches: Nest) -> Nest:
        def body(index: Tensor, _: Nest) -> tuple[Tensor, Nest]:
            return index + 1, one(tree.map_structure(lambda t: t[index], batches))

        count = model.steps_per_execution
        return tf.while_loop(lambda index, _: index < count, body, body(tf.constant(0), None))[1]

    return lambda batch: one(as_tensors(batch)), lambda batches: stacked(as_tensors(batches))


def _compile_for_replicas(
    model: keras.Model, step: Step, per_row_outputs: bool
) -> Callable[[Sequence[Sequence[Nest]]], Nest]:
    strategy = model.distribute_strategy
    replicas = strategy.experimental_distribute_values_from_function(lambda c: c.replica_id_in_sync_group)
    first = int(strategy.experimental_local_results(replicas)[0])

    @tf.function(reduce_retracing=True)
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
            return _values(variables), outputs

    def stacked(values: list[Tensor], batches: Nest) -> tuple[list[Tensor], Nest]:
        values, outputs = jax.lax.scan(one, values, batches)
        return values, tree.map_structure(lambda steps: steps[-1], outputs)

    def stateful(function: Callable[..., tuple[list[Tensor], Nest]], batch_axis: int) -> Step:
        if model.jit_compile and not model.run_eagerly:
            function = jax.jit(function, donate_argnums=0)

        def run(batch: Nest) -> Nest:
            values, outputs = function(_values(variables), _shard(batch, batch_axis))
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
        optimizer._iterations.assign_add(steps)
    return steps


def decay_weights(model: keras.Model, steps: Tensor) -> None:
    """Applies the optimizer's weight decay for `steps` steps that were not taken."""
    optimizer = inner_optimizer(model.optimizer)
    if optimizer.weight_decay:
        rate = ops.cast(optimizer.learning_rate, "float32") * optimizer.weight_decay
        kept = ops.power(1 - rate, steps / (optimizer.gradient_accumulation_steps or 1))
        for weight in filter(optimizer._use_weight_decay, model.trainable_weights):
            weight.assign(weight * ops.cast(kept, weight.dtype))


def build_metrics(model: keras.Model, y: Tensor, y_pred: Tensor) -> None:
    """Makes the compiled metrics' variables, for arguments of these shapes."""
    if model._compile_metrics is not None and not model._compile_metrics.built:
        model._compile_metrics.build(y, y_pred)
        if NAME == "jax":  # Some metrics make theirs only at their first update.
            model._compile_metrics.update_state(y, y_pred)
            model._compile_metrics.reset_state()


def hears_batches(callback: keras.callbacks.Callback) -> bool:
    """Whether a callback does anything at a training batch. Telling it would wait for the device."""
    hooks = ("on_batch_begin", "on_batch_end", "on_train_batch_begin", "on_train_batch_end")
    return not all(getattr(getattr(callback, hook), "_is_default", False) for hook in hooks)


def take_resumed_epoch(model: keras.Model) -> int | None:
    """The epoch that a callback restored, if any. It holds for one `fit` only."""
    epoch: int | None = model._initial_epoch
    model._initial_epoch = None
    return epoch


def all_layers(model: keras.Layer) -> list[keras.Layer]:
    """The layer and all layers nested in it."""
    return list(model._flatten_layers())


def producer(tensor: keras.KerasTensor) -> tuple[keras.Operation, list[keras.KerasTensor]]:
    """The operation that made a symbolic tensor, and its inputs in that call."""
    operation, node_index, _ = tensor._keras_history
    return operation, list(operation._inbound_nodes[node_index].input_tensors)


def forget_variable(layer: keras.Layer, variable: keras.Variable) -> None:
    """Removes a variable that `add_weight` made."""
    layer._untrack_variable(variable)


def to_numpy(array: Any) -> np.ndarray:
    """Any backend's tensor, a pandas object or a list, as an array. Memory maps stay mapped."""
    if data_adapter_utils.is_torch_tensor(array):
        array = array.detach().cpu()
    return np.asarray(array)


def read_py_dataset(dataset: keras.utils.PyDataset) -> Iterator[Any]:
    """One pass over the batches in order, loaded by the data set's workers."""
    adapter = PyDatasetAdapter(dataset)
    adapter.on_epoch_begin()
    try:
        yield from adapter._get_iterator()
    finally:
        adapter.on_epoch_end()


def load_image(path: Tensor, **options: Any) -> Tensor:
    """Decodes a file in `tf.data` exactly as `keras.utils.image_dataset_from_directory` does."""
    from keras.src.utils.image_dataset_utils import _load_image_tf

    with tf.device("CPU:0"):
        return _load_image_tf(path, **options)
