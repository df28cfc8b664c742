"""What the training loop needs from data of any kind."""

import abc
import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from keras_jump.backend import Nest, Tensor
from keras_jump.data.inputs import Rows, take
from keras_jump.data.record import SampleRecord

NO_ID = -1  # For rows that leave no trace: padding, and samples that are judged but not trained on.


class Batch(NamedTuple):
    """What a step receives. Each field has one row a sample."""

    x: Nest
    labels: Tensor
    ids: Tensor
    weights: Tensor  # The user's sample or class weights; 0 for padding.
    shares: Tensor  # One over the size of the whole batch, across all replicas; 0 for padding.


class Decisions(NamedTuple):
    """The samples that a person has reviewed, and the labels that they had before."""

    ids: np.ndarray
    given: np.ndarray


@dataclasses.dataclass(frozen=True)
class EpochPlan:
    """Which samples an epoch trains on, as a mask over the ids.

    Attributes:
        pad: Whether to fill the last batch, so that shapes stay the same as the masks change.
        step: The name of the step that trains on a batch.
        partners: If given, every second row of a batch is drawn from these samples instead.
    """

    train: np.ndarray
    pad: bool = True
    step: str = "train_step"
    partners: np.ndarray | None = None


@dataclasses.dataclass(frozen=True)
class Request:
    """Rows of a source that make one batch. They are loaded late, so a worker loads only its share.

    Attributes:
        index: Positions in `rows`.
        size: The size of the batch. The rest of it is padding, with no weight and no id.
        spare: Other positions to pad with. Repeats of a few rows would give BatchNorm the statistics of those few.
    """

    rows: Rows
    index: np.ndarray
    size: int
    spare: np.ndarray | None = None

    def load(self, positions: np.ndarray, *, keep_sparse: bool = False) -> Batch:
        padded = self.index if self.spare is None else np.concatenate([self.index, self.spare])
        rows, index, real = self.rows, padded.take(positions, mode="wrap"), positions < len(self.index)
        ids, shares = np.where(real, rows.ids[index], NO_ID).astype("int32"), (real / self.size).astype("float32")
        x = take(rows.x, index, keep_sparse=keep_sparse)
        return Batch(x, rows.labels[index], ids, rows.weights[index] * real, shares)


def split(rows: Rows, index: np.ndarray, batch_size: int, *, pad: bool) -> Iterator[Request]:
    for start in range(0, len(index), batch_size):
        part = index[start : start + batch_size]
        size = batch_size if pad else len(part)
        yield Request(rows, part, size, index[start - batch_size : start] if start and len(part) < size else None)


def interleave(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.column_stack([first, second]).ravel()


class Source(abc.ABC):
    """Training data whose labels are known and whose rows have stable ids.

    Attributes:
        record: The samples by id.
        example: A few rows, for shapes, types and the range of values.
        one_hot: Whether the user's labels are one-hot.
        plain_steps: The steps in an epoch of plain Keras training.
        loads_slowly: Whether batches are worth loading in the background.
        groups: For each id, the first id of its group, if the user gave any.
    """

    record: SampleRecord
    example: Rows
    one_hot: bool
    batch_size: int
    plain_steps: int
    loads_slowly = False
    decisions: Decisions | None = None
    groups: np.ndarray | None = None

    def trained_a_batch(self, plan: EpochPlan) -> int:
        """How many of the samples in `plan.train` a batch holds."""
        return self.batch_size if plan.partners is None else max(1, self.batch_size // 2)

    @abc.abstractmethod
    def count_steps(self, plan: EpochPlan) -> int:
        """The training steps that `epoch` will give."""

    @abc.abstractmethod
    def epoch(self, plan: EpochPlan, rng: np.random.Generator) -> Iterator[Request]:
        """An epoch's batches."""

    @abc.abstractmethod
    def sweep(self) -> Iterator[Request]:
        """Full batches of all the samples."""

    @abc.abstractmethod
    def retain(self, ids: np.ndarray) -> None:
        """Announces the ids that `lookup` will be asked for after each epoch."""

    @abc.abstractmethod
    def lookup(self, ids: np.ndarray) -> Iterator[Request]:
        """Full batches of those of the retained `ids` that are at hand."""

    def close(self) -> None:  # noqa: B027
        """Stops any background loading."""
