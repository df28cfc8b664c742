"""What the network believes each sample's class to be, in a few numbers whatever the number of classes."""

import dataclasses
from typing import Any, Self

import numpy as np
from keras import ops

from keras_jump.backend import Tensor
from keras_jump.engine.table import Columns, TableRows

RIVALS = 5  # Other classes that are remembered by name for each sample.
TINY = 1e-12


def blank_row(num_classes: int) -> dict[str, np.ndarray]:
    """A `belief` of 0 marks a sample that has not been judged."""
    rivals = np.zeros(min(RIVALS, num_classes - 1), "float32")
    return {"belief": np.zeros((), "float32"), "rivals": rivals, "rival_belief": rivals}


def as_rows(probabilities: Tensor, given: Tensor) -> TableRows:
    """In a step: `(batch, classes)` probabilities as the table holds them. `given` is the one-hot label."""
    rival_belief, rivals = ops.top_k(probabilities - 2 * given, min(RIVALS, given.shape[1] - 1))
    belief = ops.maximum(ops.sum(probabilities * given, axis=1), TINY)
    return {"belief": belief, "rivals": ops.cast(rivals, "float32"), "rival_belief": rival_belief}


def _band_sizes(num_classes: int) -> np.ndarray:
    """The classes that are no candidates fall into groups, from the likeliest. Each is twice the one before."""
    others = max(0, num_classes - 1 - RIVALS)
    return np.diff(np.unique(np.minimum(2 ** np.arange(others.bit_length() + 2) * 2 - 2, others)))


def bands(num_classes: int) -> np.ndarray:
    """The number of classes that each band stands for: the upper halves of those groups, and then the lower."""
    return np.tile(_band_sizes(num_classes) / 2, 2)


def band_beliefs(probabilities: Tensor, given: Tensor) -> TableRows:
    """In a step: a belief for each of the `bands`.

    A group's two have its mean and its geometric mean. One belief for all would be right at one sharpness only, and the
    fit would make up noise to get to another.
    """
    sizes = _band_sizes(given.shape[1])
    if not len(sizes):
        return {}
    ranked = ops.maximum(ops.top_k(probabilities - 2 * given, given.shape[1] - 1)[0][:, RIVALS:], TINY)
    averaging = np.repeat(np.diag(1 / sizes), sizes, axis=0).astype("float32")
    mean, geometric = ops.matmul(ranked, averaging), ops.exp(ops.matmul(ops.log(ranked), averaging))
    upper = mean + ops.sqrt(ops.relu(mean**2 - geometric**2))
    return {"bands": ops.concatenate([upper, geometric**2 / upper], axis=1)}


def from_rows(stored: TableRows, given: Tensor) -> Tensor:
    """Undoes `as_rows`."""
    num_classes, rivals = given.shape[1], stored["rivals"].shape[1]
    rest = (1 - stored["belief"] - ops.sum(stored["rival_belief"], axis=1))[:, None] / max(1, num_classes - 1 - rivals)
    listed = ops.one_hot(ops.cast(stored["rivals"], "int32"), num_classes, dtype="float32")
    others = rest + ops.sum(listed * (stored["rival_belief"] - rest)[:, :, None], axis=1)
    return ops.where(given > 0, stored["belief"][:, None], others)


@dataclasses.dataclass(frozen=True)
class Evidence:
    """For each of some samples, its *candidates*: the given label (or class 0 if it has none), and then its rivals.

    Attributes:
        classes: `(candidates, samples)` class numbers.
        scores: Their log-probabilities, and then a row for each of the `bands`. They need not be normalised.
    """

    classes: np.ndarray
    scores: np.ndarray
    num_classes: int

    @classmethod
    def of(cls, columns: Columns, labels: np.ndarray, num_classes: int) -> Self:
        """The table keeps no bands, so for its columns the other classes share evenly what is left."""
        classes = np.vstack([labels.clip(0), columns["rivals"].T.astype("int64")])
        listed, sizes = np.vstack([columns["belief"], columns["rival_belief"].T]), bands(num_classes)
        # Rounding can leave more than the last rival has, which no other class can have.
        even = np.minimum((1 - listed.sum(0)).clip(1e-7) / max(1, sizes.sum()), listed[-1])
        rest = columns["bands"].T if "bands" in columns else np.tile(even, (len(sizes), 1))
        scores = np.log(np.vstack([listed, rest]).clip(TINY), dtype="float32")
        return cls(np.ascontiguousarray(classes), np.ascontiguousarray(scores), num_classes)

    def __len__(self) -> int:
        return int(self.classes.shape[1])

    def __getitem__(self, samples: Any) -> Self:
        classes, scores = (np.ascontiguousarray(part[:, samples]) for part in (self.classes, self.scores))
        return type(self)(classes, scores, self.num_classes)

    @property
    def labels(self) -> np.ndarray:
        return np.asarray(self.classes[0])

    @property
    def others(self) -> int:
        """The number of classes that are not candidates."""
        return self.num_classes - len(self.classes)

    @property
    def candidates(self) -> slice:
        return slice(len(self.classes))

    @property
    def rest(self) -> slice:
        return slice(len(self.classes), None)

    def normalised(self, scores: np.ndarray) -> np.ndarray:
        """Probabilities from scores like ours. A band's is that of all its classes together."""
        weights = np.exp(scores - scores.max(0))
        weights[self.rest] *= bands(self.num_classes)[:, None].astype(weights.dtype)
        return np.asarray(weights / weights.sum(0))

    def totals(self) -> np.ndarray:
        """The sum of all samples' beliefs in each class."""
        probabilities = self.normalised(self.scores)
        each_other = probabilities[self.rest].sum(0) / max(1, self.others)
        above = np.bincount(
            self.classes.ravel(), (probabilities[self.candidates] - each_other).ravel(), self.num_classes
        )
        return np.asarray((above + each_other.sum()).clip(0))

    def lowered(self, by: np.ndarray) -> Self:
        """The same, with this much taken off each label's score."""
        return dataclasses.replace(self, scores=np.vstack([self.scores[0] - by, self.scores[1:]], dtype="float32"))

    def relabelled(self, labels: np.ndarray) -> Self:
        """The same beliefs, of samples that have these labels."""
        dense, rows = self.dense(), np.arange(len(self))
        belief, dense[rows, labels] = dense[rows, labels], -1
        rivals = np.argsort(-dense, axis=1)[:, : len(self.classes) - 1]
        columns = {"belief": belief, "rivals": rivals, "rival_belief": np.take_along_axis(dense, rivals, 1)}
        return self.of(columns, labels, self.num_classes)

    def levelled(self) -> Self:
        """The same, with every sample's scores spread equally widely."""
        counts = np.r_[np.ones(len(self.classes)), bands(self.num_classes)]
        centred = self.scores - np.average(self.scores, 0, counts)
        spread = np.sqrt(np.average(centred**2, 0, counts) + TINY)
        return dataclasses.replace(self, scores=(centred / spread).astype("float32"))

    def dense(self) -> np.ndarray:
        """The probabilities of all classes, `(samples, classes)`."""
        probabilities = self.normalised(self.scores.astype("float64"))
        each_other = probabilities[self.rest].sum(0) / max(1, self.others)
        whole = np.repeat(each_other[:, None], self.num_classes, axis=1)
        np.put_along_axis(whole, self.classes.T, probabilities[self.candidates].T, axis=1)
        return whole
