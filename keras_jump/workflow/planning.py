"""Chooses the preprocessing, the network and the length of a run from the data."""

import dataclasses
import math
from collections.abc import Sequence

import keras
import numpy as np
import pandas as pd
from keras import layers

from keras_jump import backbones, backend
from keras_jump.layers import JumpAugmentation
from keras_jump.limits import MAX_IMAGE_SIDE, check_limit
from keras_jump.workflow import columns, pretrained, table_features
from keras_jump.workflow.console import Console
from keras_jump.workflow.model_inputs import ModelInputs
from keras_jump.workflow.names import some
from keras_jump.workflow.reading import column_named
from keras_jump.workflow.samples import Samples, as_pixels

FROM_SCRATCH = "To train from scratch, pass --backbone small-cnn."
AUGMENTATIONS = ("none", "shift", "weak", "blended")
SMALL_SIDE = 64
MANY_IMAGES = 3000  # Past this a CPU gets small photographs at half the usual size, which is four times as fast.


@dataclasses.dataclass(frozen=True)
class Options:
    """The choices of `train` that decide its result. `None` leaves one to the data."""

    label_column: str | None = None
    id_column: str | None = None
    text_columns: Sequence[str] = ()
    ignore_columns: Sequence[str] = ()
    backbone: str | None = None
    fine_tune: bool = False
    image_size: int | None = None
    augment: str | None = None
    preset: str = "default"
    epochs: int | None = None
    batch_size: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if self.augment not in (None, *AUGMENTATIONS):
            raise ValueError(f"`augment` must be one of {AUGMENTATIONS}. Received: augment={self.augment!r}")
        for name, least in {"epochs": 1, "batch_size": 1, "image_size": 8, "seed": 0}.items():
            if (value := getattr(self, name)) is not None and value < least:
                raise ValueError(f"`{name}` must be {least} or more. Received: {name}={value}")
        check_limit("The image size", self.image_size or 0, MAX_IMAGE_SIDE, "Choose a smaller one.")


@dataclasses.dataclass(frozen=True)
class Plan:
    """The saved model is `front`, then what trains.

    Attributes:
        front: Fixed layers on what `inputs` gives.
        network: A pretrained backbone that follows `front`, and is frozen unless it is fine-tuned.
        body: The name of what trains under the classifier: one of `BODIES` or of `kj.backbones`.
    """

    inputs: ModelInputs
    front: keras.Model
    body: str
    network: keras.Model | None = None
    augment: str = "none"

    @property
    def trains_on_pixels(self) -> bool:
        return self.inputs.value_range is not None and self.network is None


# For vectors: small and noisy enough that they learn the classes well before they can memorise a label.
BODIES = {
    "linear": lambda: [layers.Dropout(0.6)],
    "embedding": lambda: [layers.Dropout(0.5), layers.Dense(64)],
    "mlp": lambda: [layers.Dense(256, "relu"), layers.Dropout(0.3), layers.Dense(128, "relu"), layers.Dropout(0.3)],
}
LEARNING_RATES = {"linear": 1e-3, "embedding": 2e-3, "mlp": 2e-3}


