"""One or two plain classifiers, as the baselines train them."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import layers, ops

from keras_jump import surgery
from keras_jump.backend import Nest, Tensor


class Classifier(keras.Layer):
    """A backbone under one Dense layer. Calling it gives logits."""

    def __init__(self, backbone: keras.Model, num_classes: int, seed: int, **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        if surgery.ends_in_probabilities(backbone):
            raise ValueError("This model ends in class probabilities, not features. Pass it without its last layer.")
        self.backbone = backbone
        self.head = layers.Dense(
            num_classes, kernel_initializer=keras.initializers.GlorotUniform(seed), dtype="float32"
        )

    def build_on(self, inputs: Nest) -> None:
        features = self.backbone(inputs)
        self.pool = surgery.pooling_for(features)
        self.pool.name = f"{self.name}_pool"
        self.head.build(self.pool(features).shape)
        self.built = True

    def features(self, inputs: Nest, training: bool = False) -> Tensor:
        return self.pool(self.backbone(inputs, training=training))

    def call(self, inputs: Nest, training: bool = False) -> Tensor:
        return self.head(self.features(inputs, training))


class Networks(keras.Layer):
    """Calling it gives the softmax of the summed logits of the first `voters` members."""

    def __init__(self, backbones: Sequence[keras.Model], num_classes: int, voters: int, seed: int) -> None:
        super().__init__(name="network", autocast=False, dtype="float32")
        self.members = [Classifier(backbone, num_classes, seed + index) for index, backbone in enumerate(backbones)]
        self.voters = voters

    @property
    def backbone(self) -> keras.Model:
        return self.members[0].backbone

    def build_on(self, inputs: Nest) -> None:
        for member in self.members:
            member.build_on(inputs)
        self.built = True

    def check_inputs(self, example: Nest) -> None:
        pass

    def call(self, inputs: Nest, training: bool = False) -> Tensor:
        return ops.softmax(sum(member(inputs, training=training) for member in self.members[: self.voters]))

    def plain_model(self, inputs: Nest) -> keras.Model:
        """What `call` computes, in stock layers. It shares the weights."""
        first, *others = (member.head(member.features(inputs)) for member in self.members[: self.voters])
        return keras.Model(inputs, layers.Softmax(dtype="float32")(sum(others, first)))
