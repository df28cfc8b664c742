"""Keras's loader of class folders, with ids. Keras lists and splits the files, so that both loaders agree."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_jump import backend
from keras_jump.data.files import FileRows
from keras_jump.data.ids import Dataset, with_ids


@dataclasses.dataclass(frozen=True)
class Listing:
    """The files behind a data set that nothing was added to. From these, `fit` decodes only what it needs."""

    files: FileRows
    labels: np.ndarray
    folders: list[str] | None
    batch_size: int
    shuffle: bool
    one_hot: bool


def image_dataset_from_directory(directory: str | Path, **options: Any) -> Dataset:
    """`keras.utils.image_dataset_from_directory` with ids, so that `label_report` names files.

    It takes the same arguments, and splits the files alike. The report's `id` is the path
    within `directory`, and the folders' names become the teacher's `class_names`.
    """
    labels, label_mode = options.get("labels", "inferred"), options.get("label_mode", "int")
    if labels is None or label_mode is None or options.get("format", "tf") != "tf":
        raise ValueError("Training needs a labelled `tf.data` set. Leave `labels`, `label_mode` and `format` unset.")
    listed = keras.utils.image_dataset_from_directory(directory, **options)
    label_of = None
    if labels != "inferred":
        whole = {**options, "shuffle": False, "validation_split": None, "subset": None, "verbose": False}
        paths = keras.utils.image_dataset_from_directory(directory, **whole).file_paths
        label_of = dict(zip(paths, labels, strict=True))
    if isinstance(listed, list):
        training, validation = listed
        return [
            _load(Path(directory), training, label_of, options),
            _load(Path(directory), validation, label_of, {**options, "shuffle": False}),
        ]
    return _load(Path(directory), listed, label_of, options)


def _load(root: Path, listed: Dataset, label_of: dict[str, int] | None, options: dict[str, Any]) -> Dataset:
    tf = backend.tensorflow()
    paths = sorted(listed.file_paths)  # Keras lists them shuffled, and an id must mean the same file in every run.
    names = [Path(path).relative_to(root).as_posix() for path in paths]
    number_of = {name: number for number, name in enumerate(listed.class_names)}
    labels = [label_of[p] if label_of else number_of[name.split("/")[0]] for p, name in zip(paths, names, strict=True)]
    side = options.get("image_size", 256)
    decoding = {
        "image_size": (side, side) if isinstance(side, int) else tuple(side),
        "num_channels": {"grayscale": 1, "rgb": 3, "rgba": 4}[options.get("color_mode", "rgb")],
        "interpolation": options.get("interpolation", "bilinear"),
        "data_format": options.get("data_format") or keras.config.image_data_format(),
        **{key: options.get(key, False) for key in ("crop_to_aspect_ratio", "pad_to_aspect_ratio")},
    }

    def decode(file: tuple[Any, Any], y: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        if options.get("label_mode") == "categorical":
            y = {**y, "label": tf.one_hot(y["label"], len(number_of))}
        return backend.load_image(file[0], **decoding), {**y, "name": file[1]}

    dataset = with_ids(tf.data.Dataset.from_tensor_slices(((paths, names), labels)))
    if options.get("shuffle", True):
        dataset = dataset.shuffle(len(paths), seed=options.get("seed"))
    dataset = dataset.map(decode, num_parallel_calls=tf.data.AUTOTUNE)
    if (batch_size := options.get("batch_size", 32)) is not None:
        dataset = dataset.batch(batch_size)
    if not label_of:  # Carried in the batches, as attributes do not survive `map` or `prefetch`.
        folders = tf.constant(listed.class_names)
        dataset = dataset.map(lambda x, y: (x, {**y, "class_names": folders}))
    dataset = dataset.prefetch(tf.data.AUTOTUNE)
    dataset.class_names, dataset.file_paths = listed.class_names, paths
    if batch_size is not None:
        decode_one = tf.function(functools.partial(backend.load_image, **decoding), [tf.TensorSpec((), tf.string)])
        shape = tuple(dataset.element_spec[0].shape[1:])
        files = FileRows(root, np.array(names, object), lambda path: decode_one(str(path)).numpy(), shape)
        order = batch_size, options.get("shuffle", True), options.get("label_mode") == "categorical"
        dataset.listing = Listing(files, np.array(labels), None if label_of else listed.class_names, *order)
    return dataset
