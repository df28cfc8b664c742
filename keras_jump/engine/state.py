"""Everything that a run remembers besides the network's weights and the optimizer's."""

import keras
import numpy as np

from keras_jump import backend
from keras_jump.data.labels import Classes
from keras_jump.data.record import SampleRecord
from keras_jump.engine.averaging import WeightAverage
from keras_jump.engine.named_variables import NamedVariables
from keras_jump.engine.table import IdentifierTable


class State:
    """What a run remembers. Whatever saves or restores the model's weights takes it along.

    Attributes:
        table: A row for each sample.
        run: What holds for the whole run, such as `epochs_done`.
        average: The moving average of the weights, and those that predict.
        record: Each sample's label and checksum. `None` before the first `fit`.
    """

    def __init__(self, classes: Classes, seed: int, average: WeightAverage) -> None:
        self.classes, self.seed = classes, seed
        self.table, self.run, self.average = IdentifierTable(), NamedVariables("run"), average
        self.record: SampleRecord | None = None

    @property
    def groups(self) -> tuple[NamedVariables, ...]:
        return self.table, self.run, self.average

    @property
    def epochs_done(self) -> int:
        return int(self.run.get("epochs_done"))

    def describes(self, record: SampleRecord) -> bool:
        return self.record is not None and self.record.describes_same_samples(record)

    def start_over(self, record: SampleRecord, row: dict[str, np.ndarray], run: dict[str, np.ndarray]) -> None:
        """Forgets all samples, and gives each of these the blank `row`."""
        self.table.reset(len(record.labels), row)
        self.run.allocate(run)
        self.record = record

    def go_on_with(self, model: keras.Model, record: SampleRecord, initial_epoch: int) -> None:
        """Runs before the first epoch, once the callbacks have restored what they hold."""
        if self.record is None or not self.describes(record):
            raise ValueError(
                "The checkpoint being resumed was made on different data. "
                "Pass the same samples and labels in the same order, or use a new checkpoint folder."
            )
        record.add_missing(self.record)
        self.record = record
        with backend.variable_scope(model):
            self.average.follow(model)
            if initial_epoch == 0:
                self.average.restart()
