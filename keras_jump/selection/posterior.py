"""From beliefs and given labels to the noise between classes and each sample's true class."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from keras_jump.engine.table import Columns

SHARPNESS = 1.5  # Where classes are counted, beliefs are raised to this power, to follow the predicted class.
SLACK = 0.3  # A class may fall `SLACK / C` short of its aim: the fewer the classes, the more noise skews their shares.
ROUNDS = 8
# A pair of classes mixed up this often, relative to the right label, is partly and then wholly put down to noise.
PARTLY_NOISE, WHOLLY_NOISE = 0.1, 0.4
OUTVOTED = 1.5


@dataclasses.dataclass(frozen=True)
class Beliefs:
    """For each of some samples, a few candidate classes with the given label first, or class 0 if it has none.

    Attributes:
        classes: `(candidates, samples)` class numbers.
        probabilities: Their probabilities, whose sum may fall short of 1.
    """

    classes: np.ndarray
    probabilities: np.ndarray
    num_classes: int

    @classmethod
    def of(cls, columns: Columns, labels: np.ndarray, num_classes: int, rows: Any = ...) -> "Beliefs":
        classes = np.vstack([labels[rows].clip(0), columns["rivals"][rows].T.astype("int64")])
        probabilities = np.vstack([columns["belief"][rows], columns["rival_belief"][rows].T])
        return cls(np.ascontiguousarray(classes), np.ascontiguousarray(probabilities).clip(1e-9), num_classes)

    @property
    def labels(self) -> np.ndarray:
        return np.asarray(self.classes[0])

    @property
    def rest(self) -> np.ndarray:
        """The probability of all the classes that are not candidates."""
        return np.asarray((1 - self.probabilities.sum(0)).clip(0))

    @property
    def likeliest(self) -> tuple[np.ndarray, np.ndarray]:
        """Each sample's likeliest class, and its probability."""
        return np.take_along_axis(self.classes, self.probabilities.argmax(0)[None], 0)[0], self.probabilities.max(0)

    def dense(self) -> np.ndarray:
        """The probabilities of all classes, `(samples, classes)`."""
        others = max(1, self.num_classes - len(self.classes))
        whole = np.repeat(self.rest.astype("float64")[:, None] / others, self.num_classes, axis=1)
        np.put_along_axis(whole, self.classes.T, self.probabilities.T, axis=1)
        return np.asarray(whole / whole.sum(axis=1, keepdims=True))

    def unsmoothed(self, smoothing: float) -> "Beliefs":
        """Takes off what label smoothing gave every class, leaving each at least a tenth of what it had."""
        floor = smoothing * self.label_shares().astype("float32")[self.classes]
        kept = np.maximum(self.probabilities - floor, 0.1 * self.probabilities)
        rest = np.maximum(self.rest - (smoothing - floor.sum(0)), 0.1 * self.rest)
        return dataclasses.replace(self, probabilities=kept / (kept.sum(0) + rest))

    def sharpened(self, power: float) -> "Beliefs":
        others = max(1, self.num_classes - len(self.classes))
        raised = (self.probabilities**power).clip(1e-20)
        return dataclasses.replace(
            self, probabilities=raised / (raised.sum(0) + others * (self.rest / others) ** power)
        )

    def label_shares(self) -> np.ndarray:
        return np.bincount(self.labels, minlength=self.num_classes) / len(self.labels)

    def class_shares(self, weights: np.ndarray) -> np.ndarray:
        """Each class's share of the samples, when every sample is divided among its candidates by `weights`."""
        parts = (weights / weights.sum(0)).ravel()
        return np.bincount(self.classes.ravel(), parts, self.num_classes) / len(self.labels)

    def balanced(self, estimated_shares: np.ndarray) -> "Beliefs":
        """Lifts the classes that are predicted too seldom, which keeps them from dying.

        The aim is the geometric mean of the label shares and the last estimate of the true ones, if any.
        The labels alone are skewed by the noise, and the estimate alone can drift until a class is gone.
        """
        shares = self.label_shares()
        if estimated_shares.any():
            shares = np.sqrt(shares * (estimated_shares + 0.01 * shares))
            shares /= shares.sum()
        return self.lifted(shares)

    def lifted(self, shares: np.ndarray) -> "Beliefs":
        """Lifts each class until it has nearly its share of the samples."""
        sharp, lift = self.probabilities**SHARPNESS, np.ones(self.num_classes, "float32")
        for _ in range(ROUNDS):
            shortfall = (
                (1 - SLACK / self.num_classes) * shares / (self.class_shares(sharp * lift[self.classes]) + 1e-12)
            )
            lift = np.clip(lift * shortfall, 1, 1e6).astype("float32")
        lifted = self.probabilities * (lift ** (1 / SHARPNESS))[self.classes]
        return dataclasses.replace(self, probabilities=lifted / (lifted.sum(0) + self.rest))


