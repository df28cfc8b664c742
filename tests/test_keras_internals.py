"""Each private name of Keras's that `backend/` uses. If one of these fails, Keras has moved it or changed it."""

import keras
import numpy as np
import pytest
from PIL import Image

from keras_jump import backend


def dense():
    layer = keras.layers.Dense(2)
    layer.build((None, 3))
    return layer


def test_initial_epoch_is_where_backup_and_restore_leaves_the_epoch(tmp_path):
    model, backup = keras.Sequential([keras.Input((3,)), dense()]), keras.callbacks.BackupAndRestore(tmp_path)
    model.compile("sgd")
    backup.set_model(model), backup.on_train_begin(), backup.on_epoch_end(4), backup.on_train_begin()
    assert [backend.take_resumed_epoch(model), backend.take_resumed_epoch(model)] == [5, None]


def test_flatten_layers_reaches_into_layers_that_are_not_models():
    wrapper = keras.layers.TimeDistributed(inner := dense())
    assert backend.all_layers(wrapper) == [wrapper, inner]


def test_keras_history_and_inbound_nodes_lead_from_a_tensor_to_its_call():
    layer, first, second = dense(), keras.Input((3,)), keras.Input((3,))
    layer(first)
    operation, (source,) = backend.producer(layer(second))
    assert operation is layer and source is second


def test_untrack_variable_and_tracker_let_a_built_layer_change_a_variable():
    layer = dense()
    backend.replace_variable(layer, layer.bias, np.ones(5, "float32"))
    assert [tuple(weight.shape) for weight in layer.weights] == [(3, 2), (5,)]


def test_py_dataset_adapter_and_its_get_iterator_read_in_order_with_workers():
    class Numbers(keras.utils.PyDataset):
        num_batches = 5

        def __getitem__(self, index):
            return (index,)

    assert list(backend.read_py_dataset(Numbers(workers=2))) == [(index,) for index in range(5)]


def test_load_image_tf_decodes_and_resizes(tf, tmp_path):
    Image.new("RGB", (6, 4), (10, 20, 30)).save(tmp_path / "a.png")
    options = {"image_size": (2, 3), "num_channels": 3, "interpolation": "bilinear", "data_format": "channels_last"}
    np.testing.assert_allclose(backend.load_image(str(tmp_path / "a.png"), **options), np.tile([10, 20, 30], (2, 3, 1)))


def test_learning_rate_holds_the_schedule():
    scheduled = keras.optimizers.SGD(keras.optimizers.schedules.PolynomialDecay(1.0, 10, 0.0))
    assert backend.skip_scheduled_steps(scheduled, 4) == 4 and float(scheduled.learning_rate) == pytest.approx(0.6)
    assert backend.skip_scheduled_steps(keras.optimizers.SGD(1.0), 4) == 0


def test_use_weight_decay_knows_the_exclusions():
    model, optimizer = (
        keras.Sequential([keras.Input((3,)), layer := dense()]),
        keras.optimizers.SGD(0.5, weight_decay=1),
    )
    optimizer.exclude_from_weight_decay([layer.bias]), model.compile(optimizer), optimizer.build(model.weights)
    layer.set_weights([np.ones((3, 2)), np.ones(2)])
    backend.decay_weights(model, 2.0)
    assert [weight.mean() for weight in layer.get_weights()] == [0.25, 1]


def test_value_is_where_a_variable_keeps_its_tensor():
    """As a compiled JAX step assumes."""
    variable, other = keras.Variable(1.0), keras.Variable(2.0)
    variable._value = other.value
    assert variable.numpy() == 2
