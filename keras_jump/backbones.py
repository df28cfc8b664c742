"""Networks that turn inputs into features. None rescales its inputs unless its Keras original does."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import keras
from keras import layers
from keras.initializers import Constant

from keras_jump.backend import Tensor

Shape = tuple[int, ...]
STRIDE_PADDING = "preact_stride_padding"  # How the names of those layers start.
BLOCKS = (64, 1), (64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), (512, 1)  # Of a ResNet-18.


def mlp(input_shape: Shape, dropout: float = 0.0) -> keras.Model:
    """Dense layers of 256 and 128 units on the flattened input, each with this much dropout after it."""
    stack = [layers.Flatten()]
    for units in (256, 128):
        stack += [layers.Dense(units, activation="relu"), *([layers.Dropout(dropout)] if dropout else [])]
    return keras.Sequential([keras.Input(input_shape), *stack], name="mlp")


def linear(input_shape: Shape, dropout: float = 0.6) -> keras.Model:
    """No weights at all, so that the classifier is linear in the input. It suits standardised, pretrained features."""
    return keras.Sequential([keras.Input(input_shape), layers.Flatten(), layers.Dropout(dropout)], name="linear")


def ensemble(input_shape: Shape, members: int = 8) -> keras.Model:
    """Small MLPs side by side, for `JumpTeacher(..., members=members)`. It gives `(batch, members, 64)` features."""
    x = layers.Flatten()(inputs := keras.Input(input_shape))
    for equation, units in (("bi,imo->bmo", 128), ("bmi,imo->bmo", 64)):
        limit = (6 / (x.shape[-1] + units)) ** 0.5  # Glorot's, for one member.
        start = keras.initializers.RandomUniform(-limit, limit)
        x = layers.EinsumDense(equation, (members, units), "relu", "mo", start)(x)
        x = layers.Dropout(0.1, (None, 1, None))(x)  # A mask for each member would take a tenth of the step to draw.
    return keras.Model(inputs, x, name="ensemble")


def small_cnn(input_shape: Shape) -> keras.Model:
    """Convolutions of 32, 64 and 64 channels at strides 2, 2 and 1, then 128 dense units."""
    x = inputs = keras.Input(input_shape)
    for filters in (32, 64):
        x = _norm_relu(layers.Conv2D(filters, 3, 2, "same", use_bias=False)(x))
    # The dense units have thousands of inputs, all positive, so an early step moves each one's sum far in one
    # direction. Under heavy noise most of them died of that. So those inputs start small, and mostly 0.
    start = {"gamma_initializer": Constant(0.25), "beta_initializer": Constant(-0.375)}
    x = layers.ReLU()(_norm(layers.Conv2D(64, 3, padding="same", use_bias=False)(x), **start))
    return keras.Model(inputs, layers.Dense(128, activation="relu")(layers.Flatten()(x)), name="small_cnn")


def preact_resnet18(input_shape: Shape) -> keras.Model:
    """The paper's PreAct ResNet-18, for small images such as CIFAR's."""
    inputs = keras.Input(input_shape)
    x = _norm_relu(_convolve(inputs, 64, 3))
    for filters, stride in BLOCKS:
        x = _norm_relu(x)
        shortcut = x if stride == 1 else _convolve(x, filters, 1, stride)
        x = layers.Add()([shortcut, _convolve(_norm_relu(_convolve(x, filters, 3, stride)), filters, 3)])
    return keras.Model(inputs, layers.GlobalAveragePooling2D()(x), name="preact_resnet18")


def resnet18(input_shape: Shape) -> keras.Model:
    """The ResNet-18 of He et al. (2016), for large images. `keras.applications` has only the deeper ones."""
    inputs = keras.Input(input_shape)
    x = _norm_relu(_convolve(inputs, 64, 7, 2, "stem_padding"))
    x = layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(x))
    for filters, stride in BLOCKS:
        shortcut = x if stride == 1 else _norm(_convolve(x, filters, 1, stride))
        x = _convolve(_norm_relu(_convolve(x, filters, 3, stride, "padding")), filters, 3)
        x = layers.ReLU()(layers.Add()([shortcut, _norm(x)]))
    return keras.Model(inputs, layers.GlobalAveragePooling2D()(x), name="resnet18")


def _convolve(x: Tensor, filters: int, size: int, stride: int = 1, padding_name: str = STRIDE_PADDING) -> Tensor:
    # PyTorch's initial scale: with BatchNorm, it sets the effective rate of the paper's SGD recipe.
    initializer = keras.initializers.VarianceScaling(1 / 3, "fan_in", "uniform")
    padding = "same"
    if stride > 1 and size > 1:  # There "same" pads one side only, and is a pixel off from the shortcut.
        x, padding = layers.ZeroPadding2D(size // 2, name=f"{padding_name}_{filters}")(x), "valid"
    return layers.Conv2D(filters, size, stride, padding, use_bias=False, kernel_initializer=initializer)(x)


def _norm(x: Tensor, **initializers: keras.Initializer) -> Tensor:
    return layers.BatchNormalization(momentum=0.9, epsilon=1e-5, **initializers)(x)


def _norm_relu(x: Tensor) -> Tensor:
    return layers.ReLU()(_norm(x))


BUILT_IN: dict[str, Callable[[Shape], keras.Model]] = {
    "linear": linear,
    "mlp": mlp,
    "small-cnn": small_cnn,
    "preact-resnet18": preact_resnet18,
    "resnet18": resnet18,
}


def get(name: str, input_shape: Shape, **options: Any) -> keras.Model:
    """Builds a backbone by name.

    Args:
        name: `"linear"`, `"mlp"`, `"small-cnn"`, `"preact-resnet18"`, `"resnet18"`, or a model of
            `keras.applications`, such as `"resnet50"`. Letter case, hyphens and underscores do not matter.
        input_shape: The shape of one sample.
        **options: For `keras.applications`, such as `weights="imagenet"`. The default is random weights.
    """
    return builder(name)(input_shape, **options)


def builder(name: str) -> Callable[..., keras.Model]:
    """What `get` calls."""
    for known, build in BUILT_IN.items():
        if _plain(known) == _plain(name):
            return build
    applications = [known for known in dir(keras.applications) if known[0].isupper()]
    for known in applications:
        if _plain(known) == _plain(name):
            return functools.partial(_application, known)
    raise ValueError(f"There is no backbone named {name!r}. Choose from: {', '.join([*BUILT_IN, *applications])}.")


def is_built_in(name: str) -> bool:
    return _plain(name) in map(_plain, BUILT_IN)


def preprocessing_of(build: Any) -> Callable[[Any], Any]:
    """The `preprocess_input` of the family of an application's `builder`."""
    return inspect.getmodule(getattr(keras.applications, build.args[0])).__dict__["preprocess_input"]


def _application(name: str, input_shape: Shape, **options: Any) -> keras.Model:
    options = {"include_top": False, "pooling": "avg", "weights": None, **options}
    return getattr(keras.applications, name)(input_shape=input_shape, **options)


def _plain(name: str) -> str:
    return name.lower().replace("-", "").replace("_", "")
