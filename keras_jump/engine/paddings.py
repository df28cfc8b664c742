"""Keeps the padding that PreAct ResNet-18's stored weights were trained with. A weights file holds no layers."""

from collections.abc import Sequence

import keras

from keras_jump import backend
from keras_jump.backbones import STRIDE_PADDING

Padding = Sequence[Sequence[int]]


def _layers(model: keras.Layer) -> list[keras.layers.ZeroPadding2D]:
    return [layer for layer in backend.all_layers(model) if layer.name.startswith(STRIDE_PADDING)]


def of(model: keras.Layer) -> list[Padding]:
    return [layer.padding for layer in _layers(model)]


def restore(model: keras.Layer, stored: Sequence[Padding] | None) -> None:
    """A file that names none is of format 3 or earlier, and was padded as by `"same"`: an even side at its end only."""
    for place, layer in enumerate(_layers(model)):
        padding = stored[place] if stored else [(side % 2, 1) for side in layer.input.shape[1:3]]
        layer.padding = tuple(map(tuple, padding))
