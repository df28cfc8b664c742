"""Stable sample ids for `tf.data`."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_jump import backend
from keras_jump.data.files import FileRows

Dataset = Any


@dataclasses.dataclass(frozen=True)
class Listing:
    """The files behind a data set that nothing was added to. From these, `fit` decodes only what it needs."""

    files: FileRows
    labels: np.ndarray
    folders: list[str] | None
    batch_size: int
    shuffle: bool
    one_hot: bool


def with_ids(dataset: Dataset) -> Dataset:
    """Numbers the samples of a `tf.data.Dataset`, from 0 in its present order.

    Call it before `shuffle`, `repeat` and `batch`. Each label becomes a dict of `"label"`,
    `"id"` and the data set's `"size"`, so a later `map(lambda x, y: (augment(x), y))` still works.

    Args:
        dataset: Gives `(x, y)` or `(x, y, sample_weight)`, in the same order each time.

    Example:

    ```python
    teacher.fit(kj.with_ids(dataset).shuffle(10_000).batch(128), epochs=30)
    ```
    """
    if not backend.is_tf_dataset(dataset):
        raise TypeError(f"`with_ids` takes a `tf.data.Dataset`; arrays need no ids. Received: {type(dataset).__name__}")
    spec = dataset.element_spec
    if not isinstance(spec, tuple) or len(spec) not in (2, 3):
        raise ValueError("`with_ids` needs a data set of `(x, y)` or `(x, y, sample_weight)`. Map it to that form.")
    if isinstance(spec[1], dict) and "id" in spec[1]:
        return dataset
    if _is_batched(dataset):
        raise ValueError(
            "This data set is in batches already, and `with_ids` numbers single samples. Call it before `shuffle` and "
            "`batch`, or on `dataset.unbatch()` if nothing has shuffled it. For a folder of images, use "
            "`kj.image_dataset_from_directory`."
        )
    size = dataset.cardinality()
    if size == -1:
        raise ValueError("This data set repeats for ever. Call `with_ids` before `repeat`.")
    if size < 0:
        size = dataset.reduce(np.int64(0), lambda count, _: count + 1)
    return dataset.enumerate().map(lambda i, row: (row[0], {"label": row[1], "id": i, "size": size}, *row[2:]))


def _is_batched(dataset: Dataset) -> bool:
    """Whether an element has a label for each of its inputs' rows, as a lone sample's one-hot label has not."""
    spec = dataset.element_spec[1]
    if keras.tree.is_nested(spec) or spec.shape.rank == 0:
        return False
    for x, y, *_ in dataset.take(1):
        if y.shape.rank and all(part.shape[:1] == y.shape[:1] for part in keras.tree.flatten(x)):
            labels = y.numpy()
            is_one_label = labels.ndim == 1 and (labels.size == 1 or (set(labels) <= {0, 1} and labels.sum() <= 1))
            return not is_one_label or (spec.shape.rank is not None and spec.shape[0] is None)
    return False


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
    import tensorflow as tf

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
