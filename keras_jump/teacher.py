"""Jump-teaching as a Keras model."""

import dataclasses
import warnings
from collections.abc import Sequence
from typing import Any, Self

import keras
import numpy as np
import pandas as pd
from keras import ops

from keras_jump import surgery
from keras_jump.backend import Nest, Tensor
from keras_jump.data.held_out import HeldOut
from keras_jump.data.labels import Classes, ClassName
from keras_jump.data.source import Batch, EpochPlan, Source
from keras_jump.network import TwoHeads
from keras_jump.selection import belief
from keras_jump.selection.belief_rule import BeliefRule
from keras_jump.selection.findings import Findings
from keras_jump.selection.posterior import Beliefs
from keras_jump.selection.rule import Rule
from keras_jump.selection.single_loss import SingleLossRule
from keras_jump.settings import Settings, resolve
from keras_jump.table import NO_ID, Columns
from keras_jump.training.loop import Logs
from keras_jump.training.wrapper import Augment, Wrapper, mixed_policy

NOTHING_LEARNED = (
    "Nothing could be learned: on samples that were held out of training, the model did no better than chance. "
    "The labels may be random or out of step with the inputs, or the model may need more epochs, scaled inputs "
    "or another learning rate. No label can be judged, so none is flagged and `noise_rate` is NaN."
)


