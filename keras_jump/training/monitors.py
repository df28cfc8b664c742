"""Keeps callbacks that watch a logged value from comparing warm-up with selection.

When selection begins, the loss is taken over other samples and so changes its meaning.
"""

import keras
from keras.callbacks import EarlyStopping, ModelCheckpoint, ReduceLROnPlateau


def restart(callbacks: keras.callbacks.CallbackList) -> None:
    """Makes them forget their best value so far."""
    for callback in callbacks.callbacks:
        if isinstance(callback, EarlyStopping | ReduceLROnPlateau):
            callback.on_train_begin()
        elif isinstance(callback, ModelCheckpoint) and callback.monitor.endswith("loss"):
            callback.best = None


def stopped_early(callbacks: keras.callbacks.CallbackList, epoch: int) -> bool:
    return any(isinstance(c, EarlyStopping) and c.stopped_epoch == epoch > 0 for c in callbacks.callbacks)
