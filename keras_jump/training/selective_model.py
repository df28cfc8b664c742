"""The base of every model here: ids, per-sample state, and feeding batches."""

import random
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_jump import backend
from keras_jump.averaging import WeightAverage, batch_statistics
from keras_jump.backend import Nest, Tensor
from keras_jump.data import inputs
from keras_jump.data.held_out import HeldOut
from keras_jump.data.inputs import Rows
from keras_jump.data.labels import Classes, ClassName
from keras_jump.data.ledger import Ledger
from keras_jump.data.opening import open_training_data
from keras_jump.data.source import Batch, EpochPlan, Source
from keras_jump.hub.preprocessing import Tokenizing
from keras_jump.named_variables import NamedVariables
from keras_jump.table import Columns, IdentifierTable
from keras_jump.training import loop, storage
from keras_jump.training.steps import Steps


class SelectiveModel(keras.Model):
    """A classifier that keeps state for each training sample and plans its own epochs.

    A subclass gives `call` (class probabilities), `build_for`, `blank_row`, `plan_epoch`, and
    `train_step` and `score_step`. Those two take a `Batch` and assign variables directly, on every backend.
    """

    default_batch_size = 32

    def __init__(
        self, classes: Classes, seed: int | None, average_momentum: float, loss_names: Sequence[str], **kwargs: Any
    ) -> None:
        # No autocasting: under mixed precision it would round token ids that are stored as floats.
        super().__init__(autocast=False, **kwargs)
        self.classes = classes
        # `keras.utils.set_random_seed` seeds `random`, so it governs a model that has no seed.
        self.seed = random.randrange(2**30) if seed is None else int(seed) % 2**30
        if seed is None and len(backend.local_rows(self, 1)) < backend.replica_count(self):
            self.seed = 0  # Other processes must make the same plans.
        self.ledger: Ledger | None = None
        self.tokenizing: Tokenizing | None = None
        self.refresh_rate = 0.0  # Set by `IdentifierTableRefresh` for one `fit`; 0 leaves it to the rule.
        self.fitting = False
        self.table = IdentifierTable()
        self.run_state = NamedVariables("run")
        self.average = WeightAverage(average_momentum)
        self.steps = Steps(self, loss_names)

    @property
    def num_classes(self) -> int:
        return self.classes.count

    @property
    def class_names(self) -> list[ClassName]:
        """What each column of `predict` stands for."""
        return self.classes.display_names

    @property
    def takes_unlabelled(self) -> bool:
        """Whether `fit` takes rows that have no label."""
        return False

    def build_for(self, example: Rows) -> None:
        """Builds the model, if need be, for inputs like these."""
        raise NotImplementedError

    def blank_row(self) -> dict[str, np.ndarray]:
        """The table's columns, for a sample that has not been seen."""
        raise NotImplementedError

    def blank_run(self) -> dict[str, np.ndarray]:
        """The variables of a run that has not begun."""
        return {name: np.zeros((), "float32") for name in ("epochs_done", "next_epoch", "stride", "refresh_rate")}

    def plan_epoch(self, source: Source, rng: np.random.Generator, epochs_left: int) -> Sequence[EpochPlan]:
        """The coming epoch's passes over the data; for most methods, one."""
        raise NotImplementedError

    def score_step(self, batch: Batch) -> Columns:
        """Judges a batch without training on it, and returns its new rows of the table."""
        raise NotImplementedError

    @property
    def trusted(self) -> np.ndarray:
        """For each id, whether training now trusts its label."""
        raise NotImplementedError

    def review_epoch(self, source: Source) -> loop.Logs:
        """Runs after an epoch's steps, and returns more to log."""
        return {}

    def loss_changed_meaning(self) -> bool:
        """Whether the epoch that has just ended was the first of a new phase."""
        return False

    def move_to_next_phase(self) -> bool:
        """Offered when `EarlyStopping` fires. Returns whether there was a phase to go on to."""
        return False

    def end_run(self) -> None:
        """Runs after the last epoch and the callbacks."""

    def fit(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: int | str = "auto",
        callbacks: Any = None,
        validation_split: float = 0.0,
        validation_data: Any = None,
        shuffle: bool = True,
        class_weight: Mapping[ClassName, float] | None = None,
        sample_weight: Any = None,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        validation_steps: int | None = None,
        validation_batch_size: int | None = None,
        validation_freq: int | Sequence[int] = 1,
        *,
        trusted: Any = None,
    ) -> keras.callbacks.History:
        """Trains the model. The arguments are those of `keras.Model.fit`, and:

        Args:
            x: Arrays or memory maps (or a list or dict of them), a `tf.data.Dataset` that went
                through `with_ids`, or a `keras.utils.PyDataset`.
            y: Integers, strings or one-hot rows, with one class a sample. With `preset="semi"`, NaN,
                None, `""`, -1 or a row of zeros marks a sample that has no label.
            trusted: One boolean a sample, true where the label is known to be right.

        A second `fit` on the same samples goes on from the first. On any others it keeps the
        weights and judges the samples from the start.
        """
        self._check_compiled()
        in_training = Classes(self.classes.count, self.classes.names, unlabelled=self.takes_unlabelled)
        source, split_off, confirmed = open_training_data(
            x,
            y,
            in_training,
            batch_size=self.default_batch_size if batch_size is None and not steps_per_epoch else batch_size,
            steps_per_epoch=steps_per_epoch,
            shuffle=shuffle,
            validation_split=validation_split if validation_data is None else 0,
            class_weight=class_weight,
            sample_weight=sample_weight,
            trusted=trusted,
        )
        classes = Classes(in_training.count, in_training.names)  # Kept only once the data has passed its checks.
        validation, held = None, split_off if validation_data is None else validation_data
        if held is not None:
            val_x, val_y, weights = keras.utils.unpack_x_y_sample_weight(held)
            validation = HeldOut(val_x, val_y, weights, classes, validation_batch_size or batch_size, validation_steps)
        self.prepare(source.example, source.one_hot)
        self.classes = classes
        self._attach(source)
        params = {"verbose": verbose, "epochs": epochs, "steps": source.plain_steps}
        callbacks = loop.callback_list(self, callbacks, add_history=True, **params)
        loop.Fit(self, source, callbacks, validation, validation_freq).run(initial_epoch, epochs, confirmed)
        return self.history

    def evaluate(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        verbose: int | str = "auto",
        sample_weight: Any = None,
        steps: int | None = None,
        callbacks: Any = None,
        return_dict: bool = False,
    ) -> Any:
        """As `keras.Model.evaluate`, for any data that `fit` takes. The loss is the cross-entropy of all rows."""
        self._check_compiled()
        data = HeldOut(x, y, sample_weight, self.classes, batch_size, steps)
        logs = loop.evaluate(
            self, data, loop.callback_list(self, callbacks, verbose=verbose, epochs=1, steps=data.steps)
        )
        values = list(logs.values())
        return logs if return_dict else values if len(values) > 1 else values[0]

    def predict(self, x: Any, *args: Any, **kwargs: Any) -> np.ndarray:
        """Class probabilities, `(samples, classes)`. The arguments are those of `keras.Model.predict`."""
        if backend.is_tf_dataset(x) and isinstance(x.element_spec, tuple):
            x = x.map(lambda inputs, *_: (inputs,))  # Only TensorFlow could take the string labels and names.
        x, count, multiple = self._tokenized(x), None, backend.predicted_rows_multiple()
        if multiple > 1 and all(hasattr(part, "shape") for part in keras.tree.flatten(x)):
            count = inputs.count_rows(x := inputs.as_arrays(x))
            if count % multiple:  # The last batch is filled up, so that every device gets an equal share.
                x = inputs.take(x, np.arange(count + -count % multiple) % count)
        return np.asarray(super().predict(x, *args, **kwargs))[:count]

    def predict_on_batch(self, x: Nest) -> np.ndarray:
        return np.asarray(super().predict_on_batch(self._tokenized(x)))

    def test_on_batch(self, x: Nest, *args: Any, **kwargs: Any) -> Any:
        return super().test_on_batch(self._tokenized(x), *args, **kwargs)

    def _tokenized(self, x: Any) -> Any:
        return x if self.tokenizing is None else self.tokenizing.of_data(x)

    def train_on_batch(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError("A single batch does not say which samples it holds. Use `fit`.")

    def _check_compiled(self) -> None:
        if not self.compiled or self.optimizer is None:
            raise ValueError('Compile the model first, for example with `compile(optimizer="adam")`.')
        if self.loss is not None:
            loss = keras.losses.get(self.loss)
            name = getattr(loss, "__name__", type(loss).__name__).lower().replace("_", "")
            options = loss.get_config() if isinstance(loss, keras.Loss) else {}
            plain = not options.get("label_smoothing") and options.get("ignore_class") is None
            if not plain or name.removeprefix("sparse") not in ("categoricalcrossentropy", "binarycrossentropy"):
                raise ValueError(f"The method has its own loss and cannot use {self.loss!r}. Compile without `loss`.")

    def prepare(self, example: Rows, one_hot: bool) -> None:
        """Makes every variable that a step uses, as none can be made inside a compiled one."""
        with backend.variable_scope(self):
            self.build_for(example)
            if not self.optimizer.built:
                self.optimizer.build(self.trainable_variables)
            if self.metrics[0] not in self.steps.one_hot_metrics:
                # Until the next `compile`, metrics get labels in the form that the user first gave.
                self.steps.one_hot_metrics = {self.metrics[0]: one_hot}
                y, y_pred = self.metric_arguments(ops.zeros(1, "int32"), ops.zeros((1, self.num_classes)))
                backend.build_metrics(self, y, y_pred)
        self.steps.refresh()

    def _attach(self, source: Source) -> None:
        """Keeps the table if it describes this data, and starts a new one if not."""
        with backend.variable_scope(self):
            if self.ledger is None or not self.ledger.describes_same_samples(source.ledger):
                self.table.reset(len(source.ledger.labels), self.blank_row())
                self.run_state.allocate(self.blank_run())
                self.ledger = source.ledger
            self.average.follow(self)

    def begin_run(self, source: Source, initial_epoch: int, epochs: int, confirmed: np.ndarray | None) -> None:
        """Runs before the first epoch, once the callbacks have restored what they hold."""
        if self.ledger is None or not self.ledger.describes_same_samples(source.ledger):
            raise ValueError(
                "The checkpoint being resumed was made on different data. "
                "Pass the same samples and labels in the same order, or use a new checkpoint folder."
            )
        source.ledger.add_missing(self.ledger)
        self.ledger = source.ledger
        with backend.variable_scope(self):
            if initial_epoch == 0:
                self.average.restart(self)
            self.average.follow(self)

    def layer_losses(self) -> Tensor:
        """The sum of the regularisers and of what layers added in this step's forward pass."""
        return sum((ops.sum(ops.cast(loss, "float32")) for loss in self.losses), ops.zeros((), "float32"))

    def update_weights(self, batch: Batch, objective: backend.Objective, only: keras.Layer | None = None) -> Nest:
        """Takes one optimizer step with the regularisation of all the steps that it stands for.

        Returns the objective's outputs, and what the layers added to its loss.
        """
        skipped = self.run_state.by_name["stride"] - 1

        def regularised() -> tuple[Tensor, Tensor | None, Nest]:
            loss, only_if, outputs = objective()
            added = self.layer_losses()
            penalties = [ops.cast(w.regularizer(w), "float32") for w in self.trainable_weights if w.regularizer]
            loss += (added + skipped * sum(penalties)) / backend.replica_count(self)
            return loss, only_if, (outputs, added)

        statistics = self.average.before_step(self)
        outputs_and_added = backend.minimize(self, regularised, (only or self).trainable_weights)
        backend.decay_weights(self, skipped)
        if backend.replica_count(self) > 1:
            # Keras leaves each replica its own, so that a prediction would depend on the device that made it.
            backend.average_over_replicas([weight for weight, _ in batch_statistics(self)], ops.sum(batch.shares))
        self.average.update(self, statistics)
        return outputs_and_added

    def metric_arguments(self, labels: Tensor, probabilities: Tensor) -> tuple[Tensor, Tensor]:
        """`y_true` and `y_pred` as the compiled metrics expect them."""
        if self.steps.one_hot_metrics[self.metrics[0]]:
            return ops.one_hot(labels, self.num_classes), probabilities
        return labels, probabilities

    def track(self, batch: Batch, losses: Tensor, probabilities: Tensor) -> dict[str, Tensor]:
        """Updates the metrics with one loss and one prediction a row, and returns the logs."""
        self.metrics[0].update_state(losses, ops.cast(batch.shares > 0, "float32"))
        return dict(self.compute_metrics(batch.x, *self.metric_arguments(batch.labels, probabilities), batch.weights))

    def evaluate_step(self, batch: Batch) -> dict[str, Tensor]:
        probabilities = self(batch.x, training=False)
        losses, errors = ops.sparse_categorical_crossentropy(batch.labels, probabilities), self.steps.errors
        errors["bounded_loss"].update_state(1 - ops.exp(-losses), batch.weights)
        errors["error"].update_state(ops.not_equal(ops.argmax(probabilities, axis=1), batch.labels), batch.weights)
        return self.track(batch, batch.weights * losses + self.layer_losses(), probabilities)

    def compute_loss(
        self,
        x: Nest = None,
        y: Tensor = None,
        y_pred: Tensor = None,
        sample_weight: Tensor = None,
        training: bool = True,
    ) -> Tensor:
        """The loss of `test_on_batch`."""
        one_hot = len(y.shape) == 2 and y.shape[1] > 1
        loss = keras.losses.CategoricalCrossentropy() if one_hot else keras.losses.SparseCategoricalCrossentropy()
        return loss(y, y_pred, sample_weight) + self.layer_losses()

    def save(self, *args: Any, **kwargs: Any) -> None:
        self._refuse_to_save_nan()
        super().save(*args, **kwargs)

    def save_weights(self, *args: Any, **kwargs: Any) -> None:
        self._refuse_to_save_nan()
        super().save_weights(*args, **kwargs)

    def _refuse_to_save_nan(self) -> None:
        """Keras writes in place, so a callback's broken checkpoint would replace a good one."""
        if self.fitting and not all(np.isfinite(backend.to_numpy(w.value)).all() for w in self.trainable_weights):
            raise FloatingPointError(f"The weights became NaN or infinite. {loop.AFTER_NAN}")

    def stored_groups(self) -> tuple[NamedVariables, ...]:
        return self.table, self.run_state, self.average

    def save_own_variables(self, store: Any) -> None:
        storage.save(self, store)

    def load_own_variables(self, store: Any) -> None:
        storage.load(self, store)
