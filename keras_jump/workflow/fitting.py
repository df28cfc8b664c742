"""Trains what a plan describes."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import scipy.sparse
from keras import layers

from keras_jump import backbones, backend, cluster, hardware, surgery
from keras_jump.data.files import FileRows
from keras_jump.data.inputs import batches
from keras_jump.limits import check_limit
from keras_jump.teacher import JumpTeacher
from keras_jump.workflow import feature_cache, planning
from keras_jump.workflow.console import Console, TrainingBar
from keras_jump.workflow.planning import Options, Plan
from keras_jump.workflow.resizing import for_any_size
from keras_jump.workflow.samples import Samples

DECODED_BYTES = 1 << 30  # Images up to this size in all are decoded once. More stream from disk.
MAX_RESIZED_VALUES = 2_000_000_000
FINE_TUNING_RATE, FINE_TUNING_EPOCHS, FINE_TUNING_BATCH = 2e-5, 6, 32


@dataclasses.dataclass(frozen=True)
class Fitting:
    """One run's training. `trusted` is a mask over `samples`."""

    plan: Plan
    options: Options
    samples: Samples
    test: Samples | None
    class_names: list[str]
    trusted: np.ndarray
    console: Console

    def run(self, callbacks: Sequence[Any]) -> tuple[JumpTeacher, keras.Model]:
        """The teacher, and the whole model from raw inputs to probabilities."""
        plan, fixed = self.plan, self.plan.front
        if plan.trains_on_pixels:
            teacher = self._from_scratch(callbacks)
        elif plan.network is None:
            teacher = self._on_features(self._encoded, callbacks)
        else:
            frozen = keras.Model(fixed.input, plan.network(fixed.output), name="features")

            def features(samples: Samples) -> np.ndarray:
                preprocessing = f"{plan.inputs.value_range} to {plan.front.output_shape}"
                return feature_cache.features(frozen, preprocessing, plan.inputs.of(samples), self.console)

            if self.options.fine_tune:
                teacher = self._fine_tuned(plan.network, self._probe(features(self.samples)), callbacks)
            else:
                teacher, fixed = self._on_features(features, callbacks), frozen
        whole = keras.Model(fixed.input, teacher.classifier()(fixed.output), name="keras_jump_model")
        return teacher, whole if plan.inputs.value_range is None else for_any_size(whole, plan.inputs)

    def _encoded(self, samples: Samples) -> Any:
        """A table's features. Those of text are mostly zeros, and kept sparse."""
        parts = map(self.plan.front.predict_on_batch, batches(self.plan.inputs.of(samples), len(samples), 2048))
        if any(column.kind == "text" for column in self.plan.inputs.columns):
            return scipy.sparse.vstack([scipy.sparse.csr_array(part) for part in parts])
        return np.concatenate(list(parts))

    def _on_features(self, features_of: Any, callbacks: Sequence[Any]) -> JumpTeacher:
        x, x_test = features_of(self.samples), self.test and features_of(self.test)
        return self._fit(self._teacher_of_features(x), x, x_test, callbacks, slow=False)

    def _probe(self, x: np.ndarray) -> JumpTeacher:
        """The short, first stage of fine-tuning."""
        teacher, size = self._teacher_of_features(x), planning.batch_size_for(len(x))
        teacher.fit(x, self.samples.labels, size, planning.epochs_for(len(x), size), 0, trusted=self.trusted)
        return teacher

    def _teacher_of_features(self, x: Any) -> JumpTeacher:
        name = self.plan.body
        keras.utils.set_random_seed(self.options.seed)
        with cluster.scope():
            stack = [keras.Input(x.shape[1:]), *planning.BODIES[name]()]
            if self.plan.network:
                stack.insert(1, layers.Normalization(mean=x.mean(axis=0), variance=x.var(axis=0) + 1e-3 * x.var()))
            # A linear model has no symmetry to break, and random weights would only be noise to unlearn.
            head = layers.Dense(len(self.class_names), kernel_initializer="zeros") if name == "linear" else None
            width = 16 if name == "linear" and x.shape[1] > 4096 else 128
            return self._teacher(keras.Sequential(stack), planning.LEARNING_RATES[name], head=head, head_width=width)

    def _from_scratch(self, callbacks: Sequence[Any]) -> JumpTeacher:
        x, name = self._pixels(self.samples), self.plan.body
        sample = x[:: math.ceil(len(x) / 256)].astype("float32")
        keras.utils.set_random_seed(self.options.seed)
        with cluster.scope(), hardware.computing_in(hardware.best_precision(name)):
            scaling = layers.Normalization(mean=sample.mean((0, 1, 2)), variance=sample.var((0, 1, 2)) + 1)
            body = layers.Flatten() if name == "linear" else backbones.get(name, x.shape[1:])
            teacher = self._teacher(keras.Sequential([keras.Input(x.shape[1:]), scaling, body]), 1e-3, augmented=True)
        return self._fit(teacher, x, self.test and self._pixels(self.test), callbacks, slow=name != "mlp")

    def _fine_tuned(self, network: keras.Model, probe: JumpTeacher, callbacks: Sequence[Any]) -> JumpTeacher:
        """Starts from the linear model of the frozen features, so that early gradients do not wreck them."""
        with cluster.scope():
            network, body = surgery.independent_copy(network), surgery.independent_copy(probe.backbone)
            for layer in backend.all_layers(network):
                if isinstance(layer, layers.BatchNormalization):
                    layer.trainable = False
            head = layers.Dense(len(self.class_names))
            head.build(body.output_shape)
            head.set_weights(probe.network.head.get_weights())
            whole = keras.Sequential([keras.Input(network.input_shape[1:]), network, body])
            teacher = self._teacher(whole, FINE_TUNING_RATE, augmented=True, head=head, head_width=128)
        x, x_test = self._pixels(self.samples), self.test and self._pixels(self.test)
        return self._fit(teacher, x, x_test, callbacks, slow=True, epochs=FINE_TUNING_EPOCHS, most=FINE_TUNING_BATCH)

    def _pixels(self, samples: Samples) -> Any:
        """The images as `front` gives them."""
        raw, front = self.plan.inputs.of(samples), self.plan.front
        shape = tuple(front.output_shape[1:])
        if isinstance(raw, FileRows):
            raw = dataclasses.replace(self.plan.inputs, shape=shape).of(samples)
            if math.prod(raw.shape) > DECODED_BYTES or cluster.has_workers():
                return raw
            return np.concatenate([raw[part] for part in self.console.chunks("Loading images", len(raw), 256)])
        if raw.shape[1:] == shape and raw.dtype == "uint8":
            return raw
        remedy = "Pass a smaller --image-size, or save the images as files, which stream from disk."
        check_limit("The number of resized pixel values", len(raw) * math.prod(shape), MAX_RESIZED_VALUES, remedy)
        return np.concatenate([front.predict_on_batch(part).astype("float16") for part in batches(raw, len(raw), 256)])

    def _teacher(self, backbone: keras.Model, rate: float, *, augmented: bool = False, **options: Any) -> JumpTeacher:
        seed = self.options.seed
        augment = planning.augmentation(self.plan.augment, seed) if augmented else None
        options |= {"preset": self.options.preset, "class_names": self.class_names, "augment": augment, "seed": seed}
        teacher = JumpTeacher(backbone, **options)
        teacher.compile(keras.optimizers.Adam(rate), metrics=["accuracy"], **hardware.compile_options())
        return teacher

    def _fit(
        self,
        teacher: JumpTeacher,
        x: Any,
        x_test: Any,
        callbacks: Sequence[Any],
        *,
        slow: bool,
        epochs: int | None = None,
        most: int = 128,
    ) -> JumpTeacher:
        count = len(self.samples)
        size = self.options.batch_size or min(most, planning.batch_size_for(count))
        epochs = self.options.epochs or epochs or planning.epochs_for(count, size)
        self.console.fact("Training", f"{epochs} epochs in batches of {size}, on {cluster.description()}")
        teacher.fit(
            x,
            self.samples.labels,
            size,
            epochs,
            verbose=0,
            callbacks=[*callbacks, TrainingBar(self.console, by_batch=slow and not backend.gpu_capability())],
            validation_data=self.test and (x_test, self.test.labels),
            validation_batch_size=size if slow else 1024,
            trusted=self.trusted,
        )
        return teacher