@keras.saving.register_keras_serializable(package="keras_jump")
class JumpTeacher(Wrapper):
    """Trains a classifier on labels that are partly wrong, and finds the wrong ones.

    Args:
        backbone: Any Keras model that gives features. A feature map or a token sequence is
            averaged. It is trained in place.
        num_classes: The number of classes. Not needed with `class_names`.
        preset: `"default"`, or `"paper"` for the published method exactly.
        augment: For images: `True` for the paper's blended views, `"weak"`, `"strong"`, or a
            Keras layer of your own. Off by default.
        class_names: The labels, in the order of `predict`'s columns. By default, the sorted
            strings of the first `fit`, or the numbers from 0.
        seed: Governs the heads' initial weights, the shuffling and the augmentation.
        warmup_epochs: The epochs before selection begins. By default 15% of the first run, which
            the default preset cuts short when the network starts to memorise.
        jump_step: A verdict is used `jump_step - 1` visits after it was made. Default 2.
        threshold: The variance of the bit losses under which the Hadamard head counts a label
            as learned. Default 0.01; 0.001 for `"paper"`.
        temperature: Divides the classifier's logits. Default 2.
        code_length: A power of two. By default it follows from the number of classes.
        head_width: The units in the Hadamard head's hidden layers. By default the width of the
            features, from 128 to 512; 512 for `"paper"`.
        initial_table: For `"paper"`: `"warmup"` (the default), `"random"` or `"instant"`.
        predict_with: `"classifier"` (the default), or `"hadamard"` for the nearest code.
        head: The Dense layer to use as the classifier. `from_classifier` sets it.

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
        head: keras.layers.Dense | None = None,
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
        super().__init__(classes, seed, settings.average_momentum, ("class_loss", "code_loss"), **kwargs)
        self.wrap(TwoHeads(backbone, head, classes.count, settings, self.seed, dtype=self.dtype_policy), augment)

    @classmethod
    def from_classifier(cls, model: keras.Model, **options: Any) -> Self:
        """Wraps a model that ends in a Dense layer of logits, a softmax or one sigmoid unit.

        The model is trained in place. `options` are the constructor's.
        """
        backbone, head = surgery.split_classifier(model)
        num_classes = max(2, head.units)
        if options.pop("num_classes", num_classes) != num_classes:
            raise ValueError(f"The model's last layer gives {num_classes} classes. Leave `num_classes` unset.")
        return cls(backbone, num_classes, head=head, **options)

    @property
    def settings(self) -> Settings:
        return self.network.settings

    @property
    def rule(self) -> Rule:
        kind = BeliefRule if self.settings.criterion == "belief" else SingleLossRule
        return kind(self.settings, self.num_classes, self.table, self.run_state)

    def train_step(self, batch: Batch) -> dict[str, Tensor]:
        rule, head = self.rule, self.network.hadamard_head
        stored = self.table.read(batch.ids)  # What earlier visits left.
        given = ops.one_hot(batch.labels, self.num_classes, dtype="float32")
        targets = rule.targets(stored, given)
        x = self.augmented(batch.x, weak_only=self.run_state.tensor("selecting") < 1)

        def objective() -> tuple[Tensor, Tensor | None, Nest]:
            logits, code_logits = self.network.logits(x, training=True)
            probabilities = ops.stop_gradient(ops.softmax(logits))
            written = self._judge(batch, stored, given, probabilities, ops.stop_gradient(code_logits), trained=True)
            weights = batch.weights * rule.mask(stored, written)
            class_losses = -weights * ops.sum(targets * ops.log_softmax(logits), axis=1)
            code_losses = weights * ops.mean(head.bit_losses(code_logits, head.encode(targets)), axis=1)
            loss = ops.sum(batch.shares * (class_losses + code_losses))
            any_trusted = ops.any(weights > 0) if rule.masks_batches else None
            return loss, any_trusted, (written, probabilities, class_losses, code_losses)

        (written, probabilities, class_losses, code_losses), added = self.update_weights(objective)
        self._remember(batch, written)
        for name, losses in {"class_loss": class_losses, "code_loss": code_losses}.items():
            self.steps.loss_parts[name].update_state(losses, ops.cast(batch.shares > 0, "float32"))
        return self.track(batch, class_losses + code_losses + added, probabilities)

    def score_step(self, batch: Batch) -> Columns:
        with self.average.in_use(self):
            written = self.judge_step(batch)
        self._remember(batch, written)
        return written

    def judge_step(self, batch: Batch) -> Columns:
        """Judges a batch by the weights that the network now holds, and writes nothing."""
        given = ops.one_hot(batch.labels, self.num_classes, dtype="float32")
        logits, code_logits = self.network.logits(batch.x, training=False)
        return self._judge(batch, self.table.read(batch.ids), given, ops.softmax(logits), code_logits, trained=False)

    def _judge(
        self, batch: Batch, stored: Columns, given: Tensor, probabilities: Tensor, code_logits: Tensor, *, trained: bool
    ) -> Columns:
        """The rows that this visit leaves for later ones."""
        head = self.network.hadamard_head
        bits = head.code_length
        variance = ops.var(head.bit_losses(code_logits, head.encode(given)), axis=1) * bits / (bits - 1)
        agrees = ops.equal(ops.argmax(probabilities, axis=1), batch.labels)
        flags = self.rule.new_flags(stored, batch.ids, (variance < self.settings.threshold) | agrees)
        evidence = belief.evidence(probabilities, head.similarities(ops.tanh(code_logits)))
        return {**belief.update(stored, evidence, given, trained), **flags, "variance": variance}

    def _remember(self, batch: Batch, written: Columns) -> None:
        finite = ops.isfinite(written["belief"] + written["variance"])
        self.table.write(ops.where(finite, batch.ids, NO_ID), written)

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

    def end_run(self) -> None:
        if self.run_state.get("nothing_learned"):
            warnings.warn(NOTHING_LEARNED, stacklevel=4)

    @property
    def trusted(self) -> np.ndarray:
        """For each id, whether training now trusts its label. During warm-up it trusts all."""
        if not self.rule.selecting:
            return np.ones(self.table.size, bool)
        return np.asarray((self.table.column("flags")[:, 0] + self.table.column("confirmed")) > 0)

    def label_report(self, x: Any = None, y: Any = None, *, batch_size: int | None = None) -> pd.DataFrame:
        """The training labels, most suspect first; or, given `x` and `y`, those of rows not trained on.

        Returns:
            A data frame with `id` (for arrays, the row number), `given_label`, `predicted_label`,
            `label_quality` (the chance that the given label is right) and `is_label_issue`.
        """
        held = None if x is None else HeldOut(x, y, None, self.classes, batch_size, None)
        ids, findings = self.report_rows(held)
        names: Any = getattr(held or self.ledger, "names", None)
        return findings.table([names[i] for i in ids] if names else ids, self.class_names)

    def report_rows(self, held: HeldOut | None = None) -> tuple[np.ndarray, Findings]:
        """What `label_report` shows, by the samples' numbers."""
        ids, findings = self._findings()
        if held is not None:
            self.steps.refresh()
            scored = self.steps.score(held, "judge_step")
            new = Beliefs.of(scored, scored["label"], self.num_classes)
            ids, findings = scored["id"], findings.for_new_samples(new, self.rule.smoothing)
        if self.run_state.get("nothing_learned"):
            warnings.warn(NOTHING_LEARNED, stacklevel=3)
            findings = findings.decided(np.zeros(len(ids), bool))
        return ids, findings

    @property
    def noise_rate(self) -> float:
        """The estimated share of the training labels that are wrong."""
        findings = self._findings()[1]
        return float("nan") if self.run_state.get("nothing_learned") else findings.noise_rate

    @property
    def noise_matrix(self) -> np.ndarray:
        """Row `k`, column `y`: the estimated share of true class `k` that is labelled `y`. Rows sum to 1."""
        return self._findings()[1].noise_matrix()

    def __dir__(self) -> list[str]:
        # To save a model, Keras reads every attribute that is listed, and these two take a pass over the table.
        return [name for name in super().__dir__() if name not in ("noise_rate", "noise_matrix")]

    def pred_probs(self) -> np.ndarray:
        """Each training sample's class probabilities, `(samples, classes)` by id, as cleanlab takes them.

        They are in-sample: averages over training visits, not cross-validated predictions.
        """
        ids, findings = self._findings()
        probabilities = np.full((self.table.size, self.num_classes), 1 / self.num_classes)
        probabilities[ids] = findings.beliefs.dense()
        return probabilities

    def _findings(self) -> tuple[np.ndarray, Findings]:
        if self.ledger is None or not self.table.column("visits").any():
            raise ValueError("No label has been judged yet. Call `fit` first.")
        return self.rule.findings(self.ledger.labels)

    def metric_arguments(self, labels: Tensor, probabilities: Tensor) -> tuple[Tensor, Tensor]:
        if self.network.head.units == 1:  # Metrics written for a sigmoid model, such as AUC, work unchanged.
            return ops.cast(labels, "float32")[:, None], probabilities[:, 1:]
        return super().metric_arguments(labels, probabilities)

    def get_config(self) -> dict[str, Any]:
        return {**self.config_with(head=self.network.head), "settings": dataclasses.asdict(self.settings)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        arguments = cls.arguments_from(config, "head")
        return cls(preset=Settings(**arguments.pop("settings")), **arguments)
