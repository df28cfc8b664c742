"""What inputs a model takes, in a form that can be saved."""

import dataclasses
import json

import keras
import numpy as np
from keras import tree

from keras_jump.backend import Nest


@dataclasses.dataclass(frozen=True)
class Frozen:
    """Keeps a nest out of Keras's attribute tracking, which would wrap its lists and dicts."""

    value: Nest


def describe(inputs: Nest) -> Nest:
    """A nest of `keras.Input` in a form that JSON can hold, with a string for each."""
    return tree.map_structure(lambda t: json.dumps([t.shape, t.dtype, t.name]), inputs)


def make_inputs(description: Nest) -> Nest:
    def make(text: str) -> keras.KerasTensor:
        shape, dtype, name = json.loads(text)
        return keras.Input(batch_shape=shape, dtype=dtype, name=name)

    return tree.map_structure(make, description)


def declared_inputs(model: keras.Layer) -> Nest | None:
    """The description of a model's inputs, if it was made with any."""
    if isinstance(model, keras.Sequential):
        return describe(model.inputs[0]) if len(getattr(model, "inputs", ())) == 1 else None
    return describe(model.input) if isinstance(model, keras.Function) else None


def inputs_like(example: Nest) -> Nest:
    """The description of inputs that take these arrays."""

    def like(array: np.ndarray) -> keras.KerasTensor:
        dtype = "string" if array.dtype.kind in "OUST" else "int32" if array.dtype.kind == "i" else "float32"
        return keras.Input(array.shape[1:], dtype=dtype)

    return describe(tree.map_structure(like, example))
