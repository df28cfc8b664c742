"""Images: a network from scratch, or a pretrained one that is frozen or fine-tuned."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import layers

from keras_jump import backbones, backend
from keras_jump.data.files import FileRows
from keras_jump.data.inputs import batches
from keras_jump.layers import JumpAugmentation
from keras_jump.system import cluster, hardware
from keras_jump.system.limits import check_limit
from keras_jump.workflow.console import Console
from keras_jump.workflow.features import pretrained
from keras_jump.workflow.features.feature_cache import FeatureCache
from keras_jump.workflow.features.image_inputs import ImageInputs
from keras_jump.workflow.features.likeness import Likeness, of_images, stacked
from keras_jump.workflow.features.plan import Learner, Plan, fine_tuner, probe_learner
from keras_jump.workflow.features.resizing import for_any_size
from keras_jump.workflow.options import Options
from keras_jump.workflow.reading.arrays import Array
from keras_jump.workflow.reading.image_files import COLOUR, HEIGHT, WIDTH, EncodedImages
from keras_jump.workflow.reading.samples import Samples

SMALL_SIDE = 64
MANY_IMAGES = 3000  # Past this a CPU gets small photographs at half the usual size, which is four times as fast.
DECODED_BYTES = 1 << 30  # Images up to this size in all are decoded once. More stream from disk.
MAX_RESIZED_VALUES = 2_000_000_000


class Images(Plan):
    """`front` resizes them, and the learner trains on its pixels."""

    inputs: ImageInputs

    def __init__(self, inputs: ImageInputs, front: keras.Model, backbone: str, augment: str) -> None:
        self.inputs, self.front, self.backbone, self.augment = inputs, front, backbone, augment

    def features(self, samples: Samples, console: Console) -> Any:
        raw, shape = self.inputs.of(samples), tuple(self.front.output_shape[1:])
        if isinstance(raw, FileRows):
            raw = dataclasses.replace(self.inputs, shape=shape).of(samples)
            if math.prod(raw.shape) > DECODED_BYTES or cluster.has_workers():
                return raw
            return np.concatenate([raw[part] for part in console.chunks("Loading images", len(raw), 256)])
        if raw.shape[1:] == shape and raw.dtype == "uint8":
            return raw
        remedy = "Pass a smaller --image-size, or save the images as files, which stream from disk."
        check_limit("The number of resized pixel values", len(raw) * math.prod(shape), MAX_RESIZED_VALUES, remedy)
        parts = batches(raw, len(raw), 256)
        return np.concatenate([self.front.predict_on_batch(part).astype("float16") for part in parts])

    def likeness(self, parts: Sequence[Samples], features: Sequence[Any]) -> Likeness:
        sketches = stacked([part.content.sketches() for part in parts])
        return of_images(stacked([part.fingerprints for part in parts]), sketches)

    def served(self, classifier: keras.Model) -> keras.Model:
        return for_any_size(super().served(classifier), self.inputs)

    def augmentation(self, seed: int) -> JumpAugmentation | None:
        view = "weak" if self.augment == "shift" else self.augment
        return None if view == "none" else JumpAugmentation(view, flip=self.augment != "shift", seed=seed)


class FromScratch(Images):
    def __init__(self, inputs: ImageInputs, front: keras.Model, backbone: str, augment: str) -> None:
        super().__init__(inputs, front, backbone, augment)
        self.precision, self.heavy = hardware.best_precision(backbone), backbone not in ("linear", "mlp")

    def learner(self, x: Any, num_classes: int, seed: int, start: keras.Model | None) -> Learner:
        sample = x[:: math.ceil(len(x) / 256)].astype("float32")
        keras.utils.set_random_seed(seed)
        scaling = layers.Normalization(mean=sample.mean((0, 1, 2)), variance=sample.var((0, 1, 2)) + 1)
        body = layers.Flatten() if self.backbone == "linear" else backbones.get(self.backbone, x.shape[1:])
        whole = keras.Sequential([keras.Input(x.shape[1:]), scaling, body])
        return Learner(whole, 1e-3, {"augment": self.augmentation(seed)})


class Frozen(Images):
    """A linear classifier on a pretrained network's features, which here is a part of `front`."""

    def __init__(self, inputs: ImageInputs, front: keras.Model, backbone: str, network: keras.Model) -> None:
        super().__init__(inputs, keras.Model(front.input, network(front.output), name="features"), backbone, "none")
        self.cache = FeatureCache(self.front, f"{inputs.value_range} to {front.output_shape}")

    def features(self, samples: Samples, console: Console) -> np.ndarray:
        return self.cache.features(self.inputs.of(samples), console)

    def likeness(self, parts: Sequence[Samples], features: Sequence[Any]) -> Likeness:
        return dataclasses.replace(super().likeness(parts, features), topics=stacked(features), by_angle=True)

    def learner(self, x: Any, num_classes: int, seed: int, start: keras.Model | None) -> Learner:
        return probe_learner(x, num_classes, seed, self.members)


