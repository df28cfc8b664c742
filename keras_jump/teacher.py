"""Jump-teaching as a Keras model."""

import dataclasses
import functools
import warnings
from collections.abc import Sequence
from typing import Any, Self

import keras
import numpy as np
import pandas as pd
from keras import ops

from keras_jump.backend import Nest, Tensor
from keras_jump.data.held_out import HeldOut
from keras_jump.data.labels import Classes, ClassName
from keras_jump.data.source import Batch
from keras_jump.engine import storage, surgery
from keras_jump.engine.averaging import WeightAverage
from keras_jump.engine.base import Augment, SelectiveModel
from keras_jump.engine.hub.preprocessing import Tokenizing, with_preprocessing
from keras_jump.engine.network import TwoHeads
from keras_jump.engine.steps import Step
from keras_jump.engine.table import TableRows
from keras_jump.engine.updating import update_weights
from keras_jump.layers.mixup import MixUp
from keras_jump.selection.default import Default
from keras_jump.selection.paper import Paper
from keras_jump.selection.preset import NOTHING_LEARNED, Preset
from keras_jump.selection.semi import Semi
from keras_jump.settings import Settings, resolve

BY_CRITERION: dict[str, type[Preset]] = {"belief": Default, "semi": Semi, "single_loss": Paper}


