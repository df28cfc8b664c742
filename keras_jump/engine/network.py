"""The networks that are trained: a user's backbone under a classifier, and for Jump-teaching a Hadamard head too."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import layers, ops, tree

from keras_jump import backend
from keras_jump.backend import Nest, Tensor
from keras_jump.engine import ensembles, surgery
from keras_jump.layers import HadamardHead
from keras_jump.settings import Settings

LOOKUPS = (
    *(layers.Embedding, layers.IntegerLookup, layers.CategoryEncoding),
    *(layers.Hashing, layers.HashedCrossing, layers.Masking),
)


class Classifier(keras.Layer):
    """A backbone under one Dense layer: `head`, or else a new one. Calling it gives logits."""

    def __init__(
        self, backbone: keras.Model, head: surgery.Head | None, num_classes: int, head_seed: int, **kwargs: Any
    ) -> None:
        super().__init__(autocast=False, **kwargs)
        if head is None and surgery.ends_in_probabilities(backbone):
            raise ValueError(surgery.ENDS_IN_PROBABILITIES)
        self.backbone, self.num_classes = backbone, num_classes
        initializer = keras.initializers.GlorotUniform(head_seed)
        self.head = head or layers.Dense(
            num_classes, kernel_initializer=initializer, dtype="float32", name=f"{self.name}_classes"
        )
        # A subclassed model does not show what it ends in, so its first outputs are looked at.
        self.may_be_probabilities = head is None

    def build_on(self, inputs: Nest) -> None:
        """Builds from a nest of `keras.Input`."""
        self.input_dtypes = tuple(tensor.dtype for tensor in tree.flatten(inputs))
        features = self.backbone(inputs)
        self.pool = self.pooling_for(features)
        self.pool.name = f"{self.name}_pool"
        self.build_heads(self.pool(features).shape)
        self.built = True

    def pooling_for(self, features: keras.KerasTensor) -> keras.Layer:
        return surgery.pooling_for(features)

    def build_heads(self, shape: tuple[int, ...]) -> None:
        if not self.head.built:
            self.head.build(shape)

    def check_inputs(self, example: Nest) -> None:
        """Runs the backbone on a few rows, once, so that a mistake shows before any long work."""
        if self.may_be_probabilities and not isinstance(self.backbone, keras.Function | keras.Sequential):
            features = ops.convert_to_numpy(self.backbone(tree.map_structure(ops.convert_to_tensor, example)))
            if features.ndim == 2 and features.min() >= 0 and np.allclose(features.sum(axis=1), 1, atol=1e-2):
                raise ValueError(surgery.ENDS_IN_PROBABILITIES)
        self.may_be_probabilities = False

    def takes_blends(self, x: Nest) -> bool:
        """Whether a mean of two such inputs is an input too, as it is not for token numbers or categories."""
        given = {keras.backend.standardize_dtype(part.dtype) for part in tree.flatten(x)} - {"uint8"}
        looks_up = any(isinstance(layer, LOOKUPS) for layer in backend.all_layers(self.backbone))
        return all("float" in dtype for dtype in (*given, *self.input_dtypes)) and not looks_up

    def features(self, inputs: Nest, training: bool = False) -> Tensor:
        return self.pool(self.backbone(inputs, training=training))

    def call(self, inputs: Nest, training: bool = False) -> Tensor:
        return self.head(self.features(inputs, training))


class Outputs(NamedTuple):
    """What the two heads make of a batch, in float32. The classifier's logits are over the temperature.

    An ensemble's are `(batch, members, classes)`, and their mean predicts. They may be a mix of `experts`'.
    """

    logits: Tensor
    code_logits: Tensor
    experts: Tensor | None = None

    @property
    def probabilities(self) -> Tensor:
        return ops.stop_gradient(ops.softmax(ensembles.joint(self.logits)))

    def of_judges(self, ids: Tensor) -> Tensor:
        """The logits that each sample gets from the member that it is hidden from, or from the only one."""
        return self.logits if len(self.logits.shape) == 2 else ensembles.judged(self.logits, ids)

    def log_probabilities(self, ids: Tensor, groups: Tensor) -> Tensor:
        """Those that these samples may train. Each expert learns by itself, and the judges teach only the mix."""
        log_p = ops.log_softmax(self.logits)
        if self.experts is None:
            return log_p if len(log_p.shape) == 2 else ensembles.taught(log_p, ids, groups)
        alone = ops.mean(ops.log_softmax(self.experts), axis=2)
        return (ensembles.taught(alone, ids, groups) + ensembles.judged(log_p, ids)) / 2


class Target(NamedTuple):
    """The class probabilities to train each row towards, the row's weight, and the sample that they are of.

    `groups` are equal for copies, and are the `ids` of all other samples.
    """

    classes: Tensor
    weights: Tensor
    ids: Tensor
    groups: Tensor


class TwoHeads(Classifier):
    """Calling it gives class probabilities, and `outputs` gives what both heads are trained on."""

    def __init__(
        self,
        backbone: keras.Model,
        head: surgery.Head | None,
        num_classes: int,
        settings: Settings,
        seed: int,
        **kwargs: Any,
    ) -> None:
        if settings.members > 1 and not isinstance(head, ensembles.Heads):
            if head is not None:
                raise ValueError("An ensemble gets a head for each member. Pass its backbone alone, without any head.")
            head = ensembles.Heads(settings.members, num_classes)
        super().__init__(backbone, head, num_classes, seed + 5, name="network", **kwargs)
        self.settings, self.seed, self.owns_head = settings, seed, head is None

    def pooling_for(self, features: keras.KerasTensor) -> keras.Layer:
        if self.settings.members == 1:
            return super().pooling_for(features)
        ensembles.check_features(self.backbone, features, self.settings.members)
        return layers.Identity()

    def build_heads(self, shape: tuple[int, ...]) -> None:
        super().build_heads(shape)
        width = self.settings.head_width or min(512, max(128, shape[-1]))
        self.settings = dataclasses.replace(self.settings, head_width=width)
        self.hadamard_head = HadamardHead(
            self.num_classes, self.settings.code_length, width=width, seed=self.seed, dtype=self.dtype_policy
        )
        self.hadamard_head.build((None, math.prod(shape[2:]) if len(shape) == 4 else shape[-1]))
        if self.settings.criterion == "single_loss":
            own_head = [self.head] if self.owns_head else []
            self._start_as_in_pytorch([*self.hadamard_head.dense_layers, *own_head])

    def _start_as_in_pytorch(self, dense_layers: Sequence[layers.Dense]) -> None:
        """The paper's rates were chosen for heads that start at about half of Keras's scale."""
        rng = np.random.default_rng(self.seed)
        for dense in dense_layers:
            limit = dense.kernel.shape[0] ** -0.5
            dense.set_weights([rng.uniform(-limit, limit, weight.shape) for weight in dense.weights])

    @property
    def has_one_unit(self) -> bool:
        return self.settings.members == 1 and surgery.class_count(self.head) == 1

    def outputs(self, inputs: Nest, training: bool, shared: bool = False) -> Outputs:
        """Unless `shared`, the Hadamard head's gradient stops short of the backbone."""
        features = self.features(inputs, training)
        coded = features if shared else ops.stop_gradient(ensembles.joint(features))
        experts = features if len(features.shape) == 4 else None
        return Outputs(self._class_logits(features), self.hadamard_head.logits(coded, training), experts)

    def losses_for(self, outputs: Outputs, targets: Sequence[Target]) -> tuple[Tensor, Tensor]:
        """Each row's cross-entropy and its mean bit loss, summed over the targets."""
        head, class_losses, code_losses = self.hadamard_head, 0, 0
        for classes, weights, ids, groups in targets:
            class_losses -= weights * ops.sum(classes * outputs.log_probabilities(ids, groups), axis=1)
            code_losses += weights * ops.mean(head.bit_losses(outputs.code_logits, head.encode(classes)), axis=1)
        return class_losses, code_losses

    def bit_variance(self, outputs: Outputs, given: Tensor) -> Tensor:
        """Of each row's bit losses against its one-hot label. It is small once the Hadamard head has learned that."""
        head, bits = self.hadamard_head, self.hadamard_head.code_length
        losses = head.bit_losses(ops.stop_gradient(outputs.code_logits), head.encode(given))
        return ops.var(losses, axis=1) * bits / (bits - 1)

    def _class_logits(self, features: Tensor) -> Tensor:
        if self.settings.members > 1:
            return self.head(features) / self.settings.temperature
        # From the weights, as the user's own layer may end in a softmax.
        kernel = ops.reshape(ops.cast(self.head.kernel, "float32"), self.head.kernel.shape[-2:])
        logits = ops.matmul(ops.cast(features, "float32"), kernel)
        if self.head.use_bias:
            logits += ops.cast(self.head.bias, "float32")
        if self.has_one_unit:
            logits = ops.concatenate([ops.zeros_like(logits), logits], axis=1)
        return logits / self.settings.temperature

    @property
    def _vote_scale(self) -> float:
        """Turns agreement with a code into logits, so that a perfect match is over 99% sure."""
        return math.log(self.num_classes) + 5

    def call(self, inputs: Nest, training: bool = False) -> Tensor:
        features = self.features(inputs, training)
        if self.settings.predict_with == "classifier":
            return ops.softmax(ensembles.joint(self._class_logits(features)))
        signs = ops.sign(self.hadamard_head.logits(features, training))
        return ops.softmax(self._vote_scale * self.hadamard_head.similarities(signs))

    def calibrated_weights(self) -> list[np.ndarray]:
        """The kernel and bias of a Dense layer whose softmax is the classifier's prediction."""
        if self.settings.members > 1:
            return [w / self.settings.temperature for w in self.head.as_one()]
        kernel = ops.convert_to_numpy(self.head.kernel).reshape(self.head.kernel.shape[-2:])
        weights = [kernel, ops.convert_to_numpy(self.head.bias) if self.head.use_bias else np.zeros(kernel.shape[1])]
        if self.has_one_unit:
            weights = [np.concatenate([np.zeros_like(w), w], axis=-1) for w in weights]
        return [w / self.settings.temperature for w in weights]

    def plain_model(self, inputs: Nest) -> keras.Model:
        """What `call` computes, in stock layers. It shares the backbone."""
        x = self.pool(surgery.for_inference(self.backbone, inputs))
        if len(x.shape) == 4:
            logits = self.head.mixed_plainly(x, 1 / self.settings.temperature)
            return keras.Model(inputs, layers.Softmax(name="jump_probabilities")(logits), name="jump_classifier")
        if self.settings.predict_with == "classifier":
            x, weights = layers.Flatten()(x) if len(x.shape) == 3 else x, self.calibrated_weights()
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
