"""The loop of `fit`. Keras's own needs epochs of one length, and ours shrink as samples are left out."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import numpy as np

from keras_jump import backend
from keras_jump.backend import Nest
from keras_jump.data.held_out import HeldOut
from keras_jump.data.readers import one_ahead
from keras_jump.data.source import EpochPlan, Request, Source
from keras_jump.engine.checkpoints import CheckpointCallback, Progress
from keras_jump.engine.method import Logs, Method
from keras_jump.engine.metrics import as_logs
from keras_jump.engine.monitors import Monitors
from keras_jump.engine.state import State
from keras_jump.engine.steps import Steps

AFTER_NAN = (
    "Lower the learning rate, scale the inputs, or set `clipnorm` on the optimizer. "
    "The table and earlier checkpoints are intact."
)


def callback_list(model: keras.Model, callbacks: Any, **params: Any) -> keras.callbacks.CallbackList:
    if isinstance(callbacks, keras.callbacks.CallbackList):
        return callbacks
    if not backend.is_chief(model):
        writers = keras.callbacks.ModelCheckpoint, keras.callbacks.CSVLogger
        callbacks = [callback for callback in keras.tree.flatten(callbacks or []) if not isinstance(callback, writers)]
    return keras.callbacks.CallbackList(callbacks, add_progbar=params["verbose"] != 0, model=model, **params)


def evaluate(
    model: keras.Model,
    steps: Steps,
    data: HeldOut,
    callbacks: keras.callbacks.CallbackList,
    prepare: Callable[[Nest, bool], None],
) -> Logs:
    """`prepare` builds the model for inputs like these, and for labels that are one-hot or not."""
    model.stop_evaluating = False
    callbacks.on_test_begin()
    steps.metrics.reset()
    for step, request in enumerate(data):
        if step == 0:
            prepare(request.rows[request.index[:1]].x, data.one_hot)
        callbacks.on_test_batch_begin(step)
        callbacks.on_test_batch_end(step, steps.run("evaluate_step", [request]))
        if model.stop_evaluating:
            break
    logs = as_logs(model.get_metrics_result())
    callbacks.on_test_end(logs)
    return logs


class Fit:
    """One call of `fit`."""

    def __init__(
        self,
        model: keras.Model,
        method: Method,
        state: State,
        steps: Steps,
        source: Source,
        callbacks: keras.callbacks.CallbackList,
        validate: Callable[[keras.callbacks.CallbackList], Logs] | None,
        validation_freq: int | Sequence[int],
    ) -> None:
        self.model, self.method, self.state, self.steps = model, method, state, steps
        self.source, self.callbacks, self.validate, self.validation_freq = source, callbacks, validate, validation_freq
        self.monitors = Monitors(callbacks)
        self.checkpointers = [callback for callback in callbacks.callbacks if isinstance(callback, CheckpointCallback)]
        self.swappers = [c for c in callbacks.callbacks if isinstance(c, keras.callbacks.SwapEMAWeights)]

    def run(self, initial_epoch: int, epochs: int, confirmed: np.ndarray | None) -> None:
        with contextlib.ExitStack() as claims:
            for checkpointer in self.checkpointers:
                claims.enter_context(checkpointer.claim())
            self._run(initial_epoch, epochs, confirmed)

    def _run(self, initial_epoch: int, epochs: int, confirmed: np.ndarray | None) -> None:
        model, logs = self.model, None
        model.stop_training = False
        self.callbacks.on_train_begin()
        # A callback may have restored a checkpoint by now.
        restored = self._restore()
        initial_epoch = restored or backend.take_resumed_epoch(model) or initial_epoch
        self.state.go_on_with(model, self.source.record, initial_epoch)
        # From `IdentifierTableRefresh`, for this one `fit`. 0 leaves it to the method.
        self.state.run.put(refresh_rate=max([0, *(getattr(c, "flag_rate", 0) for c in self.callbacks.callbacks)]))
        self.method.begin_run(epochs - initial_epoch, confirmed)
        try:
            for epoch in range(initial_epoch, epochs):
                if model.stop_training:
                    break
                logs = self._epoch(epoch, epochs)
        finally:
            self.monitors.release()
            if self.state.epochs_done == 0:  # Stopped within the first epoch, whose work is better than none.
                self.state.average.keep()
            self.state.average.show(kept=True)
            self.source.close()
        if logs is not None or restored:
            model.optimizer.finalize_variable_values(model.trainable_weights)
        self.callbacks.on_train_end(logs)

    def _restore(self) -> int:
        """Takes up the run that a `CheckpointCallback` holds, if any, and returns the epoch to go on from."""
        model = self.model
        for progress in filter(None, (checkpointer.restore() for checkpointer in self.checkpointers)):
            model.history.epoch, model.history.history = progress.epochs, progress.history
            model.stop_training = self.monitors.take_up(progress)
            return int(self.state.run.get("next_epoch"))
        return 0

    def _epoch(self, epoch: int, epochs: int) -> Logs:
        model, method, callbacks, state = self.model, self.method, self.callbacks, self.state
        # Drawn from the seed and the epoch alone, so every worker and a resumed run make the same plan.
        rng = np.random.default_rng([state.seed, state.epochs_done])
        plans = method.plan_epoch(self.source, rng, epochs - epoch)
        steps = sum(map(self.source.count_steps, plans))
        state.run.put(stride=max(1, self.source.plain_steps / steps))
        callbacks.set_params({**callbacks.params, "steps": steps})

        self.state.average.show(kept=False)
        self.steps.metrics.reset()
        callbacks.on_epoch_begin(epoch)
        self.steps.refresh()
        self._train(plans, rng, steps)
        logs = self.steps.metrics.training_logs()
        if not math.isfinite(logs["loss"]):
            return self._diverged(epoch, logs)
        logs |= method.review_epoch(self.source)
        state.run.put(epochs_done=state.epochs_done + 1, next_epoch=epoch + 1)
        self.state.average.show(kept=True)

        frequency = self.validation_freq
        due = (epoch + 1) % frequency == 0 if isinstance(frequency, int) else epoch + 1 in frequency
        if self.validate is not None and due:
            logs |= {f"val_{name}": value for name, value in self.validate(callbacks).items()}
            self.monitors.allow_for_noise(logs, **self.steps.metrics.error_logs())
        if method.loss_changed_meaning():
            self.monitors.restart()
        callbacks.on_epoch_end(epoch, logs)
        for swapper in self.swappers:  # It must give back the weights that it took before we swap or save them.
            swapper.on_epoch_begin(epoch + 1)
        if self.monitors.stopped_early(epoch) and method.move_to_next_phase():
            model.stop_training = False
            self.monitors.restart()
        for checkpointer in self.checkpointers:
            progress = Progress(model.history.epoch, model.history.history)
            self.monitors.record(progress, epoch)
            checkpointer.keep(progress, last=model.stop_training or epoch == epochs - 1)
        return logs

    def _diverged(self, epoch: int, logs: Logs) -> Logs:
        """Stops before any callback can save the broken weights over good ones."""
        if not self.model.stop_training:
            raise FloatingPointError(f"The loss became {logs['loss']} in epoch {epoch + 1}. {AFTER_NAN}")
        return logs

    def _train(self, plans: Sequence[EpochPlan], rng: np.random.Generator, steps: int) -> None:
        model, spared = self.model, self.source.plain_steps - steps
        heard = any(map(backend.hears_batches, self.callbacks.callbacks))
        work = ((*group, self.steps.load(group[1])) for plan in plans for group in self._executions(plan, rng))
        done = skipped = 0
        for step, requests, batches in one_ahead(work) if self.source.loads_slowly else work:
            if heard:
                self.callbacks.on_train_batch_begin(done)
            logs = self.steps.run(step, requests, loaded=batches)
            done += len(requests)
            # A schedule written in steps must still run its course.
            if (behind := spared * min(done, steps) // steps - skipped) > 0:
                skipped += backend.skip_scheduled_steps(model.optimizer, behind)
            if heard:
                self.callbacks.on_train_batch_end(done - 1, logs)
            if model.stop_training:
                break

    def _executions(self, plan: EpochPlan, rng: np.random.Generator) -> Iterator[tuple[str, Sequence[Request]]]:
        """Groups of batches, each with the name of the step that takes it."""
        requests = self.source.epoch(plan, rng)
        while group := list(itertools.islice(requests, self.model.steps_per_execution)):
            yield plan.step, group
