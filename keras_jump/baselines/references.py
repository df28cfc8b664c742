"""The floor and the ceiling of a comparison."""

import dataclasses

import numpy as np

from keras_jump.baselines.baseline import Baseline, register
from keras_jump.data.source import Source
from keras_jump.settings import Settings


@register
class CrossEntropy(Baseline):
    """Trains on every label."""


@register
class Oracle(Baseline):
    """Trains on just the right labels, given as `fit(..., trusted=mask)`, averaging its weights as the default does."""

    @dataclasses.dataclass(frozen=True)
    class Options(Baseline.Options):
        decay_from: float = 1.0
        average_momentum: float = Settings.average_momentum

    def _confirm(self, confirmed: np.ndarray | None) -> None:
        if confirmed is None:
            raise ValueError("The oracle must be told which labels are right. Pass `fit(..., trusted=mask)`.")
        self.state.table.set_columns(flags=confirmed[:, None])

    def select(self, source: Source, epoch: int) -> np.ndarray:
        return self.selected
