"""Sets how often verdicts are rewritten."""

from typing import Any

import keras

from keras_jump.engine.base import SelectiveModel


class IdentifierTableRefresh(keras.callbacks.Callback):
    """Rewrites each sample's flag on only a share of its visits.

    Without this callback every visit rewrites the flag, and the default preset judges all
    samples after at least every fourth epoch. With it, both happen at `rate`. The paper
    finds fewer than ten rewrites in a run too few.

    Args:
        rate: Above 0 and at most 1. Under `"paper"` the samples take turns, so as many are due each epoch.

    Example:

    ```python
    teacher.fit(x, y, epochs=200, callbacks=[IdentifierTableRefresh(0.1)])
    ```
    """

    def __init__(self, rate: float = 1.0) -> None:
        super().__init__()
        if not 0 < rate <= 1:
            raise ValueError(f"`rate` is a share of the visits, above 0 and at most 1. Received: rate={rate!r}")
        self.rate = rate

    @property
    def flag_rate(self) -> float:
        """What `fit` looks for among its callbacks."""
        return self.rate

    def on_train_begin(self, logs: dict[str, Any] | None = None) -> None:
        if not isinstance(self.model, SelectiveModel):
            raise TypeError(f"`IdentifierTableRefresh` needs a `JumpTeacher`, not a {type(self.model).__name__}.")
