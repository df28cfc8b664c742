"""Trains on one device and on several, in a process of its own, and asserts that they agree."""

import os
import sys

import keras
import numpy as np
from helpers import blobs, f1, fit, flagged, make_teacher

DATA = blobs(size=301)  # Leaves an uneven last batch.


def train(preset, **compiling):
    keras.utils.set_random_seed(0)
    optimizer = keras.optimizers.SGD(0.3, weight_decay=0.01)
    model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(32, "relu", kernel_regularizer="l2")])
    teacher = make_teacher(model=model, preset=preset, optimizer=optimizer, compiling=compiling)
    for dropout in teacher._network.hadamard_head.dropout_layers:
        dropout.rate = 0.0
    return teacher


def finish(teacher):
    history = fit(teacher, DATA.x, DATA.y, epochs=5, validation_data=(DATA.x, DATA.truth)).history
    assert history["trusted"][-1] < 0.95
    return history, teacher.get_weights(), teacher.label_report(DATA.x, DATA.y).sort_values("id")["label_quality"]


def with_fewer_rows_than_devices(scope, preset):
    """Training, validation and the report each end on a batch of one row."""
    rng, truth = np.random.default_rng(0), np.arange(65) % 2
    x = (rng.normal(size=(65, 6, 6, 1)) + 2 * truth[:, None, None, None]).astype("float32")
    with scope():
        stack = [keras.layers.Conv2D(4, 3), keras.layers.BatchNormalization(momentum=0.5), keras.layers.ReLU()]
        teacher = make_teacher(2, model=keras.Sequential([keras.Input((6, 6, 1)), *stack]), preset=preset)
        history = fit(teacher, x, truth, batch_size=32, epochs=12, validation_data=(x[:33], truth[:33])).history
        assert all(np.isfinite(weight).all() for weight in teacher.get_weights())
        chances = np.asarray(teacher(x))
        report = teacher.label_report(x[:33], truth[:33])
        if "TF_CONFIG" not in os.environ:  # Keras's own `predict` does not run on several workers.
            np.testing.assert_allclose(teacher.predict(x, verbose=0), chances, atol=1e-5)
    assert (chances.argmax(1) == truth).mean() > 0.95 and sorted(report["id"]) == list(range(33))
    np.testing.assert_allclose(history["val_loss"][-1], -np.log(chances[np.arange(33), truth[:33]]).mean(), atol=1e-4)


def main(kind):
    if kind == "jax":
        devices = keras.distribution.list_devices()
        assert len(devices) == 2
        scope = keras.distribution.DataParallel(devices=devices).scope
    else:
        import tensorflow as tf

        if kind == "mirrored":
            cpu = tf.config.list_physical_devices("CPU")[0]
            tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
            strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
        else:
            strategy = tf.distribute.MultiWorkerMirroredStrategy()
        assert strategy.num_replicas_in_sync == 2
        scope = strategy.scope
    for preset in ("default", "paper"):
        alone = finish(train(preset))
        with scope():
            teacher = train(preset, steps_per_execution=2)
            together = finish(teacher) if kind == "jax" else None
        together = together or finish(teacher)
        keras.tree.map_structure(lambda a, b: np.testing.assert_allclose(a, b, atol=2e-4), alone, together)
        if kind == "mirrored":
            for column in teacher.state.table.weights:
                np.testing.assert_array_equal(*(copy.numpy()[:-1] for copy in column.value.values))
        with_fewer_rows_than_devices(scope, preset)
    with scope():  # Mixup pairs samples within a replica, so here the weights differ from one device's.
        teacher = train("semi")
        fit(teacher, DATA.x, np.where(np.arange(301) < 200, DATA.y, -1), epochs=6)
        assert f1(flagged(teacher), DATA.wrong[:200]) > 0.9
        assert (teacher.pred_probs().argmax(1) == DATA.truth).mean() > 0.95


if __name__ == "__main__":
    main(sys.argv[1])
