"""Keeps callbacks that watch a logged value from comparing warm-up with selection."""

import keras
from keras.callbacks import EarlyStopping, ModelCheckpoint, ReduceLROnPlateau


class Monitors:
    """The watching callbacks of one `fit`. When selection begins, the loss changes its meaning."""

    def __init__(self, callbacks: keras.callbacks.CallbackList) -> None:
        self.watchers = [c for c in callbacks.callbacks if isinstance(c, EarlyStopping | ReduceLROnPlateau)]
        savers = [c for c in callbacks.callbacks if isinstance(c, ModelCheckpoint) and c.monitor.endswith("loss")]
        self.bars = [(saver, saver.best) for saver in savers]  # A bar set before this run still holds.

    def restart(self) -> None:
        """Makes them forget their best value of this run."""
        for watcher in self.watchers:
            watcher.on_train_begin()
        for saver, bar in self.bars:
            saver.best = bar

    def stopped_early(self, epoch: int) -> bool:
        return any(getattr(watcher, "stopped_epoch", 0) == epoch > 0 for watcher in self.watchers)