class FineTuned(Images):
    """A pretrained network that trains too, after a first stage in which it is frozen."""

    heavy = True

    def __init__(
        self, inputs: ImageInputs, front: keras.Model, backbone: str, augment: str, network: keras.Model
    ) -> None:
        super().__init__(inputs, front, backbone, augment)
        self.network, self.first_stage = network, Frozen(inputs, front, backbone, network)

    def learner(self, x: Any, num_classes: int, seed: int, start: keras.Model | None) -> Learner:
        assert start is not None
        return fine_tuner(self.network, start, num_classes, augment=self.augmentation(seed))


def plan_for_images(samples: Samples, options: Options, console: Console) -> Images:
    content, value_range = samples.content, (0.0, 255.0)
    if isinstance(content, EncodedImages):
        sizes, colour = content.facts[:, [HEIGHT, WIDTH]], bool(content.facts[:, COLOUR].any())
        height, width = map(int, np.median(sizes, axis=0))
        are_floats, sizes_differ = False, bool(np.ptp(sizes, axis=0).any())
    else:
        assert isinstance(content, Array) and content.pixels is not None
        pixels = content.pixels
        height, width, colour = *pixels.shape[1:3], pixels.shape[3] == 3
        are_floats, sizes_differ = pixels.dtype != "uint8", False
        value_range = JumpAugmentation.range_of(pixels[:10_000]) if are_floats else value_range
    longer = max(height, width)
    name, network = _backbone(options, len(samples), longer, colour, console)
    side = network.input_shape[1] if network else options.image_size or int(np.clip(longer, 8, SMALL_SIDE))

    # Small images are kept as they are until the model enlarges them; large ones shrink as they are decoded.
    size = (height, width) if (longer <= side or are_floats) and not sizes_differ else (side, side)
    inputs = ImageInputs((*size, 3 if colour else 1), value_range)
    x = raw = keras.Input(inputs.shape)
    x = keras.ops.image.resize(x, (side, side) if network or side != longer else size)
    if value_range != (0, 255):
        x = layers.Rescaling(scale := 255 / max(value_range[1] - value_range[0], 1e-9), -scale * value_range[0])(x)
    if network and not colour:
        x = layers.Concatenate()([x] * 3)
    front = keras.Model(raw, x, name="preprocessing")
    # A flip would spoil digits, writing and any class that means left or right.
    augment = options.augment or ("shift" if options.fine_tune or (colour and network is None) else "none")
    how = "from scratch" if network is None else "pretrained, fine-tuned" if options.fine_tune else "pretrained, frozen"
    console.fact("Preprocessing", f"{'colour' if colour else 'grey'} images, resized to {x.shape[2]}x{x.shape[1]}")
    console.fact("Backbone", f"{name}, {how}")
    console.fact("Augmentation", augment)
    if network is None:
        return FromScratch(inputs, front, name, augment)
    return (
        FineTuned(inputs, front, name, augment, network) if options.fine_tune else Frozen(inputs, front, name, network)
    )


def _backbone(
    options: Options, count: int, longer: int, colour: bool, console: Console
) -> tuple[str, keras.Model | None]:
    """Its name, and the network if it is pretrained. `longer` is the usual image's longer side."""
    name, network = options.backbone, None
    if name is None and (colour or longer > SMALL_SIDE or options.fine_tune):
        name = pretrained.default_name()
    if name and not backbones.is_built_in(name):
        hurried = not backend.gpu_capability() and longer <= 112 and (count > MANY_IMAGES or options.fine_tune)
        try:
            network = pretrained.load(name, options.image_size or (112 if hurried else 224))
        except pretrained.NoWeightsError as error:
            if options.backbone or options.fine_tune:
                raise pretrained.NoWeightsError(f"{error} To train from scratch, pass --backbone small-cnn.") from error
            advice = "" if name == pretrained.DINO else f" For DINOv2, the best choice: {pretrained.HUB_EXTRA}"
            instead = "Training from scratch instead, as --backbone small-cnn does. On photographs it is less accurate."
            console.note(f"{error} {instead}{advice}")
            name = None
    if network is None and options.fine_tune:
        raise ValueError(f"{name} has no pretrained weights to fine-tune. Leave out --fine-tune or --backbone.")
    if network is not None and options.image_size not in (None, side := network.input_shape[1]):
        raise ValueError(f"{name} takes only images of {side} pixels. Leave out --image-size.")
    if network is not None and options.augment and not options.fine_tune:
        raise ValueError("A frozen backbone sees each image once, so --augment needs --fine-tune.")
    return name or ("preact-resnet18" if backend.gpu_capability() and colour else "small-cnn"), network