class NoiseModel:
    """The chance `T[k, y]` that a sample of class `k` is labelled `y`.

    Only the pairs that occur among the candidates are kept, so the cost does not grow with
    the square of the number of classes.
    """

    def __init__(self, beliefs: Beliefs) -> None:
        self.beliefs = beliefs
        pair_of, pairs = pd.factorize((beliefs.classes * beliefs.num_classes + beliefs.labels).ravel())
        self.pair_of = pair_of.reshape(beliefs.classes.shape)
        self.true_classes, self.given_labels = np.divmod(pairs, beliefs.num_classes)
        self.label_shares = beliefs.label_shares()
        self.fit(np.arange(len(beliefs.classes))[:, None] == beliefs.probabilities.argmax(0))

    def count(self, weights: np.ndarray) -> np.ndarray:
        """The sum, for each pair, of `(candidates, samples)` weights."""
        return np.bincount(self.pair_of.ravel(), weights.ravel(), len(self.true_classes))

    def fit(self, weights: np.ndarray) -> None:
        """Estimates `T` from how much of each sample is taken to belong to each candidate."""
        counts, num_classes = self.count(weights), self.beliefs.num_classes
        same = self.true_classes == self.given_labels
        agreement = (counts[same].sum() + 0.5) / (counts.sum() + 1)
        # Each class also counts C made-up samples, with the overall noise spread by label frequency.
        others = np.maximum(1 - self.label_shares[self.true_classes], 1e-9)
        usual = np.where(same, agreement, (1 - agreement) * self.label_shares[self.given_labels] / others)
        totals = np.bincount(self.true_classes, counts, num_classes)[self.true_classes]
        self.transitions = ((counts + num_classes * usual) / (totals + num_classes)).astype("float32")
        self.stray = (1 - agreement) * self.label_shares[self.beliefs.labels]

    def _against_right_label(self) -> np.ndarray:
        """`T[k, y] / T[k, k]` for each pair."""
        same, diagonal = self.true_classes == self.given_labels, np.ones(self.beliefs.num_classes, "float32")
        diagonal[self.true_classes[same]] = self.transitions[same]
        return np.asarray(self.transitions / diagonal[self.true_classes])

    def misread(self) -> np.ndarray:
        """The samples whose label is far commoner, among those predicted alike, than the predicted class.

        Noise is taken never to outvote the truth, so there it is the network that is wrong.
        """
        predicted_pair = np.take_along_axis(self.pair_of, self.beliefs.probabilities.argmax(0)[None], 0)[0]
        return np.asarray(self._against_right_label()[predicted_pair] > OUTVOTED)

    def discount_confusion(self) -> None:
        """Takes the network's own mistakes out of `T`, with one step of expectation-maximisation.

        Frequent pairs keep their counts: after warm-up the beliefs have learned such noise, and would explain it away.
        """
        counted, same = self.transitions, self.true_classes == self.given_labels
        credit = np.interp(self._against_right_label(), (PARTLY_NOISE, WHOLLY_NOISE), (0, 1))
        self.fit(self.posterior(self.beliefs.sharpened(SHARPNESS)))
        self.transitions = np.maximum(self.transitions, credit * counted * ~same).astype("float32")

    def likelihoods(self) -> np.ndarray:
        """`T[candidate, given label]`, as `(candidates, samples)`."""
        return np.asarray(self.transitions[self.pair_of])

    def posterior(self, beliefs: Beliefs | None = None) -> np.ndarray:
        """The chance that each candidate is the sample's true class, given its label too."""
        beliefs = beliefs or self.beliefs
        joint = beliefs.probabilities * self.likelihoods()
        return np.asarray(joint / (joint.sum(0) + beliefs.rest * self.stray), "float32")
