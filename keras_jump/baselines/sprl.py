"""Self-paced resistance learning."""

import dataclasses
import math

import numpy as np
import pandas as pd
from keras import ops

from keras_jump.backend import Tensor
from keras_jump.baselines.baseline import Baseline, cross_entropy, mean_over, register
from keras_jump.data.source import Batch, Source
from keras_jump.engine.table import TableRows


@register
class SPRL(Baseline):
    """Learns from a growing share of each class, and resists changing its own predictions (Shi et al., 2023)."""

    @dataclasses.dataclass(frozen=True)
    class Options(Baseline.Options):
        """`resistance` is the authors' gamma_d: 10 for symmetric noise, 50 for pairflip."""

        warmup: float = 0.1
        resistance: float = 10.0

    def blank_row(self) -> dict[str, np.ndarray]:
        return {**super().blank_row(), "last_prediction": np.zeros(self.num_classes, "float32")}

    def blank_run(self) -> dict[str, np.ndarray]:
        return {**super().blank_run(), "first_tenths": np.ones((), "float32"), "resistance": np.zeros((), "float32")}

    def tenths_at(self, epoch: int) -> int:
        """The tenths of each class that train, after warm-up."""
        first, warmup = int(self.state.run.get("first_tenths")), self.epoch_at(self.options.warmup)
        period = max(0.85 * self.epochs - warmup, 0.5) / (10 - first)
        return min(10, first + int((epoch - warmup) / (math.floor(period) or period)))

    def select(self, source: Source, epoch: int) -> None:
        if epoch == 0:
            return
        (ids, judged), warmup = self.judge_all(source), self.epoch_at(self.options.warmup)
        losses, first = pd.Series(judged["losses"][:, 0]), int(self.state.run.get("first_tenths"))
        if epoch <= warmup:
            self.state.run.put(first_tenths=max(first, min(5, int(10 * (losses <= math.log(2)).mean()) + 1)))
            return
        classes, flags = losses.groupby(judged["label"]), self.state.table.column("flags")
        quota = self.tenths_at(epoch) * (classes.transform("size") // 10)
        flags[ids, 0] = (classes.rank(method="first") <= quota) | (quota == 0)  # A class of under ten stays whole.
        self.state.table.set_columns(flags=flags)
        ramp = math.exp(-5 * max(0, 1 - (epoch - warmup) / max(1, self.epochs - warmup)) ** 2)
        self.state.run.put(resistance=(10 - first) * self.options.resistance * ramp)

    def objective(self, batch: Batch, logits: list[Tensor], stored: TableRows) -> tuple[Tensor, TableRows]:
        log_p = ops.log_softmax(logits[0])
        resistance = mean_over(batch, 1.0, -ops.sum(stored["last_prediction"] * log_p, axis=1))
        loss = mean_over(batch, stored["flags"][:, 0], cross_entropy(batch, logits[0]))
        return loss + self.state.run.tensor("resistance") * resistance, {"last_prediction": ops.exp(log_p)}
