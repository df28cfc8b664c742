"""Methods that choose rows within each batch, by small losses or by disagreement."""

import dataclasses

import numpy as np
from keras import ops

from keras_jump.backend import Tensor
from keras_jump.baselines.baseline import Baseline, cross_entropy, mean_over, register
from keras_jump.data.source import Batch, Source
from keras_jump.engine.table import TableRows


def smallest(losses: Tensor, among: Tensor, count: Tensor) -> Tensor:
    """The mask of the `count` smallest losses among some rows."""
    ranks = ops.argsort(ops.argsort(ops.where(among, ops.stop_gradient(losses), np.inf)))
    return ops.logical_and(among, ops.cast(ranks, "float32") < count)


def disagreeing(batch: Batch, logits: list[Tensor]) -> Tensor:
    return ops.logical_and(batch.shares > 0, ops.not_equal(*(ops.argmax(own, axis=1) for own in logits)))


def _count(mask: Tensor) -> Tensor:
    return ops.sum(ops.cast(mask, "float32"))


@register
class Decoupling(Baseline):
    """Two networks learn only from the rows on which they disagree (Malach and Shalev-Shwartz, 2017)."""

    @dataclasses.dataclass(frozen=True)
    class Options(Baseline.Options):
        """For `warmup` of the run they learn from all rows."""

        warmup: float = 0.0

    def count_networks(self) -> tuple[int, int]:
        return 2, 1

    def objective(self, batch: Batch, logits: list[Tensor], stored: TableRows) -> tuple[Tensor, TableRows]:
        chosen, least = disagreeing(batch, logits), ops.maximum(0.1 * _count(batch.shares > 0), 1.0)
        chosen = ops.where(self.state.run.tensor("selecting") > 0, chosen, batch.shares > 0)
        loss = sum(mean_over(batch, chosen, cross_entropy(batch, own), least) for own in logits)
        return loss, {"flags": ops.stack([chosen, chosen], axis=1)}


class SmallLoss(Baseline):
    """Keeps the smallest losses of each batch, forgetting a share that grows to the noise rate."""

    @dataclasses.dataclass(frozen=True)
    class Options(Baseline.Options):
        """`noise_rate` is required. The share forgotten reaches it after `ramp` of the run."""

        noise_rate: float | None = None
        ramp: float = 0.05

        def __post_init__(self) -> None:
            if self.noise_rate is None or not 0 <= self.noise_rate < 1:
                raise ValueError(f"This method needs `noise_rate`, from 0 to below 1. Received: {self.noise_rate}")

    def blank_run(self) -> dict[str, np.ndarray]:
        return {**super().blank_run(), "forget_rate": np.zeros((), "float32")}

    def select(self, source: Source, epoch: int) -> None:
        ramp = max(1, self.epoch_at(self.options.ramp) - 1)
        self.state.run.put(forget_rate=self.options.noise_rate * min(1, epoch / ramp))

    def kept(self, among: Tensor) -> Tensor:
        """How many of these rows to keep."""
        return ops.floor((1 - self.state.run.tensor("forget_rate")) * _count(among) + 1e-3)

    def picks(self, batch: Batch, losses: Tensor) -> Tensor:
        return smallest(losses, batch.shares > 0, ops.maximum(self.kept(batch.shares > 0), 1.0))


@register
class CoTeaching(SmallLoss):
    """Each of two networks learns from the other's smallest losses (Han et al., 2018)."""

    def count_networks(self) -> tuple[int, int]:
        return 2, 1

    def choose(self, batch: Batch, logits: list[Tensor], losses: Tensor) -> Tensor:
        return self.picks(batch, losses)

    def objective(self, batch: Batch, logits: list[Tensor], stored: TableRows) -> tuple[Tensor, TableRows]:
        losses = [cross_entropy(batch, own) for own in logits]
        picks = [self.choose(batch, logits, own) for own in losses]
        loss = mean_over(batch, picks[1], losses[0]) + mean_over(batch, picks[0], losses[1])
        return loss, {"flags": ops.stack(picks, axis=1)}


@register
class CoTeachingPlus(CoTeaching):
    """Co-teaching among the rows on which the networks disagree (Yu et al., 2019)."""

    @dataclasses.dataclass(frozen=True)
    class Options(SmallLoss.Options):
        """For `warmup` of the run it is plain Co-teaching."""

        warmup: float = 0.1

    def choose(self, batch: Batch, logits: list[Tensor], losses: Tensor) -> Tensor:
        among = disagreeing(batch, logits)
        picks = ops.where(self.kept(among) > 0, smallest(losses, among, self.kept(among)), batch.shares > 0)
        return ops.where(self.state.run.tensor("selecting") > 0, picks, self.picks(batch, losses))


@register
class JCoTeaching(SmallLoss):
    """One network that learns from its own smallest losses, a visit late. A reconstruction: no code is published."""

    @dataclasses.dataclass(frozen=True)
    class Options(SmallLoss.Options):
        """With `jump=False` a choice masks the step that made it, which is self-update."""

        jump: bool = True

    def objective(self, batch: Batch, logits: list[Tensor], stored: TableRows) -> tuple[Tensor, TableRows]:
        losses = cross_entropy(batch, logits[0])
        picks = self.picks(batch, losses)
        return mean_over(batch, stored["flags"][:, 0] if self.options.jump else picks, losses), {
            "flags": picks[:, None]
        }