@keras.saving.register_keras_serializable(package="keras_jump")
class JumpTeacher(SelectiveModel):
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
        warmup_epochs: The epochs before selection begins. By default 15% of the first run, or 60% for
            `"semi"`. Except for `"paper"`, it is cut short when the network memorises or overfits.
        jump_step: A verdict is used `jump_step - 1` visits after it was made. Default 2.
        threshold: The variance of the bit losses under which the Hadamard head counts a label
            as learned. Default 0.01; 0.001 for `"paper"`.
        temperature: Divides the classifier's logits. Default 2.
        code_length: A power of two. By default it follows from the number of classes.
        head_width: The units in the Hadamard head's hidden layers. By default the width of the
            features, from 128 to 512; 512 for `"paper"`.
        initial_table: For `"paper"`: `"warmup"` (the default), `"random"` or `"instant"`.
        predict_with: `"classifier"` (the default), or `"hadamard"` for the nearest code.
        members: For a backbone that gives `(batch, members, width)` features, their number. Default 1.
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
        members: int | None = None,
        head: surgery.Head | None = None,
        tokenizing: Tokenizing | None = None,
        **kwargs: Any,
    ) -> None:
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
            members=members,
        )
        if tokenizing is not None and settings.predict_with != "classifier":
            raise ValueError("A KerasHub text classifier predicts with its own head. Leave `predict_with` unset.")
        average = WeightAverage(settings.average_momentum, keeps=settings.criterion != "single_loss")
        super().__init__(backbone, classes, seed, average, **kwargs)
        self._tokenizing = tokenizing
        self._mixup = MixUp(settings.mixup_alpha, self.seed + 7) if settings.mixup_alpha else None
        network = TwoHeads(backbone, head, classes.count, settings, self.seed, dtype=self.dtype_policy)
        steps: dict[str, Step] = {"score_step": self._score_step, "judge_step": self._judge_step}
        steps["watch_step"] = functools.partial(self._score_step, by_groups=False)
        self._wrap(network, augment, steps, ("class_loss", "code_loss"), network.has_one_unit)
        self._steps.fed_directly = None if self.augmentation or self._mixup else backbone
        self._preset = BY_CRITERION[settings.criterion](network, self.state, self._steps, self._mixup)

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

    def train_step(self, batch: Batch) -> dict[str, Tensor]:
        """One step of Jump-teaching. `fit` makes the batch: `x`, and each row's label, id and weight."""
        preset, network = self._preset, self._network
        batch = self._training_view(batch, weak_only=self.state.run.tensor("selecting") < 1)

        # 1. Take the verdicts that earlier visits left. They decide what this visit teaches.
        stored = self.state.table.read(batch.ids)
        lesson = preset.lesson(batch, stored)

        # 2. Train both heads on that.
        def objective() -> tuple[Tensor, Tensor | None, Nest]:
            outputs = network.outputs(lesson.x, training=True, shared=lesson.codes_train_backbone)
            targets = lesson.targets(outputs)
            class_loss, code_loss = network.losses_for(outputs, targets)
            worth_a_step = ops.any(targets[0].weights > 0) if lesson.may_be_empty else None
            return (
                ops.sum(batch.shares * (class_loss + code_loss)),
                worth_a_step,
                (outputs, targets, class_loss, code_loss),
            )

        (outputs, targets, class_loss, code_loss), added = update_weights(self, self.state, batch, objective)

        # 3. Write what that same forward pass showed of each sample, for its next visit.
        preset.remember(batch, preset.evidence(batch, stored, outputs, targets))

        shown, losses = batch._replace(labels=preset.labels_to_show(batch, stored)), class_loss + code_loss + added
        return self._logs.track(shown, losses, outputs.probabilities, class_loss=class_loss, code_loss=code_loss)

    def _score_step(self, batch: Batch, by_groups: bool = True) -> TableRows:
        """Within `fit`: what the averaged weights make of training samples, each by a member that it did not teach."""
        with self.state.average.in_use(self):
            outputs = self._network.outputs(batch.x, training=False)
        return self._preset.scores(batch, outputs, by_groups)

    def _judge_step(self, batch: Batch) -> TableRows:
        """What the model, as it predicts, makes of new samples."""
        outputs = self._network.outputs(batch.x, training=False)
        return self._preset.seen_closely(batch, outputs, outputs.probabilities)

    @functools.wraps(SelectiveModel.fit)
    def fit(self, *args: Any, **kwargs: Any) -> keras.callbacks.History:
        history = super().fit(*args, **kwargs)
        self._warn_if_nothing_was_learned()
        return history

    def label_report(self, x: Any = None, y: Any = None, *, batch_size: int | None = None) -> pd.DataFrame:
        """The training labels, most suspect first; or, given `x` and `y`, those of rows not trained on.

        Returns:
            A data frame with `id` (for arrays, the row number), `given_label`, `predicted_label`,
                `label_quality` (the chance that the given label is right) and `is_label_issue`.
        """
        held = None if x is None else HeldOut(x, y, None, self.state.classes, batch_size, None)
        report = self._preset.report() if held is None else self._preset.report_on(held)
        self._warn_if_nothing_was_learned()
        return report.table(getattr(held or self.state.record, "names", None), self.class_names)

    @property
    def noise_rate(self) -> float:
        """The share of the training labels that the model can see to be wrong. It cannot see noise that it learned."""
        report = self._preset.report()
        return float("nan") if self._preset.nothing_learned else report.noise_rate

    @property
    def noise_matrix(self) -> np.ndarray:
        """Row `k`, column `y`: the estimated share of true class `k` that is labelled `y`. Rows sum to 1."""
        return self._preset.report().noise_matrix(self.num_classes)

    def pred_probs(self, x: Any = None, y: Any = None, *, batch_size: int | None = None) -> np.ndarray:
        """Each training sample's class probabilities, `(samples, classes)` by id, as cleanlab takes them.

        They are calibrated, and what each sample's own label added to them is taken off. Under `"paper"` they
        are plain averages over the training visits. Given `x` and `y`, they are those of rows not trained on.
        """
        if x is None:
            return self._preset.probabilities()
        return self._preset.probabilities_of(HeldOut(x, y, None, self.state.classes, batch_size, None))

    @property
    def selected(self) -> np.ndarray:
        """For each training sample, by id, whether training now goes by its label. During warm-up that is all."""
        return self._preset.selected

    @property
    def held_out(self) -> np.ndarray:
        """For each training sample, by id, whether its `pred_probs` come from weights that never trained on it."""
        return self._preset.held_out

    @property
    def settings(self) -> Settings:
        """The preset and the options, resolved."""
        return self._network.settings

    @property
    def _method(self) -> Preset:
        return self._preset

    def _warn_if_nothing_was_learned(self) -> None:
        if self._preset.nothing_learned:
            warnings.warn(NOTHING_LEARNED, stacklevel=3)

    def __dir__(self) -> list[str]:
        # To save a model, Keras reads every attribute that is listed, and these take a pass over the table.
        return [
            name for name in super().__dir__() if name not in ("noise_rate", "noise_matrix", "selected", "held_out")
        ]

    def get_config(self) -> dict[str, Any]:
        layers = {"backbone": self.backbone, "augment": self.augmentation, "head": self._network.head}
        config = storage.config_of(self, self.state, **layers, tokenizing=self._tokenizing)
        return {**config, "settings": dataclasses.asdict(self.settings)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        arguments = storage.arguments_from(config, "backbone", "augment", "head", "tokenizing")
        settings = {
            name: v for name, v in arguments.pop("settings").items() if name != "label_smoothing"
        }  # Formats 1, 2.
        return cls(preset=Settings(**settings), **arguments)
