"""Data that is judged but not trained on: for `evaluate`, validation and `label_report(x, y)`."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from keras_jump.data import readers
from keras_jump.data.arrays import array_rows, survey
from keras_jump.data.inputs import Rows
from keras_jump.data.labels import Classes
from keras_jump.data.source import Request, split


class HeldOut:
    """Batches in the user's order, unpadded. Streams need no ids here.

    Attributes:
        steps: The number of batches, if known.
        names: For a stream that names its samples, those of the last pass, by id.
    """

    def __init__(
        self, x: Any, y: Any, sample_weight: Any, classes: Classes, batch_size: int | None, steps: int | None
    ) -> None:
        self.classes, self.batch_size, self.limit = classes, batch_size or 32, steps
        self.names: dict[int, str] = {}
        self.one_hot = False
        if readers.is_stream(x):
            readers.check_stream(x, y, sample_weight, steps, "validation_steps` or `steps")
            self.data, self.steps = x, steps or readers.count_batches(x)
            return
        self.data, self.one_hot = (x, False) if isinstance(x, Rows) else array_rows(x, y, sample_weight, classes)
        survey(self.data)
        self.steps = min(math.ceil(len(self.data) / self.batch_size), steps or len(self.data))

    def __iter__(self) -> Iterator[Request]:
        return itertools.islice(self._requests(), self.limit)

    def _requests(self) -> Iterator[Request]:
        if isinstance(self.data, Rows):
            yield from split(self.data, np.arange(len(self.data)), self.batch_size, pad=False)
            return
        count = 0
        for batch in readers.read(self.data, self.classes):
            size, self.one_hot = len(batch.labels), batch.one_hot
            ids = batch.extras.get("id", np.arange(count, count + size))
            if "name" in batch.extras:
                self.names.update(zip(ids.tolist(), readers.names(batch), strict=True))
            weights = np.ones(size, "float32") if batch.weights is None else batch.weights
            rows = Rows(batch.x, self.classes.encode(batch.labels, one_hot=batch.one_hot), ids, weights)
            yield Request(rows, np.arange(size), size)
            count += size
        if not count:
            raise ValueError("The data is empty. Pass at least one sample.")
