"""The operations of the paper's RandAugment, as Pillow defines them, on whole batches.

Images are `(batch, height, width, channels)` floats from 0 to 255. Every other argument
has one value an image, in the shape `(batch, 1, 1, 1)`.
"""

import numpy as np
from keras import ops

from keras_jump.backend import Tensor

GREY = 127.0


def pick_pixels(images: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Each image's pixels at integer `rows` and `columns`, which broadcast to `(batch, height, width)`."""
    _, height, width, channels = images.shape
    first_pixel = ops.reshape(ops.arange(ops.shape(images)[0], dtype="int32"), (-1, 1, 1)) * (height * width)
    return ops.take(ops.reshape(images, (-1, channels)), first_pixel + rows * width + columns, axis=0)


def autocontrast(images: Tensor) -> Tensor:
    low, high = ops.min(images, (1, 2), keepdims=True), ops.max(images, (1, 2), keepdims=True)
    return ops.where(high > low, (images - low) * 255 / ops.maximum(high - low, 1e-6), images)


def equalize(images: Tensor) -> Tensor:
    count, channels = ops.shape(images)[0], images.shape[-1]
    levels = ops.cast(ops.round(images), "int32")
    histogram_of = ops.reshape(ops.arange(count * channels, dtype="int32"), (-1, 1, 1, channels))
    bins = histogram_of * 256 + levels
    ones = ops.ones_like(ops.reshape(images, (-1,)))
    histograms = ops.reshape(ops.segment_sum(ones, ops.reshape(bins, (-1,)), count * channels * 256), (-1, 256))
    darker = ops.cumsum(histograms, axis=1) - histograms
    step = ops.floor(ops.max(ops.where(histograms > 0, darker, 0), axis=1, keepdims=True) / 255)
    spread = ops.minimum(ops.floor((darker + ops.floor(step / 2)) / ops.maximum(step, 1)), 255)
    lookup = ops.where(step > 0, spread, ops.arange(256, dtype="float32"))
    return ops.take(ops.reshape(lookup, (-1,)), bins, axis=0)


def _blend(base: Tensor, images: Tensor, factor: Tensor) -> Tensor:
    return ops.clip(base + factor * (images - base), 0, 255)


def _luminance(images: Tensor) -> Tensor:
    return images if images.shape[-1] == 1 else ops.matmul(images, np.array([[0.299], [0.587], [0.114]], "float32"))


def brightness(images: Tensor, factor: Tensor) -> Tensor:
    return _blend(0.0, images, factor)


def colour(images: Tensor, factor: Tensor) -> Tensor:
    return _blend(_luminance(images), images, factor)


def contrast(images: Tensor, factor: Tensor) -> Tensor:
    return _blend(ops.mean(_luminance(images), (1, 2), keepdims=True), images, factor)


def sharpness(images: Tensor, factor: Tensor) -> Tensor:
    if min(images.shape[1:3]) < 3:
        return images
    tall = images[:, :-2] + images[:, 1:-1] + images[:, 2:]
    box = tall[:, :, :-2] + tall[:, :, 1:-1] + tall[:, :, 2:]
    smoothing = (box - 9 * images[:, 1:-1, 1:-1]) / 13
    return _blend(images + ops.pad(smoothing, [(0, 0), (1, 1), (1, 1), (0, 0)]), images, factor)


def posterize(images: Tensor, bits: Tensor) -> Tensor:
    step = ops.round(ops.power(2.0, 8 - bits))
    return ops.floor(ops.round(images) / step) * step


def solarize(images: Tensor, threshold: Tensor) -> Tensor:
    return ops.where(images < threshold, images, 255 - images)


def cut_out(images: Tensor, side: Tensor, centre_y: Tensor, centre_x: Tensor) -> Tensor:
    """Paints a grey square of `side` pixels (both edges included), centred at shares of the size."""

    def covers(centre: Tensor, shape: tuple[int, ...], size: int) -> Tensor:
        start = ops.floor(ops.maximum(centre * size - side / 2, 0))
        position = ops.reshape(ops.arange(size, dtype="float32"), shape)
        return ops.logical_and(position >= start, position <= start + side)

    _, height, width, _ = images.shape
    inside = ops.logical_and(covers(centre_y, (1, -1, 1, 1), height), covers(centre_x, (1, 1, -1, 1), width))
    return ops.where(inside, GREY, images)


def warp(images: Tensor, angle: Tensor, shear: tuple[Tensor, Tensor], shift: tuple[Tensor, Tensor]) -> Tensor:
    """Rotates about the centre (radians, anticlockwise), shears and shifts along x and y, filling with black."""
    _, height, width, _ = images.shape
    y = ops.reshape(ops.arange(height, dtype="float32") + 0.5, (1, -1, 1, 1))
    x = ops.reshape(ops.arange(width, dtype="float32") + 0.5, (1, 1, -1, 1))
    cos, sin = ops.cos(angle), ops.sin(angle)
    from_x = cos * (x - width / 2) - sin * (y - height / 2) + width / 2 + shear[0] * y + shift[0]
    from_y = sin * (x - width / 2) + cos * (y - height / 2) + height / 2 + shear[1] * x + shift[1]
    from_x, from_y = ops.cast(ops.floor(from_x), "int32"), ops.cast(ops.floor(from_y), "int32")
    columns, rows = ops.clip(from_x, 0, width - 1), ops.clip(from_y, 0, height - 1)
    inside = ops.logical_and(ops.equal(columns, from_x), ops.equal(rows, from_y))
    return ops.where(inside, pick_pixels(images, rows[..., 0], columns[..., 0]), 0.0)
