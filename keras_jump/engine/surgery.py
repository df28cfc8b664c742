"""Taking the user's model apart, and putting a plain classifier together."""

import inspect
import tempfile
from collections.abc import Container
from pathlib import Path

import keras
from keras import layers

from keras_jump import backend
from keras_jump.engine.hub import positions

type Head = layers.Dense | layers.Conv2D

_SQUASHING = (keras.activations.softmax, keras.activations.sigmoid, keras.activations.log_softmax)
_POOLS = {3: layers.GlobalAveragePooling1D, 4: layers.GlobalAveragePooling2D, 5: layers.GlobalAveragePooling3D}

ENDS_IN_PROBABILITIES = (
    "This model ends in class probabilities, not features. "
    "Use `JumpTeacher.from_classifier(model)`, or pass the model without its last layer."
)


def mixed_policy(backbone: keras.Layer) -> str | None:
    """The backbone's mixed-precision policy, if it has one."""
    if not isinstance(backbone, keras.Layer):
        raise TypeError(f"`backbone` must be a Keras model. Received: {type(backbone).__name__}")
    policies = [layer.dtype_policy.name for layer in backend.all_layers(backbone)]
    return next((name for name in policies if name.startswith("mixed")), None)


def _is_activation(layer: keras.Operation) -> bool:
    names = ("Softmax", "Sigmoid", "LogSoftmax")
    squashes = isinstance(layer, layers.Activation) and layer.activation in (*_SQUASHING, keras.activations.linear)
    return squashes or type(layer).__name__ in names


def _peel(model: keras.Model) -> tuple[keras.Model | None, keras.Operation | None]:
    """The model without its last layer (`None` if nothing is left), and that layer, from inside nested models."""
    if isinstance(model, keras.Sequential) and model.layers:
        *body, last = model.layers
        if isinstance(last, keras.Model):
            inner, last = _peel(last)
            body += [inner] if inner else []
        inputs = [keras.Input(batch_shape=t.shape, dtype=t.dtype, name=t.name) for t in getattr(model, "inputs", ())]
        return keras.Sequential([*inputs[:1], *body]) if body or inputs else None, last
    if isinstance(model, keras.Function) and len(model.outputs) == 1:
        last, sources = backend.producer(model.outputs[0])
        if len(sources) != 1:
            return None, None
        features = sources[0]
        if isinstance(last, keras.Model):
            inner, last = _peel(last)
            features = inner(features) if inner and inner.layers else features
        if any(features is tensor for tensor in model.inputs):
            features = layers.Identity()(features)
        return keras.Model(model.input, features), last
    return None, None


def class_count(head: Head) -> int:
    """The head's outputs: 1 for a sigmoid."""
    return int(head.units if isinstance(head, layers.Dense) else head.filters)


def _convolution_as_head(body: keras.Model, last: keras.Operation) -> tuple[keras.Model | None, Head | None]:
    """MobileNets end in a 1 by 1 convolution. Averaged or on one pixel, that is a Dense layer on averaged features."""
    shape = getattr(body, "output_shape", ())
    flattens = isinstance(last, layers.Flatten | layers.Reshape) and shape[1:-1] == (1, 1)
    if flattens or isinstance(last, layers.GlobalAveragePooling2D):
        rest, head = _peel(body)
        form = [getattr(head, name, None) for name in ("kernel_size", "strides", "groups", "data_format", "activation")]
        if type(head) is layers.Conv2D and form == [(1, 1), (1, 1), 1, "channels_last", keras.activations.linear]:
            return rest, head
    return None, None


