"""What the loop asks of a method between its steps."""

from collections.abc import Sequence

import numpy as np

from keras_jump.data.source import EpochPlan, Source

Logs = dict[str, float]
Arrays = dict[str, np.ndarray]


def zeros(*names: str) -> Arrays:
    """Scalars that start at 0."""
    return {name: np.zeros((), "float32") for name in names}


class Method:
    """Says what to keep for each sample, and plans each epoch from it."""

    takes_unlabelled = False
    """Whether `fit` takes rows that have no label."""

    def blank_row(self) -> Arrays:
        """The table's columns, as float32 values for a sample that has not been seen."""
        raise NotImplementedError

    def blank_run(self) -> Arrays:
        """The variables of a run that has not begun."""
        counters = zeros("epochs_done", "next_epoch", "stride", "refresh_rate")
        return {**counters, "value_range": np.array([0, 255], "float32")}

    def migrated(self, stored: Arrays, version: int) -> Arrays:
        """The arrays of a file of an earlier format, as the present one has them."""
        return stored

    def begin_run(self, epochs: int, confirmed: np.ndarray | None) -> None:
        """Runs before the first of `epochs` epochs. `confirmed` is the mask of `fit(trusted=)`."""

    def plan_epoch(self, source: Source, rng: np.random.Generator, epochs_left: int) -> Sequence[EpochPlan]:
        """The coming epoch's passes over the data. Most methods make one."""
        raise NotImplementedError

    def review_epoch(self, source: Source) -> Logs:
        """Runs after an epoch's steps, and returns more to log."""
        return {}

    def loss_changed_meaning(self) -> bool:
        """Whether the epoch that has just ended was the first of a new phase."""
        return False

    def move_to_next_phase(self) -> bool:
        """Offered when `EarlyStopping` fires. Returns whether there was a phase to go on to."""
        return False
