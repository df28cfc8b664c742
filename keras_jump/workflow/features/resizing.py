"""Resizes images inside the saved model as Pillow resizes them for training."""

import keras
import numpy as np
from keras import ops

from keras_jump.backend import Tensor
from keras_jump.engine import surgery
from keras_jump.workflow.features.image_inputs import ImageInputs


def for_any_size(model: keras.Model, inputs: ImageInputs) -> keras.Model:
    """A model that was trained on such images, behind their resizing."""
    height, width, channels = inputs.shape
    pixels = keras.Input((None, None, channels), name="pixels")
    fitted = resized(pixels, height, width, rounded=tuple(inputs.value_range) == (0, 255))
    return keras.Model(pixels, surgery.for_inference(model, fitted), name="keras_jump_image_model")


def resized(images: Tensor, height: int, width: int, *, rounded: bool) -> Tensor:
    """Bilinear with antialiasing, for images of any size. If `rounded`, to whole numbers after each direction.

    `Resizing(antialias=True)` is much the same, but neither TFLite nor XLA has its kernel.
    """
    planes = _stretched(ops.transpose(images, (0, 3, 1, 2)), width, rounded)
    planes = _stretched(ops.transpose(planes, (0, 1, 3, 2)), height, rounded)
    return ops.transpose(planes, (0, 3, 2, 1))


def _stretched(planes: Tensor, size: int, rounded: bool) -> Tensor:
    """Resizes the last axis. A Keras graph can tell its length only by counting."""
    ones = ops.transpose(ops.ones_like(planes[:1, 0, 0, :]), (1, 0))
    scale = ops.sum(ones, axis=0, keepdims=True) / size
    distances = ops.cumsum(ones, axis=0) - 0.5 - scale * (np.arange(size, dtype="float32") + 0.5)
    shares = ops.relu(1 - ops.abs(distances) / ops.maximum(scale, 1.0))
    planes = ops.matmul(planes, shares / ops.sum(shares, axis=0, keepdims=True))
    if not rounded:
        return planes
    # What has the right size already stays as it is, and gradients pass, as saliency maps need.
    return planes + ops.sign(ops.abs(scale - 1)) * ops.stop_gradient(ops.floor(planes + 0.5) - planes)