def split_classifier(model: keras.Model) -> tuple[keras.Model, Head]:
    """The backbone of a classifier and the layer that gives its logits, sharing its weights."""
    body, last = _peel(model)
    is_sigmoid = False
    while last is not None:
        is_sigmoid |= getattr(last, "activation", None) is keras.activations.sigmoid or type(last).__name__ == "Sigmoid"
        if not _is_activation(last) or body is None:
            break
        body, last = _peel(body)
    if body is not None and not isinstance(last, layers.Dense):
        body, last = _convolution_as_head(body, last)
    endings = (*_SQUASHING, keras.activations.linear)
    if not isinstance(last, layers.Dense | layers.Conv2D) or last.activation not in endings:
        raise ValueError(
            "`from_classifier` needs a Sequential or Functional model with one output, which ends in a Dense layer "
            "(or a 1 by 1 convolution) of logits or probabilities. For any other, pass the part that gives features as "
            "`JumpTeacher(backbone, num_classes=...)`."
        )
    if is_sigmoid and class_count(last) > 1:
        raise ValueError(
            f"This model ends in {class_count(last)} sigmoid units, as multi-label models do, and those are not "
            "supported. For one class a sample, end it in a softmax."
        )
    if body is None or not body.layers:
        inputs = [keras.Input(batch_shape=t.shape, dtype=t.dtype, name=t.name) for t in getattr(model, "inputs", ())]
        body = keras.Sequential([*inputs, layers.Identity()])
    return body, last


def ends_in_probabilities(model: keras.Model) -> bool:
    """Whether the last layer is a softmax, or a sigmoid over one unit."""
    last: keras.Operation = model
    while isinstance(last, keras.Model):
        if isinstance(last, keras.Sequential) and last.layers:
            last = last.layers[-1]
        elif isinstance(last, keras.Function):
            last = backend.producer(last.outputs[0])[0]
        else:
            return False
    activation = getattr(last, "activation", None)
    if activation is keras.activations.sigmoid:
        return getattr(last, "units", 1) == 1
    return activation in _SQUASHING or type(last).__name__ in ("Softmax", "LogSoftmax")


def pooling_for(features: keras.KerasTensor) -> keras.Layer:
    """A layer that averages a token sequence or a feature map into one vector a sample."""
    rank = len(features.shape) if isinstance(features, keras.KerasTensor) else 0
    if not 2 <= rank <= 5:
        raise ValueError(
            "The backbone must give one tensor of features: vectors, a token sequence or a feature map. "
            f"If it has several outputs, wrap it in a `keras.Model` that picks one. Received: {features}"
        )
    return _POOLS.get(rank, layers.Identity)(name="pool")


def freeze(model: keras.Layer, places: Container[int]) -> None:
    """Freezes the layers that have no weights but those at these places in `model.weights`."""
    frozen = {id(weight) for place, weight in enumerate(model.weights) if place in places}
    for layer in backend.all_layers(model):
        if layer.trainable_weights and frozen.issuperset(map(id, layer.weights)):
            layer.trainable = False


def for_inference(model: keras.Layer, inputs: backend.Nest) -> backend.Nest:
    """Calls a model in a graph that will be served, where nobody passes `training`.

    Keras's image layers then take it to be true, and before Keras 3.16 so do all the layers after them.
    """
    arguments = (inspect.signature(layer.call).parameters.get("training") for layer in backend.all_layers(model))
    assumes_training = any(argument is not None and argument.default is True for argument in arguments)
    return model(inputs, training=False) if assumes_training else model(inputs)


def independent_copy(model: keras.Model) -> keras.Model:
    """A copy with weights and vocabularies of its own, also where the layers are not registered with Keras."""
    known: dict[str, object] = {}
    for layer in backend.all_layers(model):
        used = [type(layer), *(getattr(layer, name, None) for name in ("activation", "function"))]
        for item in filter(callable, used):
            if not str(item.__module__).startswith("keras.") and hasattr(item, "__name__"):
                known[item.__name__] = item
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder, "copy.keras"))
        # Safe mode guards against other people's files. This one was written a line above.
        copy = keras.saving.load_model(Path(folder, "copy.keras"), known, compile=False, safe_mode=False)
    positions.carry_over(model, copy)
    return copy
