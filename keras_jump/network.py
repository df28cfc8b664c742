"""The network that Jump-teaching trains: a backbone under a classifier and a Hadamard head."""

import dataclasses
import math
from typing import Any

import keras
import numpy as np
from keras import layers, ops, tree

from keras_jump import surgery
from keras_jump.backend import Nest, Tensor
from keras_jump.layers import HadamardHead
from keras_jump.settings import Settings


class TwoHeads(keras.Layer):
    """Calling it gives class probabilities, and `logits` gives what both heads are trained on."""

    def __init__(
        self,
        backbone: keras.Model,
        head: surgery.Head | None,
        num_classes: int,
        settings: Settings,
        seed: int,
        **kwargs: Any,
    ) -> None:
        super().__init__(name="network", autocast=False, **kwargs)
        self.backbone, self.num_classes, self.settings, self.seed = backbone, num_classes, settings, seed
        initializer = keras.initializers.GlorotUniform(seed + 5)
        self.head = head or layers.Dense(num_classes, kernel_initializer=initializer, dtype="float32", name="classes")
        # A subclassed model does not show what it ends in, so its first outputs are looked at.
        self.may_be_probabilities = head is None

    def build_on(self, inputs: Nest) -> None:
        """Builds from a nest of `keras.Input`."""
        features = self.backbone(inputs)
        self.pool = surgery.pooling_for(features)
        features = self.pool(features)
        width = self.settings.head_width or min(512, max(128, features.shape[-1]))
        self.settings = dataclasses.replace(self.settings, head_width=width)
        self.hadamard_head = HadamardHead(
            self.num_classes, self.settings.code_length, width=width, seed=self.seed, dtype=self.dtype_policy
        )
        for layer in (self.head, self.hadamard_head):
            if not layer.built:
                layer.build(features.shape)
        self.built = True

    def check_inputs(self, example: Nest) -> None:
        """Runs the backbone on a few rows, once, so that a mistake shows before any long work."""
        if self.may_be_probabilities and not isinstance(self.backbone, keras.Function | keras.Sequential):
            features = ops.convert_to_numpy(self.backbone(tree.map_structure(ops.convert_to_tensor, example)))
            if features.ndim == 2 and features.min() >= 0 and np.allclose(features.sum(axis=1), 1, atol=1e-2):
                raise ValueError(surgery.ENDS_IN_PROBABILITIES)
        self.may_be_probabilities = False

    @property
    def has_one_unit(self) -> bool:
        return surgery.class_count(self.head) == 1

    def _features(self, inputs: Nest, training: bool) -> Tensor:
        return self.pool(self.backbone(inputs, training=training))

    def _class_logits(self, features: Tensor) -> Tensor:
        # From the weights, as the user's own layer may end in a softmax.
        kernel = ops.reshape(ops.cast(self.head.kernel, "float32"), self.head.kernel.shape[-2:])
        logits = ops.matmul(ops.cast(features, "float32"), kernel)
        if self.head.use_bias:
            logits += ops.cast(self.head.bias, "float32")
        if self.has_one_unit:
            logits = ops.concatenate([ops.zeros_like(logits), logits], axis=1)
        return logits / self.settings.temperature

    def logits(self, inputs: Nest, training: bool, shared: Tensor = True) -> tuple[Tensor, Tensor]:
        """The classifier's logits over the temperature, and the Hadamard head's, in float32.

        Unless `shared`, the Hadamard head's gradient stops short of the backbone.
        """
        features = self._features(inputs, training)
        coded = features if shared is True else ops.where(shared, features, ops.stop_gradient(features))
        return self._class_logits(features), self.hadamard_head.logits(coded, training)

    @property
    def _vote_scale(self) -> float:
        """Turns agreement with a code into logits, so that a perfect match is over 99% sure."""
        return math.log(self.num_classes) + 5

    def call(self, inputs: Nest, training: bool = False) -> Tensor:
        features = self._features(inputs, training)
        if self.settings.predict_with == "classifier":
            return ops.softmax(self._class_logits(features))
        signs = ops.sign(self.hadamard_head.logits(features, training))
        return ops.softmax(self._vote_scale * self.hadamard_head.similarities(signs))

    def calibrated_weights(self) -> list[np.ndarray]:
        """The kernel and bias of a Dense layer whose softmax is the classifier's prediction."""
        kernel = ops.convert_to_numpy(self.head.kernel).reshape(self.head.kernel.shape[-2:])
        weights = [kernel, ops.convert_to_numpy(self.head.bias) if self.head.use_bias else np.zeros(kernel.shape[1])]
        if self.has_one_unit:
            weights = [np.concatenate([np.zeros_like(w), w], axis=-1) for w in weights]
        return [w / self.settings.temperature for w in weights]

    def plain_model(self, inputs: Nest) -> keras.Model:
        """What `call` computes, in stock layers. It shares the backbone."""
        x = self.pool(surgery.for_inference(self.backbone, inputs))
        if self.settings.predict_with == "classifier":
            weights = self.calibrated_weights()
        else:
            for dense in self.hadamard_head.dense_layers:
                x = dense(x)
            x = ops.sign(x)
            votes = self.hadamard_head.similarities(ops.eye(self.hadamard_head.code_length, dtype="float32"))
            weights = [self._vote_scale * ops.convert_to_numpy(votes), np.zeros(self.num_classes)]
        last = layers.Dense(self.num_classes, activation="softmax", dtype="float32", name="jump_probabilities")
        model = keras.Model(inputs, last(x), name="jump_classifier")
        last.set_weights(weights)
        return model
