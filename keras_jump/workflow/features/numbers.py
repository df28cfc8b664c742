"""Features of numbers and dates, in stock Keras layers. Each is fitted to a `sample` of the training rows."""

import keras
import numpy as np
import pandas as pd
from keras import layers, ops

from keras_jump.backend import Tensor

LEAP_CYCLE = pd.date_range("1970-01-01", periods=4 * 365 + 1)  # It repeats from 1901 to 2099.


def scaled(numbers: Tensor, sample: np.ndarray) -> Tensor:
    """Centres on the median, and draws in long tails and outliers. Being missing is a feature of its own."""
    table = pd.DataFrame(np.where(np.isfinite(sample), sample.astype("float32"), np.nan), dtype="float64")
    centre = table.median().fillna(0)
    distances = (table - centre).abs()
    spread = distances.quantile(0.68).where(lambda usual: usual > 0, distances.where(distances > 0).median()).fillna(1)
    present = ops.isfinite(numbers)
    even = layers.Rescaling((1 / spread).tolist(), (-centre / spread).tolist())(numbers)
    features = ops.where(present, ops.arcsinh(even), 0.0)
    if not len(gappy := np.flatnonzero(table.isna().any())):
        return features
    return ops.concatenate([features, 1 - ops.take(ops.cast(present, "float32"), gappy.tolist(), axis=1)], axis=1)


def calendar(count: int) -> keras.Model:
    """From that many dates, as days since 1970: the time of day, the weekday, the day, the month and the year's day."""
    given = keras.Input((count,))
    days = ops.where(ops.isfinite(given), given, 0.0)
    whole, table = ops.floor(days), layers.Embedding(len(LEAP_CYCLE), 3, trainable=False)
    looked_up = table(ops.cast(ops.mod(whole, len(LEAP_CYCLE)), "int32"))
    table.set_weights([np.column_stack([LEAP_CYCLE.day, LEAP_CYCLE.month, LEAP_CYCLE.day_of_year])])
    parts = ops.concatenate([ops.stack([days - whole, ops.mod(whole + 3, 7)], axis=2), looked_up], axis=2)
    return keras.Model(given, layers.Flatten()(parts), name="calendar")


def ramps(numbers: Tensor, sample: np.ndarray, steps: int) -> Tensor:
    """How far each number has come through each of up to `steps` intervals, less the mean of that.

    With those a network can turn sharply at a threshold, as a tree does (Gorishniy, Rubachev and Babenko, 2022).
    """
    edges = [_edges(column, steps) for column in sample.T]
    columns = [place for place, own in enumerate(edges) for _ in own[1:]]
    if steps < 2 or not columns:
        return numbers
    starts, widths = np.concatenate([own[:-1] for own in edges]), np.concatenate([np.diff(own) for own in edges])
    means = ((sample[:: 1 + len(sample) // 2000, columns] - starts) / widths).clip(0, 1).mean(0)
    through = layers.Rescaling((1 / widths).tolist(), (-starts / widths).tolist())(_picked(numbers, columns))
    return layers.Rescaling(1.0, (-means).tolist())(ops.clip(through, 0.0, 1.0))


def _picked(features: Tensor, columns: list[int]) -> Tensor:
    """TensorFlow copies a gathered row in one go, but columns cell by cell, which took a third of a forward pass."""
    return ops.transpose(ops.take(ops.transpose(features), columns, axis=0))


def _edges(column: np.ndarray, steps: int) -> np.ndarray:
    """Quantiles in which a common value counts for less, so that a column of mostly zeros keeps its other steps."""
    values, counts = np.unique(column.round(4), return_counts=True)
    below = np.cumsum(counts**0.3)
    return np.unique(values[np.searchsorted(below, np.linspace(0, below[-1], steps + 1)).clip(max=len(values) - 1)])


def leaves(features: Tensor, sample: np.ndarray, chances: np.ndarray, shape: tuple[int, int], seed: int) -> Tensor:
    """The leaf that a row reaches in each of some random trees, numbered through all of them.

    A tree asks the same question all across a level (a fern: Özuysal, Fua and Lepetit, 2007). No label shapes it.

    Args:
        chances: For each feature, in proportion to which it is asked about.
        shape: The number of trees, and their depth.
    """
    rng, (trees, depth) = np.random.default_rng(seed), shape
    chances = chances * (np.ptp(sample, axis=0) > 0) + 1e-9
    asked = rng.choice(len(chances), trees * depth, p=chances / chances.sum())
    cuts = sample[rng.integers(len(sample), size=(2, len(asked))), asked].mean(0)
    # A cut at a value that rows have would hang on rounding, and one at the largest would ask nothing.
    cuts = np.where(cuts < sample.max(0)[asked], cuts + 1e-3, cuts - 1e-3)
    above = layers.Rescaling(1.0, (-cuts).tolist())(_picked(features, asked.tolist())) > 0
    answers = layers.Rescaling((2.0 ** np.arange(depth)).tolist())(layers.Reshape(shape)(ops.cast(above, "float32")))
    return ops.cast(layers.Rescaling(1.0, (2.0**depth * np.arange(trees)).tolist())(ops.sum(answers, axis=2)), "int32")
