"""Keeps callbacks that watch a logged value from comparing warm-up with selection."""

import keras
from keras.callbacks import EarlyStopping, ModelCheckpoint, ReduceLROnPlateau

from keras_jump.training.progress import Progress

MEMORY = ("best", "wait", "best_epoch", "stopped_epoch", "cooldown_counter")


class Monitors:
    """The watching callbacks of one `fit`. When selection begins, the loss changes its meaning."""

    def __init__(self, callbacks: keras.callbacks.CallbackList) -> None:
        self.watchers = [c for c in callbacks.callbacks if isinstance(c, EarlyStopping | ReduceLROnPlateau)]
        self.savers = [c for c in callbacks.callbacks if isinstance(c, ModelCheckpoint)]
        # A bar set before this run still holds.
        self.bars = [(saver, saver.best) for saver in self.savers if saver.monitor.endswith("loss")]

    def restart(self) -> None:
        """Makes them forget their best value of this run."""
        for watcher in self.watchers:
            watcher.on_train_begin()
        for saver, bar in self.bars:
            saver.best = bar

    def stopped_early(self, epoch: int) -> bool:
        return any(getattr(watcher, "stopped_epoch", 0) == epoch > 0 for watcher in self.watchers)

    def _by_name(self) -> dict[str, keras.callbacks.Callback]:
        everyone = enumerate(self.watchers + self.savers)
        return {f"{index} {type(callback).__name__} {callback.monitor}": callback for index, callback in everyone}

    def record(self, progress: Progress, epoch: int) -> None:
        """Notes what they remember after `epoch`."""
        progress.stopped_early = self.stopped_early(epoch)
        for name, callback in self._by_name().items():
            progress.monitors[name] = {key: getattr(callback, key) for key in MEMORY if hasattr(callback, key)}
            progress.best_weights[name] = getattr(callback, "best_weights", None) or []

    def take_up(self, progress: Progress) -> bool:
        """Gives them back what `record` noted. Returns whether one of them had stopped the run."""
        for name, callback in self._by_name().items():
            vars(callback).update(progress.monitors.get(name, {}))
            if progress.best_weights.get(name):
                callback.best_weights = progress.best_weights[name]
        return progress.stopped_early and any(isinstance(watcher, EarlyStopping) for watcher in self.watchers)
