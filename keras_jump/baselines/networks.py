"""One or two plain classifiers, as the baselines train them."""

from collections.abc import Sequence

import keras
from keras import layers, ops

from keras_jump.backend import Nest, Tensor
from keras_jump.engine.network import Classifier


class Networks(keras.Layer):
    """Calling it gives the softmax of the summed logits of the first `voters` members."""

    def __init__(self, backbones: Sequence[keras.Model], num_classes: int, voters: int, seed: int) -> None:
        super().__init__(name="network", autocast=False, dtype="float32")
        self.members = [Classifier(body, None, num_classes, seed + index) for index, body in enumerate(backbones)]
        self.voters = voters

    @property
    def backbone(self) -> keras.Model:
        return self.members[0].backbone

    def build_on(self, inputs: Nest) -> None:
        for member in self.members:
            member.build_on(inputs)
        self.built = True

    def check_inputs(self, example: Nest) -> None:
        self.members[0].check_inputs(example)

    def call(self, inputs: Nest, training: bool = False) -> Tensor:
        return ops.softmax(sum(member(inputs, training=training) for member in self.members[: self.voters]))

    def plain_model(self, inputs: Nest) -> keras.Model:
        """What `call` computes, in stock layers. It shares the weights."""
        first, *others = (member.head(member.features(inputs)) for member in self.members[: self.voters])
        return keras.Model(inputs, layers.Softmax(dtype="float32")(sum(others, first)))
