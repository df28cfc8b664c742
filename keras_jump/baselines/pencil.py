"""PENCIL: the labels are parameters too."""

import dataclasses

import numpy as np
from keras import ops

from keras_jump.backend import Tensor
from keras_jump.baselines.baseline import Baseline, cross_entropy, mean_over, register
from keras_jump.data.source import Batch, Source
from keras_jump.engine.table import TableRows

INITIAL_LOGIT = 10.0
LONGEST_STEP = 0.8  # The published runs take steps of 0.5 to 0.8.


@register
class PENCIL(Baseline):
    """Trains plainly, then learns each label's distribution with the network, then fits those (Yi and Wu, 2019)."""

    @dataclasses.dataclass(frozen=True)
    class Options(Baseline.Options):
        """`stages` are where the second and third begin; the third starts at `final_rate`.

        `label_travel` is the label rate λ, times the second stage's epochs, over batch size and classes. So
        the labels move as far in a run of any length. `alpha` and `beta` are the paper's: with the released
        code's 0.4 and 0.1, ten classes' labels stop at a probability of 0.72 and none is ever corrected.
        """

        optimizer: str = "sgd"
        learning_rate: float = 0.06
        weight_decay: float = 1e-4
        stages: tuple[float, float] = (0.22, 0.625)
        final_rate: float = 0.2
        alpha: float = 0.1
        beta: float = 0.4
        label_travel: float = 61.0

    def blank_row(self) -> dict[str, np.ndarray]:
        return {**super().blank_row(), "label_shift": np.zeros(self.num_classes, "float32")}

    def blank_run(self) -> dict[str, np.ndarray]:
        return {**super().blank_run(), "stage": np.zeros((), "float32"), "label_rate": np.zeros((), "float32")}

    def _stage_starts(self) -> tuple[int, int]:
        second, third = map(self.epoch_at, self.options.stages)
        return second, max(third, second + 1)

    def select(self, source: Source, epoch: int) -> None:
        second, third = self._stage_starts()
        rate = self.options.label_travel / (third - second) * (second <= epoch < third)
        self.state.run.put(stage=1 + (epoch >= second) + (epoch >= third), label_rate=rate)

    def rate_at(self, epoch: int) -> float:
        third = self._stage_starts()[1]
        if epoch < third:
            return float(self.options.learning_rate)
        return float(self.options.final_rate * 0.1 ** (3 * (epoch - third) // (self.epochs - third)))

    def objective(self, batch: Batch, logits: list[Tensor], stored: TableRows) -> tuple[Tensor, TableRows]:
        options, stage = self.options, self.state.run.tensor("stage")
        given = ops.one_hot(batch.labels, self.num_classes, dtype="float32")
        log_d, log_p = ops.log_softmax(INITIAL_LOGIT * given + stored["label_shift"]), ops.log_softmax(logits[0])
        p = ops.exp(log_p)
        fit, entropy = ops.mean(p * (log_p - log_d), axis=1), -ops.mean(p * log_p, axis=1)
        losses = ops.where(stage < 3, fit + options.beta * entropy, fit)
        losses = ops.where(stage < 2, cross_entropy(batch, logits[0]), losses)

        shift = self._move_labels(stored["label_shift"], given, ops.stop_gradient(p))
        kept = ops.equal(ops.argmax(INITIAL_LOGIT * given + shift, axis=1), batch.labels)
        return mean_over(batch, 1.0, losses), {"label_shift": shift, "flags": kept[:, None]}

    def _move_labels(self, shift: Tensor, given: Tensor, p: Tensor) -> Tensor:
        """Gradient descent on the label logits. A short run's long step would overshoot, so it is taken in parts."""
        rate = self.state.run.tensor("label_rate")
        parts = ops.maximum(ops.ceil(rate / LONGEST_STEP), 1.0)

        def step(_: Tensor, shift: Tensor) -> Tensor:
            d = ops.softmax(INITIAL_LOGIT * given + shift)
            pull = ops.softmax(d) - given  # The second softmax is the authors'.
            towards_given = self.num_classes * d * (pull - ops.sum(d * pull, axis=1, keepdims=True))
            return shift - rate / parts * (d - p + self.options.alpha * towards_given)

        return ops.fori_loop(0, ops.cast(parts, "int32"), step, shift)
