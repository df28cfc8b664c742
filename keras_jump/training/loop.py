"""The loop of `fit`. Keras's own needs epochs of one length, and ours shrink as samples are left out."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import keras
import numpy as np

from keras_jump import backend
from keras_jump.data.held_out import HeldOut
from keras_jump.data.readers import one_ahead
from keras_jump.data.source import EpochPlan, Request, Source
from keras_jump.training.monitors import Monitors
from keras_jump.training.progress import Keeper, Progress

if TYPE_CHECKING:
    from keras_jump.training.selective_model import SelectiveModel

Logs = dict[str, float]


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


def results(metrics: dict[str, Any]) -> Logs:
    values = {name: keras.ops.convert_to_numpy(value) for name, value in metrics.items()}
    return {name: value if np.ndim(value) else float(value) for name, value in values.items()}


def evaluate(model: "SelectiveModel", data: HeldOut, callbacks: keras.callbacks.CallbackList) -> Logs:
    model.stop_evaluating = False
    callbacks.on_test_begin()
    for metric in [*model.metrics, *model.steps.errors.values()]:
        metric.reset_state()
    for step, request in enumerate(data):
        if step == 0:
            model.prepare(request.rows[request.index[:1]], data.one_hot)
        callbacks.on_test_batch_begin(step)
        callbacks.on_test_batch_end(step, model.steps.run("evaluate_step", [request]))
        if model.stop_evaluating:
            break
    logs = results(model.get_metrics_result())
    callbacks.on_test_end(logs)
    return logs


class Fit:
    """One call of `fit`."""

    def __init__(
        self,
        model: "SelectiveModel",
        source: Source,
        callbacks: keras.callbacks.CallbackList,
        validation: HeldOut | None,
        validation_freq: int | Sequence[int],
    ) -> None:
        self.model, self.source, self.callbacks = model, source, callbacks
        self.validation, self.validation_freq = validation, validation_freq
        self.monitors = Monitors(callbacks)
        self.keepers = [callback for callback in callbacks.callbacks if isinstance(callback, Keeper)]
        self.swappers = [c for c in callbacks.callbacks if isinstance(c, keras.callbacks.SwapEMAWeights)]

    def run(self, initial_epoch: int, epochs: int, confirmed: np.ndarray | None) -> None:
        with contextlib.ExitStack() as claims:
            for keeper in self.keepers:
                claims.enter_context(keeper.claim())
            self._run(initial_epoch, epochs, confirmed)

    def _run(self, initial_epoch: int, epochs: int, confirmed: np.ndarray | None) -> None:
        model, logs = self.model, None
        model.stop_training = False
        model.refresh_rate = 0.0
        self.callbacks.on_train_begin()
        # A callback may have restored a checkpoint by now.
        restored = self._restore()
        initial_epoch = restored or backend.take_resumed_epoch(model) or initial_epoch
        model.begin_run(self.source, initial_epoch, epochs, confirmed)
        model.fitting = True
        try:
            for epoch in range(initial_epoch, epochs):
                if model.stop_training:
                    break
                logs = self._epoch(epoch, epochs)
        finally:
            model.fitting = False
            self.monitors.release()
            model.average.show(model, average=True)
            self.source.close()
        if logs is not None or restored:
            model.optimizer.finalize_variable_values(model.trainable_weights)
        self.callbacks.on_train_end(logs)
        model.end_run()

    def _restore(self) -> int:
        """Takes up the run that a `Keeper` holds, if any, and returns the epoch to go on from."""
        model = self.model
        for progress in filter(None, (keeper.restore() for keeper in self.keepers)):
            model.history.epoch, model.history.history = progress.epochs, progress.history
            model.stop_training = self.monitors.take_up(progress)
            return int(model.run_state.get("next_epoch"))
        return 0

    def _epoch(self, epoch: int, epochs: int) -> Logs:
        model, callbacks, state = self.model, self.callbacks, self.model.run_state
        state.put(refresh_rate=model.refresh_rate)
        # Drawn from the seed and the epoch alone, so every worker and a resumed run make the same plan.
        rng = np.random.default_rng([model.seed, int(state.get("epochs_done"))])
        plans = model.plan_epoch(self.source, rng, epochs - epoch)
        steps = sum(map(self.source.count_steps, plans))
        state.put(stride=max(1, self.source.plain_steps / steps))
        callbacks.set_params({**callbacks.params, "steps": steps})

        model.average.show(model, average=False)
        for metric in [*model.metrics, *model.steps.loss_parts.values()]:
            metric.reset_state()
        callbacks.on_epoch_begin(epoch)
        model.steps.refresh()
        self._train(plans, rng, steps)
        parts = {name: metric.result() for name, metric in model.steps.loss_parts.items()}
        logs = results(model.get_metrics_result() | parts)
        if not math.isfinite(logs["loss"]):
            return self._diverged(epoch, logs)
        logs |= model.review_epoch(self.source)
        state.put(epochs_done=state.get("epochs_done") + 1, next_epoch=epoch + 1)
        model.average.show(model, average=True)

        frequency = self.validation_freq
        due = (epoch + 1) % frequency == 0 if isinstance(frequency, int) else epoch + 1 in frequency
        if self.validation is not None and due:
            logs |= {f"val_{name}": value for name, value in evaluate(model, self.validation, callbacks).items()}
            errors = results({name: metric.result() for name, metric in model.steps.errors.items()})
            self.monitors.allow_for_noise(logs, **errors)
        if model.loss_changed_meaning():
            self.monitors.restart()
        callbacks.on_epoch_end(epoch, logs)
        for swapper in self.swappers:  # It must give back the weights that it took before we swap or save them.
            swapper.on_epoch_begin(epoch + 1)
        if self.monitors.stopped_early(epoch) and model.move_to_next_phase():
            model.stop_training = False
            self.monitors.restart()
        for keeper in self.keepers:
            progress = Progress(model.history.epoch, model.history.history)
            self.monitors.record(progress, epoch)
            keeper.keep(progress, last=model.stop_training or epoch == epochs - 1)
        return logs

    def _diverged(self, epoch: int, logs: Logs) -> Logs:
        """Stops before any callback can save the broken weights over good ones."""
        if not self.model.stop_training:
            raise FloatingPointError(f"The loss became {logs['loss']} in epoch {epoch + 1}. {AFTER_NAN}")
        return logs

    def _train(self, plans: Sequence[EpochPlan], rng: np.random.Generator, steps: int) -> None:
        model, spared = self.model, self.source.plain_steps - steps
        heard = any(map(backend.hears_batches, self.callbacks.callbacks))
        work = ((*group, model.steps.load(group[1])) for plan in plans for group in self._executions(plan, rng))
        done = skipped = 0
        for step, requests, batches in one_ahead(work) if self.source.loads_slowly else work:
            if step == "score_step":
                model.steps.run(step, requests, loaded=batches)
                continue
            if heard:
                self.callbacks.on_train_batch_begin(done)
            logs = model.steps.run(step, requests, loaded=batches)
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
        size = self.model.steps_per_execution
        training: list[Request] = []
        scoring: list[Request] = []
        for trains, request in self.source.epoch(plan, rng):
            (training if trains else scoring).append(request)
            if len(training) == size:
                yield plan.step, training
                training = []
            # Scoring waits for the steps ahead of it, so that grouping does not change what it sees.
            while not training and len(scoring) >= size:
                yield "score_step", scoring[:size]
                scoring = scoring[size:]
        if training:
            yield plan.step, training
        for start in range(0, len(scoring), size):
            yield "score_step", scoring[start : start + size]
