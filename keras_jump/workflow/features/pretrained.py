"""Pretrained image backbones, each behind the preprocessing that it was trained with."""

import contextlib
import functools
import importlib.util
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from keras_jump import backbones
from keras_jump.engine import surgery

DINO, EFFICIENT_NET = "hf://facebook/dinov2-small", "EfficientNetV2B0"
IMAGENET_MEAN, IMAGENET_DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
HUB_EXTRA = 'Install the `hub` extra: pip install ".[hub]" in the clone of keras_jump.'


class NoWeightsError(OSError):
    """The weights are neither cached nor to be downloaded."""


def default_name() -> str:
    return DINO if importlib.util.find_spec("keras_hub") else EFFICIENT_NET


def load(name: str, side: int) -> keras.Model:
    """A model from square pixels of 0 to 255 to one vector of features. They have this side, if it allows that."""
    try:
        build = backbones.builder(name)
    except ValueError as error:
        if not is_hub_preset(name):
            raise ValueError(f"{error} With the `hub` extra, KerasHub's presets work too.") from error
        return _load_preset(name, side)
    try:
        return _with_weights(name, side, functools.partial(_from_applications, build))
    except NoWeightsError:
        try:
            build((side, side, 3))
        except ValueError as error:
            raise ValueError(f"{name} cannot take images of {side} pixels ({error}). Change --image-size.") from error
        raise


def is_hub_preset(name: str) -> bool:
    if "://" in name or Path(name, "config.json").is_file():
        return True
    return importlib.util.find_spec("keras_hub") is not None and name in import_hub().models.Backbone.presets


def _load_preset(name: str, side: int) -> keras.Model:
    features = functools.partial(_from_hub, name)
    try:
        return _with_weights(name, side, features)
    except NoWeightsError as failure:
        try:
            inputs = import_hub().models.Backbone.from_preset(name, load_weights=False).inputs
        except Exception:
            raise failure from failure.__cause__
        if [len(tensor.shape) for tensor in inputs] != [4]:
            raise ValueError(f"{name} is not a model of images. Choose another --backbone.") from failure
        if inputs[0].shape[1] in (None, side):
            raise
    return _with_weights(name, inputs[0].shape[1], features)  # A ViT's weights fit only the size that it learned on.


def _with_weights(name: str, side: int, features: Callable[[keras.KerasTensor], keras.KerasTensor]) -> keras.Model:
    pixels = keras.Input((side, side, 3))
    with downloading(name):
        return keras.Model(pixels, features(pixels), name="pretrained")


@contextlib.contextmanager
def downloading(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Keras reports a failed download as a bare `Exception`.
        cause = " ".join(str(error).split())[:240].rstrip(".")
        raise NoWeightsError(f"The weights of {name} cannot be had ({cause}).") from error


def _from_applications(build: Any, pixels: keras.KerasTensor) -> keras.KerasTensor:
    # Each family's `preprocess_input` is an affine map of a pixel's colours, so four pixels give it as a layer.
    probes = np.vstack([np.zeros(3), 255 * np.eye(3)]).astype("float32").reshape(1, 1, 4, 3)
    mapped = np.asarray(backbones.preprocessing_of(build)(probes)).reshape(4, 3)
    colours = layers.Dense(3, trainable=False, name="colours")
    x = colours(pixels)
    colours.set_weights([(mapped[1:] - mapped[0]) / 255, mapped[0]])
    return build(pixels.shape[1:], weights="imagenet")(x)


def import_hub() -> Any:
    try:
        return importlib.import_module("keras_hub")
    except ImportError as error:
        raise OSError(f"KerasHub is missing, or does not suit this version of Keras. {HUB_EXTRA}") from error


def _from_hub(name: str, pixels: keras.KerasTensor) -> keras.KerasTensor:
    keras_hub = import_hub()
    backbone = keras_hub.models.Backbone.from_preset(name, image_shape=tuple(pixels.shape[1:]))
    converter = None
    with contextlib.suppress(FileNotFoundError):  # A backbone that was saved alone has none.
        converter = keras_hub.layers.ImageConverter.from_preset(name)
    scale, offset = getattr(converter, "scale", None), getattr(converter, "offset", None)
    if converter is None and type(backbone).__name__.startswith("ViT"):
        scale, offset = 1 / 127.5, -1.0
    elif converter is None:
        scale, offset = (1 / 255 / IMAGENET_DEVIATION).tolist(), (-IMAGENET_MEAN / IMAGENET_DEVIATION).tolist()
    x = layers.Rescaling(scale or 1.0, offset or 0.0)(pixels)
    outputs = backbone(keras.tree.map_structure(lambda _: x, backbone.input))
    pooled = surgery.pooling_for(outputs)(outputs)
    return ops.concatenate([outputs[:, 0], pooled], axis=1) if len(outputs.shape) == 3 else pooled  # The class token.
