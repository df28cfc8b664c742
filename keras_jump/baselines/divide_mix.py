"""DivideMix: samples that look wrong are trained on without their labels."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from keras import ops, tree

from keras_jump.backend import Nest, Tensor
from keras_jump.baselines.baseline import Baseline, cross_entropy, mean_over, register
from keras_jump.baselines.mixture import chance_of_lower
from keras_jump.data.source import Batch, EpochPlan, Source
from keras_jump.engine.steps import Step
from keras_jump.engine.table import TableRows
from keras_jump.engine.updating import update_weights
from keras_jump.layers.mixup import MixUp


def sharpen(probabilities: Tensor, temperature: float) -> Tensor:
    raised = ops.power(probabilities, 1 / temperature)
    return raised / ops.sum(raised, axis=1, keepdims=True)


def imbalance(probabilities: Tensor) -> Tensor:
    """The divergence of the mean prediction from even classes."""
    return -ops.mean(ops.log(ops.mean(probabilities, axis=0) * probabilities.shape[1] + 1e-12))


@register
class DivideMix(Baseline):
    """Two networks divide the data for each other by their losses, and train with MixMatch (Li et al., 2020).

    After warm-up, half of each batch is judged clean and half is not, so `batch_size` is twice the authors'.
    With `augment`, each row has two views.
    """

    @dataclasses.dataclass(frozen=True)
    class Options(Baseline.Options):
        """The authors' settings for CIFAR-10 at 50% and 80% symmetric noise.

        Attributes:
            co_training: `False` trains one network, which divides the data for itself.
            ensemble: `False` predicts with the first network alone.
            unlabelled_weight: The authors' lambda_u, reached `ramp` of the run after warm-up.
            confidence_penalty: Whether warm-up rewards entropy, as for asymmetric noise.
            loss_epochs: How many epochs' losses are averaged before they are divided.
        """

        optimizer: str = "sgd"
        learning_rate: float = 0.02
        weight_decay: float = 5e-4
        decay_from: float = 1.0
        drops: Sequence[float] = (0.5,)
        warmup: float = 1 / 30
        ramp: float = 16 / 300
        co_training: bool = True
        ensemble: bool = True
        unlabelled_weight: float = 25.0
        confidence_penalty: bool = False
        threshold: float = 0.5
        temperature: float = 0.5
        alpha: float = 4.0
        loss_epochs: int = 1

    delay = 0  # Epochs between a division and its use.

    def count_networks(self) -> tuple[int, int]:
        return (2, 1 + self.options.ensemble) if self.options.co_training else (1, 1)

    def _more_steps(self) -> dict[str, Step]:
        self._mixup = MixUp(self.options.alpha, self.seed + 7)
        return {**super()._more_steps(), "train_first": self._train_first, "train_second": self._train_second}

    def blank_row(self) -> dict[str, np.ndarray]:
        count = len(self._network.members)
        return {
            **super().blank_row(),
            "clean": np.ones((1 + self.delay, count), "float32"),  # The next to be used first.
            "losses": np.zeros((self.options.loss_epochs, count), "float32"),
        }

    def blank_run(self) -> dict[str, np.ndarray]:
        return {**super().blank_run(), **{name: np.zeros(2, "float32") for name in ("ramp", "ramp_step")}}

    def objective(self, batch: Batch, logits: list[Tensor], stored: TableRows) -> tuple[Tensor, TableRows]:
        losses = sum(cross_entropy(batch, own) for own in logits)
        if self.options.confidence_penalty:
            losses += sum(ops.sum(ops.softmax(own) * ops.log_softmax(own), axis=1) for own in logits)
        return mean_over(batch, 1.0, losses), {}

    def plan_epoch(self, source: Source, rng: np.random.Generator, epochs_left: int) -> list[EpochPlan]:
        plans = super().plan_epoch(source, rng, epochs_left)
        # A division made before any training would be random.
        since = self.state.epochs_done - max(1 + self.delay, self.epoch_at(self.options.warmup))
        if since >= -self.delay:
            self._divide(source)
        if since < 0:
            return plans
        plans = [
            EpochPlan(clean if clean.any() else ~clean, partners=clean if clean.all() else ~clean, step=step)
            for clean, step in zip(
                self.state.table.column("flags").T[::-1] > 0, ("train_first", "train_second"), strict=False
            )
        ]
        steps, ramp = np.resize([source.count_steps(plan) for plan in plans], 2), self.epoch_at(self.options.ramp)
        self.state.run.put(ramp=[since / ramp] * 2, ramp_step=1 / (ramp * steps))
        return plans

    def _divide(self, source: Source) -> None:
        ids, judged = self.judge_all(source)
        columns, fresh = self.state.table.columns(), judged["losses"]
        losses, clean = np.roll(columns["losses"], -1, axis=1), np.roll(columns["clean"], -1, axis=1)
        losses[ids, -1] = (fresh - fresh.min(axis=0)) / np.maximum(np.ptp(fresh, axis=0), 1e-12)
        averages = losses[ids].sum(axis=1) / np.maximum(losses.any(axis=0).sum(axis=0), 1)
        for network, scores in enumerate(averages.T):
            clean[ids, -1, network] = chance_of_lower(scores, rounds=10, tolerance=1e-2, added_variance=5e-4)
        self.state.table.set_columns(losses=losses, clean=clean, flags=clean[:, 0] > self.options.threshold)

    def _train_first(self, batch: Batch) -> dict[str, Tensor]:
        return self._mix_step(batch, 0)

    def _train_second(self, batch: Batch) -> dict[str, Tensor]:
        return self._mix_step(batch, 1)

    def targets(self, labels: Tensor, clean: Tensor, own: Tensor, joint: Tensor) -> Tensor:
        """Refined labels for the rows judged clean, and the networks' joint guess for the others."""
        refined = own + clean[:, None] * (ops.one_hot(labels, self.num_classes, dtype="float32") - own)
        return sharpen(ops.where(clean[:, None] > self.options.threshold, refined, joint), self.options.temperature)

    def _guess(self, views: list[Nest], index: int) -> tuple[Tensor, Tensor]:
        """One network's mean prediction over the views, and that of both."""
        members = self._network.members
        own = sum(ops.softmax(members[index](view, training=True)) for view in views) / len(views)
        if len(members) == 1:
            return own, own
        # Only every second row is without a label, so the peer is spared the rest.
        halves = [tree.map_structure(lambda rows: rows[1::2], view) for view in views]
        peer = sum(ops.softmax(members[1 - index](half)) for half in halves) / len(views)
        pairs = ops.reshape(own, (-1, 2, self.num_classes))
        return own, ops.reshape(ops.stack([pairs[:, 0], (pairs[:, 1] + peer) / 2], axis=1), ops.shape(own))

    def _mix_step(self, batch: Batch, index: int) -> dict[str, Tensor]:
        network, state = self._network.members[index], self.state.run
        clean = self.state.table.read(batch.ids)["clean"][:, 0, -1 - index]
        views = [self._training_view(batch).x for _ in range(1 if self.augmentation is None else 2)]
        own, joint = self._guess(views, index)
        targets = self.targets(batch.labels, clean, own, joint)
        stacked = tree.map_structure(lambda *parts: ops.concatenate(parts), *((view, targets) for view in views))
        x, mixed = self._mixup.mix(stacked)
        labelled = clean > self.options.threshold
        weight = self.options.unlabelled_weight * ops.minimum(state.tensor("ramp")[index], 1.0)

        def by_row(values: Tensor) -> Tensor:
            return ops.mean(ops.reshape(values, (len(views), -1)), axis=0)

        def objective() -> tuple[Tensor, None, Tensor]:
            log_p = ops.log_softmax(network(x, training=True))
            p = ops.exp(log_p)
            loss = mean_over(batch, labelled, by_row(-ops.sum(mixed * log_p, axis=1))) + imbalance(p)
            loss += weight * mean_over(batch, ~labelled, by_row(ops.mean(ops.square(p - mixed), axis=1)))
            return self._decayed(loss, network), None, loss

        loss, added = update_weights(self, self.state, batch, objective, only=network)
        state.by_name["ramp"].assign(
            state.tensor("ramp") + state.tensor("ramp_step") * np.eye(2, dtype="float32")[index]
        )
        return self._logs.track(batch, ops.ones_like(batch.shares) * (loss + added), own)


@register
class JDivideMix(DivideMix):
    """One-network DivideMix that uses each division an epoch late. A reconstruction: no code is published."""

    @dataclasses.dataclass(frozen=True)
    class Options(DivideMix.Options):
        co_training: bool = False

    delay = 1
