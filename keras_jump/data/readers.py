"""One pass over a `tf.data.Dataset` or a `PyDataset`, as NumPy batches."""

import concurrent.futures
import copy
import dataclasses
from collections.abc import Generator, Iterator, Mapping
from typing import Any

import keras
import numpy as np
from keras import tree

from keras_jump import backend
from keras_jump.backend import Nest
from keras_jump.data import inputs
from keras_jump.data.labels import Classes

ORDER_OF_CALLS = "Write `kj.with_ids(dataset).shuffle(...).batch(...)`, in that order."


@dataclasses.dataclass(frozen=True)
class RawBatch:
    """A batch as the user's stream gave it.

    Attributes:
        extras: What came with the labels: `id`, `size`, `name`, `class_names`.
        index: Its index in a `PyDataset`.
    """

    x: Nest
    labels: np.ndarray
    one_hot: bool
    weights: np.ndarray | None
    extras: dict[str, np.ndarray]
    index: int | None


def is_stream(x: Any) -> bool:
    return isinstance(x, keras.utils.PyDataset) or bool(backend.is_tf_dataset(x))


def count_batches(stream: Any) -> int | None:
    """The stream's length, if it is finite and known."""
    count = stream.num_batches if isinstance(stream, keras.utils.PyDataset) else int(stream.cardinality())
    return None if count is None or count < 0 else count


def check_stream(stream: Any, y: Any, sample_weight: Any, steps: int | None, steps_name: str) -> None:
    if y is not None or sample_weight is not None:
        raise ValueError("A data set gives its own labels and weights. Leave `y` and `sample_weight` unset.")
    endless = stream.num_batches is None if isinstance(stream, keras.utils.PyDataset) else stream.cardinality() == -1
    if endless and not steps:
        raise ValueError(f"This data set repeats for ever. Pass `{steps_name}`.")


def read(stream: Any, classes: Classes, rng: np.random.Generator | None = None) -> Generator[RawBatch, None, None]:
    """One pass. With `rng`, a `PyDataset`'s batches come in a shuffled order."""
    if isinstance(stream, keras.utils.PyDataset):
        # Copied at once: a batch may be a view of an array that `on_epoch_end` shuffles in place.
        batches = backend.read_py_dataset(_Reordered(stream, rng))
        yield from one_ahead(copy.deepcopy(_unpack(data, classes, index)) for data, index in batches)
        return
    if any(type(spec).__name__ != "TensorSpec" for spec in tree.flatten(stream.element_spec)):
        raise ValueError("Ragged and sparse tensors are not supported. Make them dense, as `padded_batch` does.")
    for data in stream.as_numpy_iterator():
        yield _unpack(data, classes, None)


def names(batch: RawBatch) -> list[str]:
    """What the stream calls the batch's samples, if it does."""
    return [name.decode() if isinstance(name, bytes) else str(name) for name in batch.extras.get("name", ())]


def _unpack(data: Any, classes: Classes, index: int | None) -> RawBatch:
    if not isinstance(data, tuple | list) or len(data) not in (2, 3):
        raise ValueError("A data set must give batches of `(x, y)` or `(x, y, sample_weight)`.")
    x, y, weights = keras.utils.unpack_x_y_sample_weight(tuple(data))
    extras = {}
    if isinstance(y, Mapping):
        if not {"label", "id"} <= set(y):
            raise ValueError(f'Labels in a dict need the keys "label" and "id". Received the keys {list(y)}')
        extras = {key: backend.to_numpy(value) for key, value in y.items() if key != "label"}
        y = y["label"]
    labels, one_hot = classes.flatten(y) if np.ndim(y) else (None, False)
    if labels is None or ("id" in extras and extras["id"].shape != labels.shape):
        raise ValueError(f"The data set must come in batches, with one id a sample. {ORDER_OF_CALLS}")
    x, weights = inputs.as_arrays(x), None if weights is None else inputs.check_weights(weights)
    inputs.count_rows(x, y=labels, sample_weight=weights)
    return RawBatch(inputs.take(x, slice(None)), labels, one_hot, weights, extras, index)


class _Reordered(keras.utils.PyDataset):
    """Another data set's batches, each with its index, in an order of our choosing."""

    def __init__(self, dataset: keras.utils.PyDataset, rng: np.random.Generator | None) -> None:
        super().__init__(dataset.workers, dataset.use_multiprocessing, dataset.max_queue_size)
        self.dataset = dataset
        self.order = rng.permutation(dataset.num_batches) if rng and dataset.num_batches else None

    @property
    def num_batches(self) -> int | None:
        return count_batches(self.dataset)

    def __getitem__(self, position: int) -> tuple[Any, int]:
        index = position if self.order is None else int(self.order[position])
        return self.dataset[index], index

    def on_epoch_begin(self) -> None:
        self.dataset.on_epoch_begin()

    def on_epoch_end(self) -> None:
        self.dataset.on_epoch_end()


def one_ahead(items: Iterator[Any]) -> Iterator[Any]:
    """Loads the next item in a thread while the caller works on this one."""
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item
