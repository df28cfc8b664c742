"""A KerasHub task applies its `preprocessor` in `fit` and `predict`, outside of its own layers. So must a teacher."""

import json
from collections.abc import Iterator
from typing import Any, Self

import keras
import numpy as np
from keras import tree

from keras_jump import backend
from keras_jump.backend import Nest
from keras_jump.data.inputs import as_arrays
from keras_jump.engine import surgery

AS_BACKBONE = (
    "This backbone has a `preprocessor`, which only its own `fit` and `predict` apply. For a classifier, use "
    "`JumpTeacher.from_classifier(model)`. Otherwise apply it to the inputs, and set `model.preprocessor = None`."
)


def preprocessor_of(model: keras.Layer) -> Any:
    return getattr(model, "preprocessor", None) if hasattr(model, "preprocess_samples") else None


def with_preprocessing(task: keras.Model, backbone: keras.Model) -> tuple[keras.Model, "Tokenizing | None"]:
    """The backbone behind the task's preprocessor or, as no compiled step takes strings, beside it."""
    preprocessor = preprocessor_of(task)
    if getattr(preprocessor, "tokenizer", None) is not None:
        return backbone, Tokenizing(preprocessor, _description(task))
    if (converter := getattr(preprocessor, "image_converter", preprocessor)) is None:
        return backbone, None
    if not isinstance(converter, keras.Layer) or len(backbone.inputs) != 1:
        raise ValueError(
            "This model's `preprocessor` is neither a tokenizer nor a layer for one input. "
            "Apply it to the inputs, and set `model.preprocessor = None`."
        )
    first = keras.config.image_data_format() == "channels_first"
    shape = list(backbone.inputs[0].shape[1:])
    shape[first : len(shape) - 1 + first] = [None] * (len(shape) - 1)
    raw = keras.Input(shape)
    converted = converter(raw)
    return keras.Model(raw, backbone(tree.map_structure(lambda _: converted, backbone.input))), None


def _description(task: keras.Model) -> str:
    whole = keras.saving.serialize_keras_object(task)
    kind = {key: whole[key] for key in ("module", "class_name", "registered_name")}
    return json.dumps({**kind, "config": {**whole["config"], "preprocessor": None}})


def _is_text(x: Nest) -> bool:
    return any(np.asarray(part).dtype.kind in "OUST" for part in tree.flatten(x))


@keras.saving.register_keras_serializable(package="keras_jump")
class Tokenizing(keras.Layer):
    """Turns strings into tokens before they reach a step. Inputs that are tokens already pass as they are.

    Args:
        task: The text classifier that `preprocessor` came from, without it, as JSON.
    """

    def __init__(self, preprocessor: keras.Layer, task: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.preprocessor, self.task = preprocessor, task
        self.built = True

    def of_batch(self, x: Nest) -> Nest:
        if not _is_text(x):
            return x
        # A tuple is the segments of each sample, such as a question and an answer.
        texts = tuple(part.tolist() for part in x) if isinstance(x, list | tuple) else x.tolist()
        return tree.map_structure(backend.to_numpy, self.preprocessor(texts, y=None))

    def of_data(self, x: Any) -> Any:
        """Whatever `predict` takes."""
        if backend.is_tf_dataset(x):
            return x.map(lambda texts, *_: (self._of_tensors(texts),))
        if isinstance(x, keras.utils.PyDataset | Iterator):
            batches = x if isinstance(x, Iterator) else backend.read_py_dataset(x)
            return ((self.of_data(keras.utils.unpack_x_y_sample_weight(batch)[0]),) for batch in batches)
        return self.of_batch(as_arrays(x))

    def _of_tensors(self, x: Nest) -> Nest:
        return self.preprocessor(x, y=None) if tree.flatten(x)[0].dtype == "string" else x

    def classifier(self, backbone: keras.Model, head_weights: list[np.ndarray]) -> keras.Model:
        """A task of the first one's kind, with these weights, that gives probabilities."""
        task = json.loads(self.task)
        task["config"] |= {"preprocessor": self.preprocessor, "activation": "softmax"}
        task["config"]["num_classes"] = len(head_weights[1])
        model = keras.saving.deserialize_keras_object(task)
        body, head = surgery.split_classifier(model)
        body.set_weights(backbone.get_weights())
        head.set_weights(head_weights)
        return model

    def get_config(self) -> dict[str, Any]:
        preprocessor = keras.saving.serialize_keras_object(self.preprocessor)
        return {**super().get_config(), "preprocessor": preprocessor, "task": self.task}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**{**config, "preprocessor": keras.saving.deserialize_keras_object(config["preprocessor"])})
