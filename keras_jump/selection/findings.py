"""Which labels to fix, and how noisy the data is."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pandas as pd

from keras_jump.data.labels import ClassName
from keras_jump.selection.posterior import Beliefs, NoiseModel


@dataclasses.dataclass(frozen=True)
class Findings:
    """For each of some samples, the chance of each candidate being its true class.

    Attributes:
        chances: `(candidates, samples)`, for the candidates of `beliefs`. The given label is first.
        issues: Whether the label is taken to be wrong.
    """

    beliefs: Beliefs
    chances: np.ndarray
    issues: np.ndarray

    @classmethod
    def estimate(cls, beliefs: Beliefs, smoothing: float, class_shares: np.ndarray) -> "Findings":
        """Bayes' rule, with the noise between classes estimated from the same samples."""
        noise = NoiseModel(beliefs)
        chances = noise.posterior()
        return cls(beliefs, chances, chances[0] < 0.5)

    def confirm(self, confirmed: np.ndarray) -> "Findings":
        """The same, with some labels known to be right."""
        certain = np.arange(len(self.chances))[:, None] == 0
        return Findings(self.beliefs, np.where(confirmed, certain, self.chances), self.issues & ~confirmed)

    def decided(self, issues: np.ndarray) -> "Findings":
        """The same ranking, with another rule's verdicts."""
        return dataclasses.replace(self, issues=issues)

    @property
    def predicted_labels(self) -> np.ndarray:
        return np.where(self.issues, self.beliefs.best(np.vstack([0 * self.chances[0] - 1, self.chances[1:]])), self.beliefs.labels)

    @property
    def noise_rate(self) -> float:
        return float(1 - self.chances[0].mean(dtype="float64"))

    def noise_matrix(self) -> np.ndarray:
        """Row `k`, column `y`: the share of class `k`'s samples that are labelled `y`."""
        size, classes = self.beliefs.num_classes, self.beliefs.classes
        # What no candidate accounts for goes to the rivals, so that the matrix implies the same noise rate.
        rivals = self.chances[1:] + 1e-12
        weights = np.vstack([self.chances[0], rivals * (1 - self.chances[0]).clip(0) / rivals.sum(0)])
        totals = np.bincount(classes.ravel(), weights.ravel(), size)
        matrix = np.zeros((size, size))
        np.add.at(matrix, (classes, self.beliefs.labels), weights / np.maximum(totals, 1e-12)[classes])
        absent = np.flatnonzero(totals < 1e-9)
        matrix[absent], matrix[absent, absent] = 0, 1
        return matrix

    def table(self, ids: Sequence[str] | np.ndarray, class_names: Sequence[ClassName]) -> pd.DataFrame:
        names = pd.Index(class_names)
        report = pd.DataFrame(
            {
                "id": ids,
                "given_label": names[self.beliefs.labels],
                "predicted_label": names[self.predicted_labels],
                "label_quality": self.chances[0].clip(0, 1).astype("float64"),
                "is_label_issue": self.issues,
            }
        )
        order = np.lexsort((self.beliefs.probabilities[0], report["label_quality"], ~self.issues))
        return report.iloc[order].reset_index(drop=True)
