import keras
import numpy as np
import pytest
import scipy.linalg
from helpers import tensorflow_only
from hypothesis import given, settings
from hypothesis import strategies as st
from keras.ops import convert_to_numpy as to_numpy
from keras.ops import convert_to_tensor as to_tensor
from PIL import Image, ImageDraw, ImageEnhance, ImageOps

from keras_jump.layers import HadamardHead, JumpAugmentation, image_ops


@pytest.mark.parametrize(
    ("classes", "length"), [(2, 32), (10, 32), (14, 32), (50, 64), (100, 64), (101, 128), (5000, 8192)]
)
def test_code_length_follows_the_classes(classes, length):
    assert HadamardHead(classes).code_length == length


@settings(max_examples=12)
@given(st.integers(1, 10), st.floats(0, 1))
def test_codes_are_hadamard_rows_that_decode_to_their_class(power, fill):
    length = 2**power
    classes = max(2, round(2 * length * fill))
    head, matrix = HadamardHead(classes, length), scipy.linalg.hadamard(length)
    codes = to_numpy(head.encode(to_tensor(np.eye(classes, dtype="float32"))))
    np.testing.assert_array_equal(codes, np.vstack([matrix, -matrix])[:classes])
    similarities = to_numpy(head.similarities(to_tensor(codes)))
    np.testing.assert_array_equal(similarities, codes @ codes.T / length)
    assert (similarities - np.eye(classes)).max() == 0  # Any two codes differ in at least half of their bits.


def test_layers_save_and_load(tmp_path):
    stack = [JumpAugmentation("strong", magnitude=7, value_range=(0, 1), seed=3), keras.layers.Flatten()]
    model = keras.Sequential([keras.Input((6, 6, 3)), *stack, HadamardHead(5, 8, width=4, dropout=0.0)])
    model.save(tmp_path / "model.keras")
    loaded, x = keras.saving.load_model(tmp_path / "model.keras"), np.random.rand(4, 6, 6, 3).astype("float32")
    for training in (False, True):
        np.testing.assert_allclose(to_numpy(loaded(x, training=training)), to_numpy(model(x, training=training)), 1e-5)


def cut_out(image):
    ImageDraw.Draw(image := image.copy()).rectangle((10, 4, 14, 8), "#7f7f7f")
    return image


def warp(angle=0.0, shear=(0.0, 0.0), shift=(0.0, 0.0)):
    return lambda x, v: image_ops.warp(x, v(angle), (v(shear[0]), v(shear[1])), (v(shift[0]), v(shift[1])))


def affine(*coefficients):
    return lambda image: image.transform(image.size, Image.Transform.AFFINE, coefficients)


OPERATIONS = {
    "autocontrast": (lambda x, v: image_ops.autocontrast(x), ImageOps.autocontrast),
    "equalize": (lambda x, v: image_ops.equalize(x), ImageOps.equalize),
    "brightness": (lambda x, v: image_ops.brightness(x, v(1.4)), lambda i: ImageEnhance.Brightness(i).enhance(1.4)),
    "colour": (lambda x, v: image_ops.colour(x, v(0.3)), lambda i: ImageEnhance.Color(i).enhance(0.3)),
    "contrast": (lambda x, v: image_ops.contrast(x, v(0.6)), lambda i: ImageEnhance.Contrast(i).enhance(0.6)),
    "sharpness": (lambda x, v: image_ops.sharpness(x, v(0.3)), lambda i: ImageEnhance.Sharpness(i).enhance(0.3)),
    "posterize": (lambda x, v: image_ops.posterize(x, v(5)), lambda i: ImageOps.posterize(i, 5)),
    "solarize": (lambda x, v: image_ops.solarize(x, v(150)), lambda i: ImageOps.solarize(i, 150)),
    "cut out": (lambda x, v: image_ops.cut_out(x, v(4), v(0.26), v(0.31)), cut_out),
    "rotate": (warp(angle=np.radians(12)), lambda i: i.rotate(12)),
    "shear x": (warp(shear=(0.07, 0.0)), affine(1, 0.07, 0, 0, 1, 0)),
    "shear y": (warp(shear=(0.0, -0.07)), affine(1, 0, 0, -0.07, 1, 0)),
    "translate": (warp(shift=(2.0, -1.0)), affine(1, 0, 2, 0, 1, -1)),
}


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("name", OPERATIONS)
def test_operations_match_pillow(name, channels):
    ours, pillows = OPERATIONS[name]
    images = (np.random.default_rng(0).beta(2, 3, (2, 24, 40, channels)) * [[[[200]]], [[[140]]]] + 20).astype("uint8")
    result = ours(to_tensor(images.astype("float32")), lambda v: to_tensor(np.full((2, 1, 1, 1), v, "float32")))
    expected = np.array([pillows(Image.fromarray(image.squeeze())) for image in images]).reshape(images.shape)
    assert (np.abs(to_numpy(result) - expected) > 1.5).mean() < 0.005


