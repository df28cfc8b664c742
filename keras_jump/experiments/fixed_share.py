"""For timing: a teacher that does all of its work, and then trusts a share that is set beforehand."""

from typing import Any

import numpy as np

from keras_jump.backend import Tensor
from keras_jump.engine.table import TableRows
from keras_jump.selection.default import Default
from keras_jump.teacher import JumpTeacher


class _FixedSharePreset(Default):
    share = 1.0

    def verdicts(self) -> np.ndarray:
        count = len(super().verdicts())
        return np.arange(count) < self.share * count

    def mastered(self, rows: TableRows) -> Tensor:
        return rows["variance"] < 0


class FixedShare(JumpTeacher):
    """The default preset, with `share` of the samples trusted after warm-up and none of them resting."""

    def __init__(self, share: float, **arguments: Any) -> None:
        super().__init__(**arguments)
        if not 0 < share <= 1 or self.settings.criterion != "belief":
            raise ValueError(f"`trusted` is a share above 0 and at most 1, for `jump` alone. Received: {share}")
        self._preset = _FixedSharePreset(self._network, self.state, self._steps)
        self._preset.share = share
