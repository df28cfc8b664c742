"""Keeps callbacks that watch a logged value from comparing warm-up with selection."""

import math

import keras
from keras.callbacks import EarlyStopping, ModelCheckpoint, ReduceLROnPlateau

from keras_jump.engine.checkpoints import Progress

MEMORY = ("best", "wait", "best_epoch", "stopped_epoch", "cooldown_counter", "monitor")
BOUNDED = "val_bounded_loss"
NOISY = 0.05  # The share of rejected labels from which a set counts as noisy.


def _has_bar(callback: keras.callbacks.Callback) -> bool:
    """Whether the user gave it a value to beat, which would mean nothing on another scale."""
    return getattr(callback, "baseline", None) is not None or (
        isinstance(callback, ModelCheckpoint) and callback.best is not None
    )


class Monitors:
    """The watching callbacks of one `fit`. When selection begins, the loss changes its meaning."""

    def __init__(self, callbacks: keras.callbacks.CallbackList) -> None:
        self.watchers = [c for c in callbacks.callbacks if isinstance(c, EarlyStopping | ReduceLROnPlateau)]
        self.savers = [c for c in callbacks.callbacks if isinstance(c, ModelCheckpoint)]
        # A bar set before this run still holds.
        self.bars = [(saver, saver.best) for saver in self.savers if saver.monitor.endswith("loss")]
        everyone = enumerate(self.watchers + self.savers)
        self.by_name = {f"{index} {type(c).__name__} {c.monitor}": c for index, c in everyone}
        self.of_val_loss = [c for c in self.by_name.values() if c.monitor == "val_loss" and not _has_bar(c)]
        for callback in self.of_val_loss:
            callback.mode = "min"  # Keras could not tell it from the other name.

    def allow_for_noise(self, logs: dict[str, float], error: float, bounded_loss: float) -> None:
        """Turns those that watch `val_loss` to one minus the label's probability, once validation labels seem noisy.

        Their cross-entropy rises as a model grows sure of the true classes, and would stop the run at its start.
        """
        rejected = 1 - logs["trusted"]
        for callback in self.of_val_loss:
            if callback.monitor != BOUNDED and rejected > NOISY and error > 0.75 * rejected:
                callback.monitor, callback.best = BOUNDED, None
            logs[BOUNDED] = bounded_loss  # From the start, as a table of logs takes its columns from the first row.

    def release(self) -> None:
        for callback in self.of_val_loss:
            callback.monitor = "val_loss"

    def restart(self) -> None:
        """Makes them forget their best value of this run."""
        for watcher in self.watchers:
            watcher.on_train_begin()
        for saver, bar in self.bars:
            saver.best = bar

    def stopped_early(self, epoch: int) -> bool:
        return any(getattr(watcher, "stopped_epoch", 0) == epoch > 0 for watcher in self.watchers)

    def record(self, progress: Progress, epoch: int) -> None:
        """Notes what they remember after `epoch`."""
        progress.stopped_early = self.stopped_early(epoch)
        for name, callback in self.by_name.items():
            progress.monitors[name] = {key: getattr(callback, key) for key in MEMORY if hasattr(callback, key)}
            progress.best_weights[name] = getattr(callback, "best_weights", None) or []

    def take_up(self, progress: Progress) -> bool:
        """Gives them back what `record` noted. Returns whether one of them had stopped the run."""
        if self.of_val_loss and "val_loss" in progress.history:  # It may not have been logged from the start.
            bounded = progress.history.setdefault(BOUNDED, [])
            bounded[:0] = [math.nan] * (len(progress.history["val_loss"]) - len(bounded))
        for name, callback in self.by_name.items():
            vars(callback).update(progress.monitors.get(name, {}))
            if progress.best_weights.get(name):
                callback.best_weights = progress.best_weights[name]
        return progress.stopped_early and any(isinstance(watcher, EarlyStopping) for watcher in self.watchers)
