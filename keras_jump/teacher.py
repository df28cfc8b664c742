"""Jump-teaching as a Keras model."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import keras
import numpy as np
from keras import ops

from keras_jump import surgery
from keras_jump.backend import Nest, Tensor
from keras_jump.data.labels import Classes, ClassName
from keras_jump.data.ledger import UNLABELLED
from keras_jump.data.source import Batch, EpochPlan, Source
from keras_jump.hub.preprocessing import Tokenizing, with_preprocessing
from keras_jump.label_reporter import LabelReporter
from keras_jump.layers import mixup
from keras_jump.network import TwoHeads
from keras_jump.selection import belief
from keras_jump.selection.belief_rule import BeliefRule
from keras_jump.selection.rule import Rule
from keras_jump.selection.semi_rule import SemiRule
from keras_jump.selection.single_loss import SingleLossRule
from keras_jump.settings import Settings, resolve
from keras_jump.table import NO_ID, Columns
from keras_jump.training.loop import Logs
from keras_jump.training.wrapper import Augment, mixed_policy

RULES: dict[str, type[Rule]] = {"belief": BeliefRule, "semi": SemiRule, "single_loss": SingleLossRule}


@keras.saving.register_keras_serializable(package="keras_jump")
class JumpTeacher(LabelReporter):
    """Trains a classifier on labels that are partly wrong, and finds the wrong ones.

    Args:
        backbone: Any Keras model that gives features. A feature map or a token sequence is
            averaged. It is trained in place.
        num_classes: The number of classes. Not needed with `class_names`.
        preset: `"default"`; `"semi"`, which also learns from rejected samples and from those with no
            label; or `"paper"` for the published method exactly.
        augment: For images: `True` for the paper's blended views, `"weak"`, `"strong"`, or a
            Keras layer of your own. Off by default.
        class_names: The labels, in the order of `predict`'s columns. By default, the sorted
            strings of the first `fit`, or the numbers from 0.
        seed: Governs the heads' initial weights, the shuffling and the augmentation.
        warmup_epochs: The epochs before selection begins. By default 15% of the first run, or 70%
            for `"semi"`. Except for `"paper"`, it is cut short when the network starts to memorise.
        jump_step: A verdict is used `jump_step - 1` visits after it was made. Default 2.
        threshold: The variance of the bit losses under which the Hadamard head counts a label
            as learned. Default 0.01; 0.001 for `"paper"`.
        temperature: Divides the classifier's logits. Default 2.
        code_length: A power of two. By default it follows from the number of classes.
        head_width: The units in the Hadamard head's hidden layers. By default the width of the
            features, from 128 to 512; 512 for `"paper"`.
        initial_table: For `"paper"`: `"warmup"` (the default), `"random"` or `"instant"`.
        predict_with: `"classifier"` (the default), or `"hadamard"` for the nearest code.
        head: The layer to use as the classifier. `from_classifier` sets it.
        tokenizing: A KerasHub text classifier's preprocessing. `from_classifier` sets it.

    Example:

    ```python
    teacher = JumpTeacher(backbone, num_classes=10)
    teacher.compile(optimizer="adam", metrics=["accuracy"])
    teacher.fit(x, y, epochs=30, batch_size=128)
    teacher.label_report().head()
    teacher.classifier().save("model.keras")
    ```
    """

    def __init__(
        self,
        backbone: keras.Model,
        num_classes: int | None = None,
        *,
        preset: str | Settings = "default",
        augment: Augment = False,
        class_names: Sequence[ClassName] | None = None,
        seed: int | None = None,
        warmup_epochs: int | None = None,
        jump_step: int | None = None,
        threshold: float | None = None,
        temperature: float | None = None,
        code_length: int | None = None,
        head_width: int | None = None,
        initial_table: str | None = None,
        predict_with: str | None = None,
        head: surgery.Head | None = None,
        tokenizing: Tokenizing | None = None,
        **kwargs: Any,
    ) -> None:
        kwargs.setdefault("dtype", mixed_policy(backbone))
        if head is None and surgery.ends_in_probabilities(backbone):
            raise ValueError(surgery.ENDS_IN_PROBABILITIES)
        classes = Classes(num_classes, class_names)
        settings = resolve(
            preset,
            classes.count,
            warmup_epochs=warmup_epochs,
            jump_step=jump_step,
            threshold=threshold,
            temperature=temperature,
            code_length=code_length,
            head_width=head_width,
            initial_table=initial_table,
            predict_with=predict_with,
        )
        if tokenizing is not None and settings.predict_with != "classifier":
            raise ValueError("A KerasHub text classifier predicts with its own head. Leave `predict_with` unset.")
        super().__init__(classes, seed, settings.average_momentum, ("class_loss", "code_loss"), **kwargs)
        self.tokenizing = tokenizing
        self.mixup = mixup.MixUp(settings.mixup_alpha, self.seed + 7) if settings.mixup_alpha else None
        self.wrap(TwoHeads(backbone, head, classes.count, settings, self.seed, dtype=self.dtype_policy), augment)

    @classmethod
    def from_classifier(cls, model: keras.Model, **options: Any) -> Self:
        """Wraps a model that ends in a Dense layer of logits, a softmax or one sigmoid unit.

        The model is trained in place. A KerasHub classifier keeps its preprocessor. `options` are the constructor's.
        """
        backbone, head = surgery.split_classifier(model)
        num_classes = max(2, surgery.class_count(head))
        if options.pop("num_classes", num_classes) != num_classes:
            raise ValueError(f"The model's last layer gives {num_classes} classes. Leave `num_classes` unset.")
        backbone, tokenizing = with_preprocessing(model, backbone)
        return cls(backbone, num_classes, head=head, tokenizing=tokenizing, **options)

    @property
    def settings(self) -> Settings:
        return self.network.settings

    @property
    def rule(self) -> Rule:
        return RULES[self.settings.criterion](self.settings, self.num_classes, self.table, self.run_state)

    @property
    def takes_unlabelled(self) -> bool:
        return self.settings.criterion == "semi"

    def train_step(self, batch: Batch) -> dict[str, Tensor]:
        rule, head = self.rule, self.network.hadamard_head
        stored = self.table.read(batch.ids)  # What earlier visits left.
        x, parts = self._mixed(self.augmented(batch.x, weak_only=self.run_state.tensor("selecting") < 1), batch, stored)

        def objective() -> tuple[Tensor, Tensor | None, Nest]:
            logits, code_logits = self.network.logits(x, training=True, shared=rule.codes_train_backbone())
            probabilities = ops.stop_gradient(ops.softmax(logits))
            written = self._judge(batch, stored, probabilities, ops.stop_gradient(code_logits), trained=True)
            mask, class_losses, code_losses = rule.mask(stored, written), 0, 0
            for labels, weights, rows in parts:
                targets, weights = rule.targets(rows, labels, probabilities), weights * mask
                class_losses -= weights * ops.sum(targets * ops.log_softmax(logits), axis=1)
                code_losses += weights * ops.mean(head.bit_losses(code_logits, head.encode(targets)), axis=1)
            loss = ops.sum(batch.shares * (class_losses + code_losses))
            any_trusted = ops.any(weights > 0) if rule.masks_batches else None
            return loss, any_trusted, (written, probabilities, class_losses, code_losses)

        (written, probabilities, class_losses, code_losses), added = self.update_weights(batch, objective)
        self._remember(ops.where(rule.judges_while_training(), batch.ids, NO_ID), written)
        for name, losses in {"class_loss": class_losses, "code_loss": code_losses}.items():
            self.steps.loss_parts[name].update_state(losses, ops.cast(batch.shares > 0, "float32"))
        if self.takes_unlabelled:  # Keras's metrics need a label in every row.
            guesses = ops.cast(stored["suggested"], batch.labels.dtype)
            batch = batch._replace(labels=ops.where(batch.labels >= 0, batch.labels, guesses))
        return self.track(batch, class_losses + code_losses + added, probabilities)

    def _mixed(self, x: Nest, batch: Batch, stored: Columns) -> tuple[Nest, list[tuple[Tensor, Tensor, Columns]]]:
        """The inputs to train on, and the labels, weights and rows of the table of each sample that is in them."""
        if self.mixup is None or not self.takes_blends(x):
            return x, [(batch.labels, batch.weights, stored)]
        share, partners = self.mixup.draw(x)
        rest = (1 - share) * self.run_state.tensor("mixup")
        other = mixup.reordered((batch.labels, rest * batch.weights, stored), partners)
        return mixup.blend(x, 1 - rest, partners), [(batch.labels, (1 - rest) * batch.weights, stored), other]

    def score_step(self, batch: Batch) -> Columns:
        with self.average.in_use(self):
            written = self.judge_step(batch)
        self._remember(batch.ids, written)
        return written

    def judge_step(self, batch: Batch) -> Columns:
        """Judges a batch by the weights that the network now holds, and writes nothing."""
        logits, code_logits = self.network.logits(batch.x, training=False)
        return self._judge(batch, self.table.read(batch.ids), ops.softmax(logits), code_logits, trained=False)

    def _judge(
        self, batch: Batch, stored: Columns, probabilities: Tensor, code_logits: Tensor, *, trained: bool
    ) -> Columns:
        """The rows that this visit leaves for later ones."""
        head, given = self.network.hadamard_head, self.rule.one_hot(batch.labels)
        bits = head.code_length
        variance = ops.var(head.bit_losses(code_logits, head.encode(given)), axis=1) * bits / (bits - 1)
        agrees = ops.equal(ops.argmax(probabilities, axis=1), batch.labels)
        flags = self.rule.new_flags(stored, batch.ids, (variance < self.settings.threshold) | agrees)
        evidence = belief.evidence(probabilities, head.similarities(ops.tanh(code_logits)))
        return {**belief.update(stored, evidence, given, trained), **flags, "variance": variance}

    def _remember(self, ids: Tensor, written: Columns) -> None:
        finite = ops.isfinite(written["belief"] + written["variance"])
        self.table.write(ops.where(finite, ids, NO_ID), written)

    def blank_row(self) -> dict[str, np.ndarray]:
        return self.rule.blank_row()

    def blank_run(self) -> dict[str, np.ndarray]:
        return {**super().blank_run(), **self.rule.blank_run()}

    def begin_run(self, source: Source, initial_epoch: int, epochs: int, confirmed: np.ndarray | None) -> None:
        super().begin_run(source, initial_epoch, epochs, confirmed)
        if self.run_state.get("epochs_done") == 0:
            self.rule.limit_warmup(epochs - initial_epoch)
        if confirmed is not None:
            self.table.set_columns(confirmed=confirmed)

    def plan_epoch(self, source: Source, rng: np.random.Generator, epochs_left: int) -> list[EpochPlan]:
        return [self.rule.plan(source, rng, epochs_left)]

    def review_epoch(self, source: Source) -> Logs:
        self.rule.review(source, lambda ids: self.steps.score(source.lookup(ids), "score_step"))
        return {"trusted": float(self.trusted[source.ledger.labels >= 0].mean())}

    def loss_changed_meaning(self) -> bool:
        state = self.run_state
        return self.rule.selecting and bool(state.get("epochs_done") == state.get("warmup_epochs") + 1)

    def move_to_next_phase(self) -> bool:
        if self.rule.selecting or self.settings.warmup_epochs is not None or self.run_state.get("nothing_learned"):
            return False
        self.rule.start_selecting()  # Progress has stalled, which is the time to select rather than to stop.
        return True

    @property
    def trusted(self) -> np.ndarray:
        """For each id, whether training now trusts its label. During warm-up it trusts all."""
        trusted = (self.table.column("flags")[:, 0] + self.table.column("confirmed") > 0) | (not self.rule.selecting)
        return np.asarray(trusted if self.ledger is None else trusted & (self.ledger.labels != UNLABELLED))

    def metric_arguments(self, labels: Tensor, probabilities: Tensor) -> tuple[Tensor, Tensor]:
        if self.network.has_one_unit:  # Metrics written for a sigmoid model, such as AUC, work unchanged.
            return ops.cast(labels, "float32")[:, None], probabilities[:, 1:]
        return super().metric_arguments(labels, probabilities)

    def get_config(self) -> dict[str, Any]:
        layers = self.config_with(head=self.network.head, tokenizing=self.tokenizing)
        return {**layers, "settings": dataclasses.asdict(self.settings)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        arguments = cls.arguments_from(config, "head", "tokenizing")
        return cls(preset=Settings(**arguments.pop("settings")), **arguments)
