"""Arrays as training data. A sample's id is its row number."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from keras import tree

from keras_jump import backend
from keras_jump.data import inputs
from keras_jump.data.files import FileRows, subset
from keras_jump.data.inputs import Rows
from keras_jump.data.labels import Classes
from keras_jump.data.record import SampleRecord
from keras_jump.data.source import EpochPlan, Request, Source, interleave, split
from keras_jump.system.limits import MAX_SAMPLES, check_limit

CHUNK_VALUES = 1 << 22  # Memory maps are read in pieces of about this many values.
SCORED_VALUES, SCORED_ROWS = 1 << 17, 256  # Small inputs are scored in larger batches than they train in.
SCORED_ON_A_GPU = 4  # Training batches at once. With no gradients to keep, they need less memory than one that trains.


def array_rows(x: Any, y: Any, sample_weight: Any, classes: Classes, *, learn_names: bool = False) -> tuple[Rows, bool]:
    """The user's arrays, checked but not copied, and whether the labels were one-hot."""
    x = inputs.as_arrays(x)
    if y is None:
        raise ValueError("Arrays need labels. Pass them as `y`.")
    check_limit("The number of samples", inputs.count_rows(x), MAX_SAMPLES, "Train on a part of them.")
    labels, one_hot = classes.flatten(y)
    weights = None if sample_weight is None else inputs.check_weights(sample_weight)
    count = inputs.count_rows(x, y=labels, sample_weight=weights)
    if not count:
        raise ValueError("The data is empty. Pass at least one sample.")
    if learn_names:
        classes.learn_names(labels)
    weights = np.ones(count, "float32") if weights is None else weights
    return Rows(x, classes.encode(labels, one_hot=one_hot), np.arange(count, dtype="int32"), weights), one_hot


def split_off_validation(rows: Rows, share: float) -> tuple[Rows, Rows]:
    """As in Keras, the last rows become the validation set."""
    kept = math.floor(len(rows) * (1 - share))
    if not 0 < kept < len(rows):
        raise ValueError(f"`validation_split={share}` leaves none of the {len(rows)} rows for one of the two parts.")
    return _part(rows, slice(kept)), _part(rows, slice(kept, None))


def labelled(validation: Rows) -> Rows:
    """The rows that can be validated on."""
    has_label = validation.labels >= 0
    if not has_label.any():
        raise ValueError(
            "`validation_split` takes the last rows, and none of them has a label. Shuffle the rows first."
        )
    return validation if has_label.all() else _part(validation, np.flatnonzero(has_label))


def _part(rows: Rows, index: np.ndarray | slice) -> Rows:
    x = tree.map_structure(lambda array: subset(array, index), rows.x)
    return Rows(x, rows.labels[index], rows.ids[index], rows.weights[index])


def survey(rows: Rows) -> np.ndarray:
    """Reads all inputs once, refusing NaN, and returns each row's checksum."""
    if isinstance(rows.x, FileRows):
        return rows.x.checksums()
    sums = np.zeros(len(rows), "uint32")
    for array in tree.flatten(rows.x):
        length = max(1, CHUNK_VALUES // max(1, math.prod(array.shape[1:])))
        for start in range(0, len(rows), length):
            index = slice(start, start + length)
            chunk = inputs.take(array, index)
            inputs.check_finite(chunk, rows.ids[index])
            sums[index] = inputs.checksums(chunk, sums[index])
    return sums


class ArraySource(Source):
    """Reads only the rows that the plan names, in a new order each epoch."""

    def __init__(self, rows: Rows, one_hot: bool, batch_size: int | None, steps: int | None, shuffle: bool) -> None:
        self.rows, self.one_hot, self.steps, self.shuffle = rows, one_hot, steps, shuffle
        self.batch_size = min(len(rows), batch_size or (math.ceil(len(rows) / steps) if steps else 32))
        self.plain_steps = steps or math.ceil(len(rows) / self.batch_size)
        self.record = SampleRecord(rows.labels, survey(rows))
        self.loads_slowly = self.record.of_files = isinstance(rows.x, FileRows)
        self.example = rows[:: math.ceil(len(rows) / 64)]
        self.position = 0
        values = sum(math.prod(array.shape[1:]) for array in tree.flatten(rows.x))
        least = self.batch_size * (SCORED_ON_A_GPU if backend.gpu_capability() else 1)
        self.scored_a_batch = min(len(rows), max(least, min(SCORED_VALUES // max(1, values), SCORED_ROWS)))

    def count_steps(self, plan: EpochPlan) -> int:
        return self.steps or math.ceil(np.count_nonzero(plan.train) / self.trained_a_batch(plan))

    def epoch(self, plan: EpochPlan, rng: np.random.Generator) -> Iterator[Request]:
        order = np.flatnonzero(plan.train)
        if self.shuffle:
            rng.shuffle(order)
        if plan.partners is not None:
            count = self.count_steps(plan) * self.trained_a_batch(plan)
            partners = rng.permutation(np.flatnonzero(plan.partners))
            order = interleave(np.resize(order, count), np.resize(partners, count))
            yield from split(self.rows, order, 2 * self.trained_a_batch(plan), pad=False)
            return
        if self.steps and self.steps != math.ceil(len(order) / self.batch_size):
            # Unshuffled, an epoch goes on from where the last one stopped.
            order = np.resize(np.roll(order, -self.position), self.steps * self.batch_size)
            self.position += 0 if self.shuffle else len(order)
        yield from split(self.rows, order, self.batch_size, pad=plan.pad)

    def sweep(self) -> Iterator[Request]:
        return self.lookup(np.arange(len(self.rows)))

    def retain(self, ids: np.ndarray) -> None:
        pass

    def lookup(self, ids: np.ndarray) -> Iterator[Request]:
        return split(self.rows, ids, self.scored_a_batch, pad=True)
