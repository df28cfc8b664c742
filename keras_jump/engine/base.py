"""The base of every model here. It keeps Keras's interface, and hands the work to the engine's other parts."""

import functools
import random
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import pandas as pd
from keras import ops, tree

from keras_jump import backend
from keras_jump.backend import Nest, Tensor
from keras_jump.data import inputs
from keras_jump.data.held_out import HeldOut
from keras_jump.data.labels import Classes, ClassName
from keras_jump.data.opening import open_training_data
from keras_jump.data.source import Batch
from keras_jump.engine import input_specs, loop, paddings, storage, surgery
from keras_jump.engine.averaging import WeightAverage
from keras_jump.engine.hub import preprocessing
from keras_jump.engine.method import Logs, Method
from keras_jump.engine.metrics import Metrics
from keras_jump.engine.state import State
from keras_jump.engine.steps import Step, Steps
from keras_jump.engine.updating import layer_losses
from keras_jump.layers import JumpAugmentation

type Augment = bool | str | keras.Layer | None
# Keras stores a layer's weights under the first attribute that leads to it, and these would come before `layers`.
NOT_STORED_BY_NAME = ("_state_layers", "_tokenizing", "_mixup", "_network", "_method")


class SelectiveModel(keras.Model):
    """A classifier around a user's backbone, which keeps state for each training sample and plans its own epochs.

    Attributes:
        state: What the run remembers. `state.table.column(name)` is one column of the identifier table.
        augmentation: The layer that augments the training inputs, if any.
    """

    _default_batch_size = 32

    def __init__(
        self, backbone: keras.Model, classes: Classes, seed: int | None, average: WeightAverage, **kwargs: Any
    ) -> None:
        # Keras scales the loss only if the outermost model has the backbone's mixed policy too.
        kwargs["dtype"] = kwargs.get("dtype") or surgery.mixed_policy(backbone)
        # No autocasting: under mixed precision it would round token ids that are stored as floats.
        super().__init__(autocast=False, **kwargs)
        if seed is None:  # `keras.utils.set_random_seed` seeds `random`, so it governs a model that has no seed.
            seed = random.randrange(2**30)
            if len(backend.local_rows(self, 1)) < backend.replica_count(self):
                seed = 0  # Other processes must make the same plans.
        self.state = State(classes, int(seed) % 2**30, average)
        self._state_layers = self.state.groups
        self._tokenizing: preprocessing.Tokenizing | None = None
        self._fitting = False

    def _wrap(
        self,
        network: Any,
        augment: Augment,
        steps: Mapping[str, Step],
        loss_names: Sequence[str] = (),
        one_unit: bool = False,
    ) -> None:
        """Ends a subclass's constructor.

        Args:
            network: A layer with `backbone`, `build_on`, `check_inputs` and `plain_model`.
            steps: Those that the subclass has besides `train_step`, by name.
        """
        self._network = network
        if augment is True or isinstance(augment, str):
            augment = JumpAugmentation("blended" if augment is True else augment, seed=self.seed + 6)
        self.augmentation = augment or None
        self._logs = Metrics(self, loss_names, self.num_classes, one_unit=one_unit)
        steps = {"train_step": self.train_step, "evaluate_step": self._evaluate_step, **steps}
        self._steps = Steps(self, self._logs, steps, self._tokenizing.of_batch if self._tokenizing else None)
        if (known := input_specs.declared_inputs(self.backbone)) is not None:
            self.build_from_config({"inputs": known})

    @property
    def _method(self) -> Method:
        raise NotImplementedError

    @property
    def selected(self) -> np.ndarray:
        """For each training sample, by id, whether training now goes by its label."""
        raise NotImplementedError

    @property
    def backbone(self) -> keras.Model:
        """The model that gives the features. It is trained in place."""
        return self._network.backbone

    @property
    def num_classes(self) -> int:
        """The number of columns of `predict`."""
        return self.state.classes.count

    @property
    def class_names(self) -> list[ClassName]:
        """What each column of `predict` stands for."""
        return self.state.classes.display_names

    @property
    def seed(self) -> int:
        """The seed that was given, or the one that was drawn."""
        return self.state.seed

    def classifier(self) -> keras.Model:
        """An independent copy, made of stock Keras layers, that predicts what this model does.

        From a KerasHub text classifier, it is another of that kind.
        """
        if not self.built:
            raise ValueError("The model does not know its inputs yet. Call `fit` first.")
        if self._tokenizing is not None:
            sharing = self._tokenizing.classifier(self.backbone, self._network.calibrated_weights())
        else:
            sharing = self._network.plain_model(input_specs.make_inputs(self._inputs.value))
        return surgery.independent_copy(sharing)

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
        reviewed: Mapping[int, ClassName] | pd.Series | None = None,
        groups: Any = None,
    ) -> keras.callbacks.History:
        """Trains the model. The arguments are those of `keras.Model.fit`, and the last three.

        A second `fit` on the same samples goes on from the first. On any others it keeps the
        weights and judges the samples from the start.

        Args:
            x: Arrays or memory maps (or a list or dict of them), a `tf.data.Dataset` that went
                through `with_ids`, or a `keras.utils.PyDataset`.
            y: Integers, strings or one-hot rows, with one class a sample. With `preset="semi"`, NaN,
                None, `""`, -1 or a row of zeros marks a sample that has no label.
            trusted: One boolean a sample, true where the label is known to be right.
            reviewed: For arrays, the labels that a person has decided on, by row number, also where they agree with
                `y`. They replace `y`'s and are trusted. A teacher also learns from them how the other labels go wrong.
            groups: One value a sample. Those that share one, such as copies of a photo, are held out together, so
                that they cannot vouch for each other. A run keeps the groups that it began with.
        """
        self._check_compiled()
        state, method = self.state, self._method
        in_training = Classes(state.classes.count, state.classes.names, unlabelled=method.takes_unlabelled)
        source, split_off, confirmed = open_training_data(
            x,
            y,
            in_training,
            batch_size=self._default_batch_size if batch_size is None and not steps_per_epoch else batch_size,
            steps_per_epoch=steps_per_epoch,
            shuffle=shuffle,
            validation_split=validation_split if validation_data is None else 0,
            class_weight=class_weight,
            sample_weight=sample_weight,
            trusted=trusted,
            reviewed=reviewed,
            groups=groups,
        )
        classes = Classes(in_training.count, in_training.names)  # Kept only once the data has passed its checks.
        validate, held = None, split_off if validation_data is None else validation_data
        if held is not None:
            self._check_evaluable()
            val_x, val_y, weights = keras.utils.unpack_x_y_sample_weight(held)
            validation = HeldOut(val_x, val_y, weights, classes, validation_batch_size or batch_size, validation_steps)
            validate = functools.partial(self._evaluate, validation)
        self._prepare(source.example.x, source.one_hot)
        state.classes = classes
        with backend.variable_scope(self):
            if not state.describes(source.record):
                state.start_over(source.record, method.blank_row(), method.blank_run())
            state.average.follow(self)
        if state.epochs_done == 0 and isinstance(self.augmentation, JumpAugmentation):
            state.run.put(value_range=JumpAugmentation.range_of(source.example.x))
        params = {"verbose": verbose, "epochs": epochs, "steps": source.plain_steps}
        callbacks = loop.callback_list(self, callbacks, add_history=True, **params)
        self._fitting = True
        try:
            run = loop.Fit(self, method, state, self._steps, source, callbacks, validate, validation_freq)
            run.run(initial_epoch, epochs, confirmed)
        finally:
            self._fitting = False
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
        self._check_evaluable()
        data = HeldOut(x, y, sample_weight, self.state.classes, batch_size, steps)
        logs = self._evaluate(data, loop.callback_list(self, callbacks, verbose=verbose, epochs=1, steps=data.steps))
        values = list(logs.values())
        return logs if return_dict else values if len(values) > 1 else values[0]

    def predict(self, x: Any, *args: Any, **kwargs: Any) -> np.ndarray:
        """Class probabilities, `(samples, classes)`. The arguments are those of `keras.Model.predict`."""
        if backend.is_tf_dataset(x) and isinstance(x.element_spec, tuple):
            x = x.map(lambda inputs, *_: (inputs,))  # Only TensorFlow could take the string labels and names.
        x, count, multiple = self._tokenized(x), None, backend.predicted_rows_multiple()
        if multiple > 1 and all(hasattr(part, "shape") for part in tree.flatten(x)):
            count = inputs.count_rows(x := inputs.as_arrays(x))
            if count % multiple:  # The last batch is filled up, so that every device gets an equal share.
                x = inputs.take(x, np.arange(count + -count % multiple) % count)
        return np.asarray(super().predict(x, *args, **kwargs))[:count]

    def call(self, inputs: Nest, training: bool = False) -> Tensor:
        return self._network(inputs, training=training)

    def predict_on_batch(self, x: Nest) -> np.ndarray:
        return np.asarray(super().predict_on_batch(self._tokenized(x)))

    def test_on_batch(self, x: Nest, *args: Any, **kwargs: Any) -> Any:
        return super().test_on_batch(self._tokenized(x), *args, **kwargs)

    def train_on_batch(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError("A single batch does not say which samples it holds. Use `fit`.")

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
        return loss(y, y_pred, sample_weight) + layer_losses(self)

    def _evaluate(self, data: HeldOut, callbacks: keras.callbacks.CallbackList) -> Logs:
        return loop.evaluate(self, self._steps, data, callbacks, self._prepare)

    def _evaluate_step(self, batch: Batch) -> dict[str, Tensor]:
        probabilities = self(batch.x, training=False)
        losses = ops.sparse_categorical_crossentropy(batch.labels, probabilities)
        self._logs.track_errors(batch, losses, probabilities)
        return self._logs.track(batch, batch.weights * losses + layer_losses(self), probabilities)

    def _tokenized(self, x: Any) -> Any:
        return x if self._tokenizing is None else self._tokenizing.of_data(x)

    def _training_view(self, batch: Batch, weak_only: Tensor = False) -> Batch:
        """The batch, augmented."""
        if not isinstance(batch, Batch):
            raise TypeError("`train_step` takes the batches that `fit` makes, whose rows carry ids. Use `fit`.")
        if isinstance(self.augmentation, JumpAugmentation):
            return batch._replace(x=self.augmentation.augment(batch.x, self.state.run.tensor("value_range"), weak_only))
        return batch if self.augmentation is None else batch._replace(x=self.augmentation(batch.x, training=True))

    def _overrides(self, name: str) -> bool:
        return getattr(getattr(self, name), "__func__", None) is not getattr(SelectiveModel, name)

    def _check_compiled(self) -> None:
        if not self.compiled or self.optimizer is None:
            raise ValueError('Compile the model first, for example with `compile(optimizer="adam")`.')
        if self._overrides("compute_loss"):
            raise TypeError(
                "The method has its own loss, and would never call your `compute_loss`. "
                "To add a term, call `add_loss` in a layer of the backbone."
            )
        if self.loss is not None:
            loss = keras.losses.get(self.loss)
            name = getattr(loss, "__name__", type(loss).__name__).lower().replace("_", "")
            options = loss.get_config() if isinstance(loss, keras.Loss) else {}
            plain = not options.get("label_smoothing") and options.get("ignore_class") is None
            if not plain or name.removeprefix("sparse") not in ("categoricalcrossentropy", "binarycrossentropy"):
                raise ValueError(f"The method has its own loss and cannot use {self.loss!r}. Compile without `loss`.")

    def _check_evaluable(self) -> None:
        if self._overrides("test_step"):
            raise TypeError(
                "`evaluate` and validation would never call your `test_step`. "
                "Pass metrics to `compile`, or override `compute_metrics`."
            )

    def _prepare(self, example: Nest, one_hot: bool) -> None:
        """Makes every variable that a step uses, as none can be made inside a compiled one."""
        if preprocessing.preprocessor_of(self.backbone) is not None:
            raise ValueError(preprocessing.AS_BACKBONE)
        with backend.variable_scope(self):
            if not self.built:
                self.build_from_config({"inputs": input_specs.inputs_like(example)})
            self._network.check_inputs(example)
            if isinstance(self.augmentation, JumpAugmentation):
                self.augmentation.build(getattr(example, "shape", ()))
            elif self.augmentation is not None and not self.augmentation.built:
                self.augmentation(tree.map_structure(ops.convert_to_tensor, example), training=False)
            if not self.optimizer.built:
                self.optimizer.build(self.trainable_variables)
            self._logs.build(one_hot)
        self._steps.refresh()

    def build(self, input_shape: Nest) -> None:
        if not self._network.built:
            self._build_on(tree.map_shape_structure(lambda shape: keras.Input(shape[1:]), input_shape))

    def _build_on(self, inputs: Nest) -> None:
        self._inputs = input_specs.Frozen(input_specs.describe(inputs))
        self._network.build_on(inputs)

    def get_build_config(self) -> dict[str, Any] | None:
        return {"inputs": self._inputs.value} if self.built else None

    def build_from_config(self, config: dict[str, Any]) -> None:
        if not self.built:
            self._build_on(input_specs.make_inputs(config["inputs"]))
            self.build(None)

    def save(self, *args: Any, **kwargs: Any) -> None:
        self._refuse_to_save_nan()
        super().save(*args, **kwargs)

    def save_weights(self, *args: Any, **kwargs: Any) -> None:
        self._refuse_to_save_nan()
        super().save_weights(*args, **kwargs)

    def _refuse_to_save_nan(self) -> None:
        """Keras writes in place, so a callback's broken checkpoint would replace a good one."""
        if self._fitting and not all(np.isfinite(backend.to_numpy(w.value)).all() for w in self.trainable_weights):
            raise FloatingPointError(f"The weights became NaN or infinite. {loop.AFTER_NAN}")

    def save_own_variables(self, store: Any) -> None:
        storage.save(self, self.state, store)

    def load_own_variables(self, store: Any) -> None:
        padded = paddings.of(self)
        storage.load(self, self.state, self._method, store)
        if paddings.of(self) != padded:
            self.predict_function, self._steps.compiled = None, {}

    def __dir__(self) -> list[str]:
        return [name for name in super().__dir__() if name not in NOT_STORED_BY_NAME]