def batch_size_for(count: int) -> int:
    return int(np.clip(count // 40, 16, 128))


def epochs_for(count: int, batch_size: int) -> int:
    """30, and fewer once that would be over 20,000 steps."""
    return int(np.clip(20_000 // math.ceil(count / batch_size), 10, 30))


def augmentation(name: str, seed: int) -> JumpAugmentation | None:
    view = "weak" if name == "shift" else name
    return None if name == "none" else JumpAugmentation(view, flip=name != "shift", seed=seed)


def make_plan(samples: Samples, facts: pd.DataFrame, options: Options, console: Console) -> Plan:
    """`facts` are those that screening found of image files."""
    if not isinstance(samples.inputs, pd.DataFrame) and (options.text_columns or options.ignore_columns):
        raise ValueError("--text-column and --ignore-column are for tables of features. Leave them out for this data.")
    if samples.are_images:
        return _for_images(samples, facts, options, console)
    if options.backbone not in (None, *BODIES) or options.fine_tune or options.image_size or options.augment:
        raise ValueError(
            f"This data is not images, so --backbone must be one of {', '.join(BODIES)}, "
            "and --fine-tune, --image-size and --augment do not apply."
        )
    if isinstance(samples.inputs, np.ndarray):
        inputs, front = ModelInputs(shape=samples.inputs.shape[1:]), table_features.array_front(samples.inputs)
    else:
        inputs = ModelInputs(_columns(samples.table, options, console))
        front = table_features.table_front(inputs.columns, inputs.of(samples))
    kinds = {column.kind for column in inputs.columns}
    body = options.backbone or ("embedding" if "text" in kinds else "mlp")
    steps = {"number": "numbers scaled", "category": "categories one-hot", "text": "text as TF-IDF"}
    console.fact("Preprocessing", ", ".join(text for kind, text in steps.items() if kind in (kinds or {"number"})))
    console.fact("Backbone", f"{body}, on {front.output_shape[1]:,} features")
    return Plan(inputs, front, body)


def _columns(table: pd.DataFrame, options: Options, console: Console) -> list[columns.Column]:
    text, ignored = (
        [column_named(name, table, "The table") for name in names]
        for names in (options.text_columns, [*options.ignore_columns, *filter(None, [options.id_column])])
    )
    notes: list[str] = []
    used = columns.describe(table.drop(columns=ignored), text, notes)
    if not used:
        raise ValueError(f"The table has no column to learn from. {' '.join(notes)} Name any text with --text-column.")
    for note in notes:
        console.note(note)
    for kind, heading in {"number": "Numbers", "category": "Categories", "text": "Text"}.items():
        if names := [column.name for column in used if column.kind == kind]:
            console.fact(heading, some(names, 12))
    return used


def _for_images(samples: Samples, facts: pd.DataFrame, options: Options, console: Console) -> Plan:
    pixels = as_pixels(samples.inputs) if isinstance(samples.inputs, np.ndarray) else None
    if pixels is None:
        height, width = (int(facts[side].median()) for side in ("height", "width"))
        colour, value_range = bool(facts["colour"].any()), (0.0, 255.0)
    else:
        height, width, colour = *pixels.shape[1:3], pixels.shape[3] == 3
        value_range = (0.0, 255.0) if pixels.dtype == "uint8" else JumpAugmentation.range_of(pixels[:10_000])
    longer, name, network = max(height, width), options.backbone, None
    if name is None and (colour or longer > SMALL_SIDE or options.fine_tune):
        name = pretrained.default_name()
    side = longer
    if name and name != "linear" and not backbones.is_built_in(name):
        hurried = not backend.gpu_capability() and longer <= 112 and (len(samples) > MANY_IMAGES or options.fine_tune)
        try:
            network = pretrained.load(name, options.image_size or (112 if hurried else 224))
            side = network.input_shape[1]
        except pretrained.NoWeightsError as error:
            if options.backbone or options.fine_tune:
                raise pretrained.NoWeightsError(f"{error} {FROM_SCRATCH}") from error
            advice = "" if name == pretrained.DINO else f" For DINOv2, the best choice: {pretrained.HUB_EXTRA}"
            instead = "Training from scratch instead, as --backbone small-cnn does. On photographs it is less accurate."
            console.note(f"{error} {instead}{advice}")
            name = None
    if network is not None and options.image_size not in (None, side):
        raise ValueError(f"{name} takes only images of {side} pixels. Leave out --image-size.")
    if network is None:
        if options.fine_tune:
            raise ValueError(f"{name} has no pretrained weights to fine-tune. Leave out --fine-tune or --backbone.")
        name = name or ("preact-resnet18" if backend.gpu_capability() and colour else "small-cnn")
        side = options.image_size or int(np.clip(longer, 8, SMALL_SIDE))
    elif options.augment and not options.fine_tune:
        raise ValueError("A frozen backbone sees each image once, so --augment needs --fine-tune.")

    # Small images are kept as they are until the model enlarges them; large ones shrink as they are decoded.
    size = (height, width) if longer <= side or (pixels is not None and pixels.dtype != "uint8") else (side, side)
    if pixels is None and facts[["height", "width"]].nunique().max() > 1:
        size = (side, side)
    inputs = ModelInputs(shape=(*size, 3 if colour else 1), value_range=value_range)
    x = raw = keras.Input(inputs.shape)
    x = keras.ops.image.resize(x, (side, side) if network or side != longer else size)
    if value_range != (0, 255):
        x = layers.Rescaling(scale := 255 / max(value_range[1] - value_range[0], 1e-9), -scale * value_range[0])(x)
    if network and not colour:
        x = layers.Concatenate()([x] * 3)
    # A flip would spoil digits, writing and any class that means left or right.
    augment = options.augment or ("shift" if options.fine_tune or (colour and network is None) else "none")
    how = "from scratch" if network is None else "pretrained, fine-tuned" if options.fine_tune else "pretrained, frozen"
    console.fact("Preprocessing", f"{'colour' if colour else 'grey'} images, resized to {x.shape[2]}x{x.shape[1]}")
    console.fact("Backbone", f"{name}, {how}")
    console.fact("Augmentation", augment)
    return Plan(inputs, keras.Model(raw, x, name="preprocessing"), "linear" if network else str(name), network, augment)
