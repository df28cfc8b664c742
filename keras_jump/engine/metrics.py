"""Feeds the metrics that the user compiled, and those that `fit` adds."""

from collections.abc import Sequence

import keras
from keras import ops

from keras_jump import backend
from keras_jump.backend import Tensor
from keras_jump.data.source import Batch
from keras_jump.engine.method import Logs


def as_logs(values: dict[str, Tensor]) -> Logs:
    arrays = {name: ops.convert_to_numpy(value) for name, value in values.items()}
    return {name: array if array.ndim else float(array) for name, array in arrays.items()}


class Metrics:
    """A model's metrics. Ours are kept out of Keras's sight, as `evaluate` must not return them.

    Attributes:
        loss_parts: Logged in training beside the loss.
        errors: Of the rows that are evaluated, for the callbacks that watch `val_loss`.
    """

    def __init__(self, model: keras.Model, loss_names: Sequence[str], num_classes: int, *, one_unit: bool) -> None:
        self.model, self.num_classes, self.one_unit = model, num_classes, one_unit
        self.loss_parts = {name: keras.metrics.Mean(name=name) for name in loss_names}
        self.errors = {name: keras.metrics.Mean(name=name) for name in ("error", "bounded_loss")}
        self.built_for: keras.Metric | None = None
        self.one_hot = False

    @property
    def variables(self) -> list[keras.Variable]:
        ours = (self.loss_parts | self.errors).values()
        return [*self.model.metrics_variables, *(variable for metric in ours for variable in metric.variables)]

    def build(self, one_hot: bool) -> None:
        """Until the next `compile`, metrics get labels in the form that the user first gave."""
        if self.built_for is not self.model.metrics[0]:
            self.built_for, self.one_hot = self.model.metrics[0], one_hot
            backend.build_metrics(self.model, *self._arguments(ops.zeros(1, "int32"), ops.zeros((1, self.num_classes))))

    def reset(self) -> None:
        for metric in [*self.model.metrics, *self.loss_parts.values(), *self.errors.values()]:
            metric.reset_state()

    def track(self, batch: Batch, losses: Tensor, probabilities: Tensor, **parts: Tensor) -> dict[str, Tensor]:
        """Takes one loss and one prediction a row, and returns the logs."""
        real = ops.cast(batch.shares > 0, "float32")
        for name, values in parts.items():
            self.loss_parts[name].update_state(values, real)
        self.model.metrics[0].update_state(losses, real)
        return dict(self.model.compute_metrics(batch.x, *self._arguments(batch.labels, probabilities), batch.weights))

    def track_errors(self, batch: Batch, losses: Tensor, probabilities: Tensor) -> None:
        self.errors["bounded_loss"].update_state(1 - ops.exp(-losses), batch.weights)
        self.errors["error"].update_state(ops.not_equal(ops.argmax(probabilities, axis=1), batch.labels), batch.weights)

    def training_logs(self) -> Logs:
        return as_logs(self.model.get_metrics_result() | {name: m.result() for name, m in self.loss_parts.items()})

    def error_logs(self) -> Logs:
        return as_logs({name: metric.result() for name, metric in self.errors.items()})

    def _arguments(self, labels: Tensor, probabilities: Tensor) -> tuple[Tensor, Tensor]:
        """`y_true` and `y_pred` as the compiled metrics expect them."""
        if self.one_unit:  # Metrics written for a sigmoid model, such as AUC, work unchanged.
            return ops.cast(labels, "float32")[:, None], probabilities[:, 1:]
        return ops.one_hot(labels, self.num_classes) if self.one_hot else labels, probabilities
