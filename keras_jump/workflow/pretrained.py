"""Pretrained image backbones, each behind the preprocessing that it was trained with."""

import importlib.util
import re
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from keras_jump import backbones, surgery

DINO, EFFICIENT_NET = "hf://facebook/dinov2-small", "EfficientNetV2B0"
IMAGENET_MEAN, IMAGENET_DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
HUB_EXTRA = 'Install the `hub` extra: pip install ".[hub]" in the clone of keras_jump.'


class NoWeightsError(OSError):
    """The weights are neither cached nor to be downloaded."""


def default_name() -> str:
    return DINO if importlib.util.find_spec("keras_hub") else EFFICIENT_NET


def is_hub_preset(name: str) -> bool:
    return "://" in name or bool(re.search(r"_(imagenet|lvd142m)", name))


def load(name: str, side: int) -> keras.Model:
    """A model from `(side, side, 3)` pixels of 0 to 255 to one vector of features."""
    build = None if is_hub_preset(name) else backbones.builder(name)
    pixels = keras.Input((side, side, 3))
    try:
        features = _from_applications(build, pixels) if build else _from_hub(name, pixels)
    except Exception as error:  # Keras reports a failed download as a bare `Exception`.
        cause = " ".join(str(error).split())[:240].rstrip(".")
        raise NoWeightsError(f"The weights of {name} cannot be had ({cause}).") from error
    return keras.Model(pixels, features, name="pretrained")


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
