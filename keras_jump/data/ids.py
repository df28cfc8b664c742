"""Stable sample ids for `tf.data`."""

from typing import Any

import keras
import numpy as np

from keras_jump import backend

Dataset = Any
CHUNK, SMALL = 128, 4096  # Samples of up to `SMALL` values are numbered a `CHUNK` at a time.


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
    size = known = dataset.cardinality()
    if size == -1:
        raise ValueError("This data set repeats for ever. Call `with_ids` before `repeat`.")
    if size < 0:
        size = dataset.reduce(np.int64(0), lambda count, _: count + 1)
    if not _are_small_and_alike(spec):
        return dataset.enumerate().map(lambda i, row: (row[0], {"label": row[1], "id": i, "size": size}, *row[2:]))
    tf = backend.tensorflow()

    def numbered(place: Any, rows: Any) -> Any:
        ids = place * CHUNK + tf.range(tf.shape(keras.tree.flatten(rows)[0], "int64")[0])
        return rows[0], {"label": rows[1], "id": ids, "size": tf.fill(tf.shape(ids), size)}, *rows[2:]

    # A call of `map` costs several times what the rest of a pipeline spends on a small sample.
    samples = dataset.batch(CHUNK).enumerate().map(numbered).unbatch()
    return samples if known < 0 else samples.apply(tf.data.experimental.assert_cardinality(known))


def _are_small_and_alike(spec: Any) -> bool:
    parts = keras.tree.flatten(spec)
    sizes = [part.shape.num_elements() if type(part).__name__ == "TensorSpec" else None for part in parts]
    return all(size is not None and size <= SMALL for size in sizes)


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
