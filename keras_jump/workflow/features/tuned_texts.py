"""A text encoder that is fine-tuned."""

from typing import Any

import keras
import numpy as np
from keras import layers

from keras_jump.workflow.console import Console
from keras_jump.workflow.features.encoders import Encoder
from keras_jump.workflow.features.plan import Learner, fine_tuner, probe_learner
from keras_jump.workflow.features.tables import TableInputs, Tables
from keras_jump.workflow.reading.samples import Samples


class _Probe(Tables):
    """A linear classifier on the frozen encoder's features."""

    def __init__(self, inputs: TableInputs, samples: Samples, encoder: Encoder) -> None:
        super().__init__(inputs, samples, encoder.name, Console(False))
        self.encoder = encoder

    def features(self, samples: Samples, console: Console) -> np.ndarray:
        (strings,) = self.values_of(samples).values()
        return np.asarray(self.encoder.features(strings, console))

    def learner(self, x: Any, num_classes: int, seed: int, start: keras.Model | None) -> Learner:
        return probe_learner(x, num_classes, seed, self.members)


class TunedText(Tables):
    """`front` gives as many tokens as the longest training text has."""

    heavy = True

    def __init__(self, inputs: TableInputs, samples: Samples, encoder: Encoder, console: Console) -> None:
        if [column.kind for column in inputs.columns] != ["text"]:
            raise ValueError("--fine-tune takes one column, of text. Leave it out, or the others with --ignore-column.")
        super().__init__(inputs, samples, encoder.name, Console(False))
        self.encoder, self.first_stage = encoder, _Probe(inputs, samples, encoder)
        self.length = encoder.trimmed(encoder.tokenized(*self.sample.values())).shape[1]
        tokens = layers.Identity()(encoder.tokens(*self.raw.values())[:, : self.length])
        self.front = keras.Model(self.raw, tokens, name="preprocessing")
        console.fact("Preprocessing", f"text as up to {self.length} tokens")
        console.fact("Backbone", f"{encoder.name}, pretrained, fine-tuned")

    def features(self, samples: Samples, console: Console) -> np.ndarray:
        return self.encoder.tokenized(*self.values_of(samples).values())[:, : self.length]

    def learner(self, x: Any, num_classes: int, seed: int, start: keras.Model | None) -> Learner:
        assert start is not None
        return fine_tuner(self.encoder.network, start, num_classes)
