"""Pretrained text encoders, from KerasHub."""

import importlib.util
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_jump.backend import Tensor
from keras_jump.data.inputs import batches
from keras_jump.workflow.console import Console
from keras_jump.workflow.features import pretrained
from keras_jump.workflow.features.feature_cache import FeatureCache

MINI_LM = "hf://sentence-transformers/all-MiniLM-L6-v2"
MOST_TOKENS, TOKEN_STEP = 128, 8


def default_name() -> str | None:
    return MINI_LM if importlib.util.find_spec("keras_hub") else None


class Encoder:
    """`tokens` turns strings into token numbers, and `network` those into the mean of their last layer's vectors."""

    def __init__(self, name: str) -> None:
        models = pretrained.import_hub().models
        with pretrained.downloading(name):
            backbone = models.Backbone.from_preset(name)
        if not isinstance(backbone.input, dict) or not {"token_ids", "padding_mask"} <= set(backbone.input):
            raise ValueError(f"{name} is not an encoder of text. Choose another --backbone, such as {MINI_LM}.")
        with pretrained.downloading(name):
            self.tokenizer = models.Tokenizer.from_preset(name, sequence_length=MOST_TOKENS - 2)
        self.name, self.padding = name, self.tokenizer.pad_token_id
        ids = keras.Input((None,), dtype="int32")
        present = ops.cast(ops.not_equal(ids, self.padding), "int32")
        given = {"token_ids": ids, "padding_mask": present, "segment_ids": 0 * ids}
        outputs = backbone({key: given[key] for key in backbone.input})
        vectors = outputs["sequence_output"] if isinstance(outputs, dict) else outputs
        weights = ops.expand_dims(ops.cast(present, "float32"), 2)
        mean = ops.sum(vectors * weights, axis=1) / ops.sum(weights, axis=1)
        self.network = keras.Model(ids, mean, name="pretrained")
        text = keras.Input((), dtype="string")
        self.tokens = keras.Model(text, self._between_marks(self.tokenizer(text)), name="tokens")
        self.cache = FeatureCache(self.network, "tokens", self.trimmed)

    def _between_marks(self, tokens: Tensor) -> Tensor:
        """KerasHub's own packer cannot be a part of a saved model."""
        start = 0 * tokens[:, :1] + self.tokenizer.start_token_id
        ids = ops.concatenate([start, tokens, 0 * start + self.padding], axis=1)
        is_padding = ops.cast(ops.equal(ids, self.padding), "int32")
        is_end = ops.cast(ops.equal(ops.cumsum(is_padding, axis=1), 1), "int32") * is_padding
        return ids + is_end * (self.tokenizer.end_token_id - self.padding)

    def meaning(self, text: Tensor) -> Tensor:
        """For a saved model, which then spends no work on padding that the whole batch has."""
        ids = self.tokens(text)
        in_use = ops.nonzero(ops.any(ops.not_equal(ids, self.padding), axis=0))[0]
        return self.network(ops.take(ids, in_use, axis=1))

    def tokenized(self, strings: np.ndarray) -> np.ndarray:
        return np.concatenate([self.tokens.predict_on_batch(part) for part in batches(strings, len(strings), 2048)])

    def trimmed(self, ids: np.ndarray) -> np.ndarray:
        """Without the padding that no row needs. Few lengths occur, as each may be compiled."""
        return ids[:, : TOKEN_STEP * int(np.ceil((ids != self.padding).sum(1).max() / TOKEN_STEP))]

    def features(self, strings: np.ndarray, console: Console) -> Any:
        """Texts of like length go together, so that little of the work is padding."""
        ids = self.tokenized(strings)
        order = np.argsort((ids != self.padding).sum(1), kind="stable")
        return self.cache.features(ids[order], console)[np.argsort(order)]