def test_weak_views_are_every_flip_and_reflected_crop():
    image = np.arange(16 * 16, dtype="float32").reshape(16, 16)
    padded = np.pad(image, 2, "reflect")
    crops = [padded[top : top + 16, left : left + 16] for top in range(5) for left in range(5)]
    views = to_numpy(JumpAugmentation("weak", seed=0)(np.repeat(image[None], 1000, 0), training=True))
    assert {view.tobytes() for view in views} == {c.tobytes() for crop in crops for c in (crop, crop[:, ::-1])}


@pytest.mark.parametrize("batch", [pytest.param(3, marks=pytest.mark.slow), 600])
def test_each_image_draws_its_own_operations(batch):
    layer, flat = JumpAugmentation("strong", seed=0), np.full((batch, 20, 20, 1), 10, "float32")
    views = np.concatenate([to_numpy(layer(flat, training=True)) for _ in range(200 if batch == 3 else 1)])
    inverted = np.median(views, axis=(1, 2, 3)) > 200
    assert inverted.mean() == pytest.approx(2 * (1 / 32) * (31 / 32), abs=0.025)
    assert ((views == 127).sum((1, 2, 3)) >= 4).all()


def test_blend_gives_the_weak_view_the_larger_share():
    layer, black = JumpAugmentation(seed=0), np.zeros((1, 20, 20, 1), "float32")
    shares = np.array([to_numpy(layer(black, training=True)).max() / 127 for _ in range(60)])
    assert np.median(shares) == pytest.approx(0.39, abs=0.05)  # The lower quartile of Beta(5, 5).


@pytest.mark.parametrize("shape", [(1, 1, 1, 3), (5, 2, 9, 1), (33, 7, 5, 3), (2, 28, 28)])
def test_any_size_and_range(shape):
    images = np.random.default_rng(0).uniform(-1, 1, shape).astype("float32")
    views = [
        to_numpy(JumpAugmentation(value_range=limits, seed=0)(scaled, training=True))
        for limits, scaled in (((-1, 1), images), ((-2, 2), 2 * images))
    ]
    assert views[0].shape == shape and np.abs(views[0]).max() <= 1.0001
    np.testing.assert_allclose(2 * views[0], views[1], atol=1e-4)
    np.testing.assert_array_equal(to_numpy(JumpAugmentation()(images)), images)


def test_only_images_are_augmented():
    with pytest.raises(ValueError, match="needs images"):
        JumpAugmentation()(np.zeros((4, 8)))


@tensorflow_only
def test_xla_compiles_it_for_any_batch_size(tf):
    layer, images = JumpAugmentation(seed=0), np.random.rand(40, 8, 8, 3).astype("float32") * 255
    signature = [tf.TensorSpec((None, 8, 8, 3))]
    compiled = tf.function(lambda x: layer(x, training=True), jit_compile=True, input_signature=signature)
    first, second = compiled(images).numpy(), compiled(images).numpy()
    assert first.shape == images.shape and not np.allclose(first, second) and 0 <= first.min() <= first.max() <= 255
