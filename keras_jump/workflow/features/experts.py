"""The usual model for rows: several kinds of small model, weighed by how well each does on rows that it never saw."""

from typing import Any

import keras
import numpy as np
import pandas as pd
from keras import layers, ops

from keras_jump import backbones, backend
from keras_jump.backend import Tensor
from keras_jump.workflow.console import Console
from keras_jump.workflow.features import numbers, texts
from keras_jump.workflow.features.encoders import Encoder
from keras_jump.workflow.features.likeness import Vectors, side_by_side
from keras_jump.workflow.features.plan import Learner
from keras_jump.workflow.features.tables import SAMPLE_ROWS, TableInputs, Tables, VectorInputs
from keras_jump.workflow.reading.samples import Samples

LEARNING_RATE, LARGEST_BATCH = 2e-3, 256
WEIGHTS = 2_000_000  # In one expert, for all members. A step takes as long as there are weights.
FEWEST_TERMS, MOST_TERMS, TERMS_BESIDE_NUMBERS = 4000, 30_000, 500
ONE_HOT = 100  # Of a column's commonest categories. All of them have a weight in the additive expert.
TREES, DEEPEST = 128, 9


class Experts(Tables):
    """`front` gives named blocks of features, and each expert makes logits of some, for each member."""

    def __init__(
        self, inputs: TableInputs | VectorInputs, samples: Samples, encoder: Encoder | None, console: Console
    ) -> None:
        super().__init__(inputs, samples, encoder.name if encoder else "ensemble", console)
        self.encoder, self.text_keys = encoder, self.keys_of("text")
        blocks = {"numbers": self.scaled_numbers(), "categories": self._category_numbers()}
        blocks = {name: block for name, block in blocks.items() if block is not None}
        kinds = ["two MLPs", "an additive model", "random trees"] if blocks else []
        logits = self.members * len(pd.unique(samples.labels)) * max(1, len(self.text_keys))
        most = int(np.clip(WEIGHTS // logits, FEWEST_TERMS, MOST_TERMS))
        for key in self.text_keys:
            blocks[f"words_{key}"] = texts.words(self.raw[key], self.sample[key], most)
            blocks[f"pieces_{key}"] = texts.pieces(self.raw[key], self.sample[key], most)
        self.unencoded = keras.Model(self.raw, dict(blocks))
        for key in self.text_keys if encoder else ():
            assert encoder is not None
            blocks[f"meaning_{key}"] = encoder.meaning(self.raw[key])
        self.front = keras.Model(self.raw, blocks, name="preprocessing")
        kinds += ["words", "pieces of words"] * bool(self.text_keys) + ([f"{encoder.name}, frozen"] if encoder else [])
        console.fact("Backbone", f"an ensemble of {', '.join(kinds)}")

    def _category_numbers(self) -> Tensor | None:
        """`(batch, columns)`: each cell's place among its column's categories, from 1 for the commonest, or else 0."""
        places = []
        for key in self.keys_of("category"):
            counts = pd.Series(self.sample[key]).value_counts().reindex(self.columns[key].categories, fill_value=0)
            by_frequency = counts.sort_values(ascending=False, kind="stable").index
            places.append(ops.cast(layers.StringLookup(vocabulary=list(by_frequency))(self.raw[key]), "int32"))
        return ops.stack(places, axis=1) if places else None

    def features(self, samples: Samples, console: Console) -> dict[str, Any]:
        values, sparse = self.values_of(samples), set(self.unencoded.output) - {"numbers", "categories"}
        blocks = self.computed(self.unencoded, values, list(sparse))
        if self.encoder:
            blocks |= {f"meaning_{key}": self.encoder.features(values[key], console) for key in self.text_keys}
        return blocks

    def vectors(self, x: Any) -> tuple[Vectors, Vectors]:
        from sklearn.preprocessing import OneHotEncoder, normalize

        pieces = [x[f"pieces_{key}"] for key in self.text_keys]
        blocks = [normalize(x[f"meaning_{key}"]) for key in self.text_keys] if self.encoder else [*pieces]
        if "numbers" in x:
            blocks.append(x["numbers"])
        if "categories" in x:
            blocks.append(OneHotEncoder(dtype="float32").fit_transform(x["categories"].clip(max=ONE_HOT)))
        return (topics := side_by_side(blocks)), side_by_side(pieces) if pieces else topics

    def learner(self, x: Any, num_classes: int, seed: int, start: keras.Model | None) -> Learner:
        keras.utils.set_random_seed(seed)
        # Beside cells, an MLP takes a slice of the words, which only a dense tensor has.
        sparse = ("pieces_",) if x.keys() & {"numbers", "categories"} else ("pieces_", "words_")
        inputs = {
            name: keras.Input(block.shape[1:], dtype=block.dtype.name, sparse=name.startswith(sparse), name=name)
            for name, block in x.items()
        }
        make, experts = _Logits(self.members, num_classes), []
        if cells := {name: inputs[name] for name in ("numbers", "categories") if name in x}:
            sample = {name: x[name][:: 1 + 5 * len(x[name]) // SAMPLE_ROWS] for name in cells}
            common = [inputs[f"words_{key}"][:, :TERMS_BESIDE_NUMBERS] for key in self.text_keys]
            experts += self._on_cells(cells, sample, common, make, seed)
        for key in self.text_keys:
            experts += [make.linear(inputs[f"{block}_{key}"], pace=15) for block in ("words", "pieces")]
            if (vectors := x.get(f"meaning_{key}")) is not None:
                scaling = layers.Normalization(mean=vectors.mean(0), variance=vectors.var(0) + 1e-3 * vectors.var())
                experts.append(make.linear(layers.Dropout(0.3)(scaling(inputs[f"meaning_{key}"])), pace=0.7))
        backbone = keras.Model(inputs, ops.stack(experts, axis=2), name="experts")
        options = {"members": self.members, "head_width": 32}
        return Learner(backbone, LEARNING_RATE, options, largest_batch=LARGEST_BATCH)

    def _on_cells(
        self, cells: dict[str, Tensor], sample: dict[str, np.ndarray], words: list[Tensor], make: "_Logits", seed: int
    ) -> list[Tensor]:
        """The experts on numbers and categories. With `words`, one more can learn how those bear on each other."""
        plain, ramped, additive, width = [], [], [], 0
        if "numbers" in cells:
            width = (scaled := cells["numbers"]).shape[1]
            coarse, fine = (
                numbers.ramps(scaled, sample["numbers"], min(steps, in_all // width))
                for steps, in_all in ((16, 512), (48, 2048))
            )
            plain, ramped = [scaled], [coarse] if coarse is not scaled else []
            additive.append(make.linear(fine, pace=40 / (200 + fine.shape[1]) ** 0.5))
        if "categories" in cells:
            places = cells["categories"]
            sizes = [1 + len(self.columns[key].categories) for key in self.keys_of("category")]
            plain += [ops.one_hot(places[:, i], min(size, ONE_HOT), dtype="float32") for i, size in enumerate(sizes)]
            in_all = layers.Rescaling(1.0, np.cumsum([0.0, *sizes[:-1]]).tolist())(ops.cast(places, "float32"))
            additive.append(make.summed(ops.cast(in_all, "int32"), sum(sizes), pace=4))
        joined = ops.concatenate(plain, axis=1)
        values = ops.convert_to_numpy(keras.Model(cells, joined * 1.0)(sample))
        chances = np.r_[np.ones(width), 2 * values[:, width:].var(0)]
        depth = int(np.clip(np.log2(WEIGHTS / TREES / make.members / make.classes), 2, DEEPEST))
        leaves = numbers.leaves(joined, values, chances, (TREES, depth), seed)
        return [
            *(make.mlp(ops.concatenate([joined, *more], axis=1)) for more in ([], *filter(None, (ramped, words)))),
            sum(additive[1:], additive[0]),
            make.summed(leaves, TREES * 2**depth, pace=0.8),
        ]


class _Logits:
    """Makes `(batch, members, classes)` logits that start at 0, from members that share no weight.

    Adam moves every weight alike, so `pace` is what gives an expert a learning rate of its own.
    """

    def __init__(self, members: int, classes: int) -> None:
        self.members, self.classes, self.mlps = members, classes, 0

    def linear(self, features: Tensor, pace: float) -> Tensor:
        return pace * backend.multiplying_sparsely(self._dense("bi,imc->bmc"))(features)

    def mlp(self, features: Tensor) -> Tensor:
        hidden = backbones.ensemble(features.shape[1:], self.members)
        self.mlps += 1
        hidden.name = f"mlp_{self.mlps}"
        return 0.5 * self._dense("bmi,imc->bmc")(hidden(features))

    def summed(self, places: Tensor, size: int, pace: float) -> Tensor:
        """A linear model of features that are 1 at these places, and 0 at the rest."""
        rows = layers.Embedding(size, self.members * self.classes, "zeros")(places)
        return pace * layers.Reshape((self.members, self.classes))(ops.sum(rows, axis=1))

    def _dense(self, equation: str) -> keras.Layer:
        return layers.EinsumDense(equation, (self.members, self.classes), bias_axes="mc", kernel_initializer="zeros")
