"""What a run tells the person who is waiting for it."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

import keras
from tqdm import tqdm

BAR = "{desc}: {percentage:3.0f}%|{bar:20}| {n:,.0f}/{total:,}{unit}, {remaining} left{postfix}"


class Console:
    """Prints choices, notes and progress, and keeps the first two for the report."""

    def __init__(self, verbose: bool) -> None:
        self.verbose = verbose
        self.facts: dict[str, str] = {}
        self.notes: list[str] = []

    def say(self, text: str) -> None:
        if self.verbose:
            print(
                text.encode(sys.stdout.encoding or "utf-8", "replace").decode(sys.stdout.encoding or "utf-8"),
                flush=True,
            )

    def fact(self, name: str, text: str) -> None:
        self.facts[name] = text.encode(errors="replace").decode()
        self.say(f"{name + ':':<15}{text}")

    def note(self, text: str, *, printed: bool = True) -> None:
        self.notes.append(text.encode(errors="replace").decode())
        if printed:
            self.say(f"{'Note:':<15}{text}")

    @contextlib.contextmanager
    def noting(self) -> Iterator[list[str]]:
        """A list to fill with notes, which are printed when the block ends, however it does."""
        notes: list[str] = []
        try:
            yield notes
        finally:
            for note in notes:
                self.note(note)

    def bar(self, title: str, total: float, **options: Any) -> tqdm:
        live = sys.stdout.isatty()  # A log file gets a line now and then, and none for a short wait.
        timing = {"mininterval": 0.2 if live else 15, "delay": 0.5 if live else 2, "smoothing": 0.05}
        options = {"unit": "", "bar_format": BAR if live else f"{BAR}\n", **timing, **options}
        return tqdm(desc=title, total=total, file=sys.stdout, disable=not self.verbose, **options)

    def chunks(self, title: str, count: int, size: int) -> Iterator[slice]:
        with self.bar(title, count) as bar:
            for start in range(0, count, size):
                yield slice(start, start + size)
                bar.update(min(size, count - start))


class TrainingBar(keras.callbacks.Callback):
    """One bar for a whole `fit`. It moves within an epoch only if `by_batch`, as that slows short steps."""

    def __init__(self, console: Console, by_batch: bool) -> None:
        super().__init__()
        self.console, self.bar, self.epoch = console, None, 0
        if by_batch:
            self.on_train_batch_end = lambda batch, logs=None: self._move((batch + 1) / self.params["steps"])

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self.epoch = epoch
        if self.bar is None:
            if epoch:
                self.console.say(f"Going on from the checkpoint after epoch {epoch}.")
            self.bar = self.console.bar("Training", self.params["epochs"], initial=epoch, unit=" epochs", delay=0)

    def _move(self, share: float) -> None:
        if self.bar is not None:
            self.bar.update(self.epoch + share - self.bar.n)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if self.bar is not None:
            self.bar.set_postfix_str(f"trusting {logs['trusted']:.0%}", refresh=False)
        self._move(1)

    def on_train_end(self, logs: Any = None) -> None:
        if self.bar is not None:
            self.bar.close()
