"""The paper's network starts and computes as the authors' does, and weights from before it did so still load."""

import json

import h5py
import keras
import numpy as np
import pytest
from helpers import make_teacher

import keras_jump as kj


def test_a_strided_convolution_is_centred_on_its_shortcut():
    model = kj.backbones.preact_resnet18((8, 8, 3))
    strided = [layer for layer in model.layers if getattr(layer, "strides", None) == (2, 2)][:2]
    source = next(layer for layer in strided if layer.kernel_size == (1, 1)).input
    for layer in strided:
        kernel, middle = np.zeros(layer.kernel.shape), layer.kernel_size[0] // 2
        kernel[middle, middle] = np.eye(64, 128)
        layer.set_weights([kernel])
    x = np.random.default_rng(0).random((1, 8, 8, 64), "float32")
    for output in keras.Model(source, [layer.output for layer in strided])(x):
        np.testing.assert_allclose(keras.ops.convert_to_numpy(output)[..., :64], x[:, ::2, ::2], atol=1e-6)


def test_the_papers_heads_start_at_pytorchs_scale_and_a_users_head_is_left():
    teacher = make_teacher(preset="paper", head_width=32)
    teacher.build((None, 8))
    for dense in (teacher._network.head, *teacher._network.hadamard_head.dense_layers):
        kernel, bias = dense.get_weights()
        assert 0.9 < np.abs(kernel).max() * 32**0.5 <= 1 and 0 < np.abs(bias).max() * 32**0.5 <= 1
    model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(4), keras.layers.Dense(3, "softmax")])
    before = model.get_weights()[-2]
    kj.JumpTeacher.from_classifier(model, preset="paper").build((None, 8))
    np.testing.assert_array_equal(model.get_weights()[-2], before)


@pytest.mark.slow
def test_weights_that_were_trained_with_same_padding_predict_as_they_did(tmp_path, monkeypatch):
    def convolve_as_before(x, filters, size, stride=1):
        return keras.layers.Conv2D(filters, size, stride, "same", use_bias=False)(x)

    def built():
        teacher = kj.JumpTeacher(kj.backbones.preact_resnet18(x.shape[1:]), 3)
        teacher.build(x.shape)
        return teacher

    x, path = np.random.default_rng(0).normal(size=(4, 10, 12, 3)) * 20, tmp_path / "a.weights.h5"
    with monkeypatch.context() as patch:
        patch.setattr(kj.backbones, "_convolve", convolve_as_before)
        (old := built()).save_weights(path)
    with h5py.File(path, "r+") as file:
        facts = json.loads(file["vars"].pop("facts")[()].tobytes())
        del facts["paddings"]
        file["vars/facts"] = np.frombuffer(json.dumps(facts).encode(), "uint8")
    for _ in range(2):  # The second time, from what the first saved.
        (new := built()).predict(x, verbose=0)
        new.load_weights(path)
        np.testing.assert_allclose(new.predict(x, verbose=0), old.predict(x, verbose=0), atol=1e-5)
        new.save_weights(path)
