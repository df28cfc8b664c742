"""Classification sets from TensorFlow Datasets, as arrays."""

import dataclasses
import importlib.util
import tempfile
from typing import Any

import numpy as np
from PIL import Image

from keras_jump.data import images

SIDE = 224  # For sets whose images differ in size.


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
    features = builder.info.features
    if keys[1] not in features.keys() or not isinstance(features[keys[1]], tfds.features.ClassLabel):  # noqa: SIM118
        raise ValueError(f"The TFDS set {name} does not have one class label a sample. Choose a classification set.")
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
        raise ValueError(f"The TFDS set {name} has no training split. Choose another.")
    held = (_read(builder, split, keys, None) for split in ("test", "validation") if split in builder.info.splits)
    return _read(builder, "train", keys, limit), next((part for part in held if part.labels["label"].min() >= 0), None)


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
    if (
        isinstance(keys[0], str)
        and isinstance(features[keys[0]], tfds.features.Image)
        and None in features[keys[0]].shape
    ):
        x = np.memmap(tempfile.TemporaryFile(), "uint8", "w+", shape=(count, SIDE, SIDE, 3))  # noqa: SIM115
        for row, pixels in zip(x, dataset.map(lambda e: e[keys[0]]).as_numpy_iterator(), strict=True):
            row[:] = images.fitted(Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels), row.shape)
    else:
        x = _whole(dataset.map(lambda e: e[keys[0]] if isinstance(keys[0], str) else {k: e[k] for k in keys[0]}), count)
    labels = _whole(dataset.map(lambda e: {key: e[key] for key in labellings}), count)
    return Split(x, {**labels, "label": labels[keys[1]]}, list(classes.names))


def _whole(dataset: Any, count: int) -> Any:
    return next(dataset.batch(count).as_numpy_iterator())
