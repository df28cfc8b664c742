"""Keeps DINOv2's position embeddings through saving.

KerasHub trains one grid of them, resampled to the size of the images. On loading it throws that grid away, and
resamples it again from a second one.
"""

import keras

from keras_jump import backend


def _embeddings(model: keras.Layer) -> list[keras.Layer]:
    return [layer for layer in backend.all_layers(model) if hasattr(layer, "interpolated_position_embeddings")]


def load_exactly(model: keras.Layer) -> None:
    """For the loading that is under way, these layers take all their stored weights, as any other does."""
    for layer in _embeddings(model):

        def load_once(store: object, layer: keras.Layer = layer) -> None:
            del vars(layer)["load_own_variables"]
            keras.Layer.load_own_variables(layer, store)

        vars(layer)["load_own_variables"] = load_once


def carry_over(model: keras.Layer, copy: keras.Layer) -> None:
    """Gives a copy the model's trained grid as both of its own, so that KerasHub alone reloads the copy exactly."""
    for original, layer in zip(_embeddings(model), _embeddings(copy), strict=True):
        trained = backend.to_numpy(original.interpolated_position_embeddings.value)
        layer.interpolated_position_embeddings.assign(trained)
        layer.position_embeddings = backend.replace_variable(layer, layer.position_embeddings, trained)
    for layer in backend.all_layers(copy):
        if hasattr(layer, "position_embedding_shape") and _embeddings(layer):
            layer.position_embedding_shape = layer.image_shape
