"""Classification sets from TensorFlow Datasets, as arrays."""

import dataclasses
import importlib.util
import math
import shutil
import tempfile
from typing import Any

import numpy as np
from PIL import Image

from keras_jump.data import images

SIDE = 224  # For sets whose images differ in size.
IN_MEMORY_BYTES = 1 << 30  # Larger arrays are kept in a temporary file.
BATCH_BYTES = 1 << 26
# TFDS tells a set's splits only once it is prepared. These classification sets have none named `train`.
NO_TRAINING_SPLIT = (
    *("cifar10_1", "cifar10_corrupted", "controlled_noisy_web_labels", "cycle_gan", "geirhos_conflict_stimuli"),
    *("imagenet_a", "imagenet_r", "imagenet_sketch", "imagenet_v2", "siscore", "wake_vision"),
)
OWN_FILES = "Choose another, or save the part that you want as class folders, a table or an .npz."
NO_TRAINING_SPLIT_ERROR = "The TFDS set {} has no split named train. " + OWN_FILES


@dataclasses.dataclass(frozen=True)
class Split:
    """Rows in TFDS's order, which is not that of the original files.

    Attributes:
        x: An array, or a dict of them for a set of several columns.
        labels: Class numbers by name: `"label"`, and any other labelling of the same classes.
    """

    x: Any
    labels: dict[str, np.ndarray]
    class_names: list[str]


def is_listed(name: str) -> bool:
    if importlib.util.find_spec("tensorflow_datasets") is None:
        return False
    import tensorflow_datasets as tfds

    return name.replace(":", "/").split("/")[0] in tfds.list_builders(with_community_datasets=False)


def load(name: str, limit: int | None = None) -> tuple[Split, Split | None]:
    """The first `limit` training rows, and the first of the test and validation splits that has labels."""
    import tensorflow_datasets as tfds

    builder = tfds.builder(name)
    keys = builder.info.supervised_keys or ("image", "label")
    _check_usable(builder, keys, name)
    try:
        builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
    except Exception as error:
        remedy = f"Connect to the network, or set TFDS_DATA_DIR to a prepared copy (it is now {builder.data_dir_root})."
        if builder.MANUAL_DOWNLOAD_INSTRUCTIONS:
            folder = f"{builder.data_dir_root}/downloads/manual"
            remedy = f"It needs files that you download and put in {folder}: {builder.MANUAL_DOWNLOAD_INSTRUCTIONS}"
        raise OSError(
            f"TFDS could not prepare {name} ({type(error).__name__}: {str(error)[:200]}). {remedy}"
        ) from error
    if "train" not in builder.info.splits:
        raise ValueError(NO_TRAINING_SPLIT_ERROR.format(name))
    held = (_read(builder, split, keys, None) for split in ("test", "validation") if split in builder.info.splits)
    return _read(builder, "train", keys, limit), next((part for part in held if part.labels["label"].min() >= 0), None)


def _check_usable(builder: Any, keys: Any, name: str) -> None:
    """What can be told before anything is downloaded."""
    import tensorflow_datasets as tfds

    features = dict(builder.info.features.items())
    if not (isinstance(keys[1], str) and isinstance(features.get(keys[1]), tfds.features.ClassLabel)):
        raise ValueError(f"The TFDS set {name} does not have one class label a sample. Choose a classification set.")
    if builder.name in NO_TRAINING_SPLIT:
        raise ValueError(NO_TRAINING_SPLIT_ERROR.format(name))
    alone = isinstance(keys[0], str)
    for key in [keys[0]] if alone else keys[0]:
        if key not in features:
            raise ValueError(f"The TFDS set {name} does not say which of {list(features)} is the input. {OWN_FILES}")
        shapes = features[key].shape
        is_array = alone and isinstance(shapes, tuple) and (None not in shapes or _varies_in_size(features[key]))
        if not is_array and any(shape != () for shape in (shapes.values() if isinstance(shapes, dict) else [shapes])):
            raise ValueError(f"In the TFDS set {name}, {key} is not an image, a vector, a text or a table. {OWN_FILES}")


def _varies_in_size(feature: Any) -> bool:
    import tensorflow_datasets as tfds

    return isinstance(feature, tfds.features.Image) and None in feature.shape


def _read(builder: Any, split: str, keys: Any, limit: int | None) -> Split:
    import tensorflow_datasets as tfds

    features, count = builder.info.features, builder.info.splits[split].num_examples
    count = min(limit or count, count)
    classes = features[keys[1]]
    labellings = [
        key
        for key, feature in features.items()
        if isinstance(feature, tfds.features.ClassLabel) and feature.num_classes == classes.num_classes
    ]
    dataset = builder.as_dataset(split=split).take(count)
    inputs = dataset.map(lambda e: e[keys[0]] if isinstance(keys[0], str) else {k: e[k] for k in keys[0]})
    feature: Any = features[keys[0]] if isinstance(keys[0], str) else None
    if _varies_in_size(feature):
        x = _room_for((count, SIDE, SIDE, 3), "uint8")
        for row, pixels in zip(x, inputs.as_numpy_iterator(), strict=True):
            row[:] = images.fitted(Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels), row.shape)
    elif isinstance(feature, tfds.features.Image):
        x = _room_for((count, *feature.shape), feature.np_dtype)
        size = max(1, BATCH_BYTES // x[0].nbytes)
        for start, batch in zip(range(0, count, size), inputs.batch(size).as_numpy_iterator(), strict=True):
            x[start : start + size] = batch
    else:
        x = _whole(inputs, count)
    labels = _whole(dataset.map(lambda e: {key: e[key] for key in labellings}), count)
    return Split(x, {**labels, "label": labels[keys[1]]}, list(classes.names))


def _room_for(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    needed, folder = math.prod(shape) * np.dtype(dtype).itemsize, tempfile.gettempdir()
    if needed <= IN_MEMORY_BYTES:
        return np.empty(shape, dtype)
    if needed > shutil.disk_usage(folder).free:
        raise OSError(
            f"These {shape[0]:,} images take {needed / 1e9:,.1f} GB once decoded, and {folder} has less room. "
            "Set TMPDIR to a larger disk, or save them as class folders, which stream from disk."
        )
    return np.memmap(tempfile.TemporaryFile(), dtype, "w+", shape=shape)


def _whole(dataset: Any, count: int) -> Any:
    return next(dataset.batch(count).as_numpy_iterator())
