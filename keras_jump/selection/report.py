"""Which labels to fix, and how noisy the data is."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pandas as pd

from keras_jump.data.labels import ClassName
from keras_jump.engine.table import Columns
from keras_jump.selection.evidence import TINY, Evidence
from keras_jump.selection.noise_model import Explanation


def likeliest_rival(explained: Explanation) -> np.ndarray:
    """For each sample, the row of the likeliest class other than its label."""
    return np.asarray((explained.posterior[1:] + TINY * explained.in_candidates[1:]).argmax(0)[None] + 1)


def conclusions(evidence: Evidence, explained: Explanation) -> Columns:
    """The columns that a report is made of. The table keeps them, so that a saved run keeps its report."""
    suggested = np.take_along_axis(evidence.classes, likeliest_rival(explained), 0)[0]
    return {"quality": explained.posterior[0].clip(0, 1), "suggested": suggested}


@dataclasses.dataclass(frozen=True)
class Report:
    """A row for each of some samples.

    Attributes:
        quality: The chance that the label is right.
        suggested: The likeliest other class.
        belief: The network's in the label. It orders those of equal quality, as all are where no noise is seen.
        issues: Whether the label is taken to be wrong.
    """

    ids: np.ndarray
    labels: np.ndarray
    quality: np.ndarray
    suggested: np.ndarray
    belief: np.ndarray
    issues: np.ndarray

    @property
    def noise_rate(self) -> float:
        return float(1 - self.quality.mean(dtype="float64"))

    def noise_matrix(self, size: int) -> np.ndarray:
        """Row `k`, column `y`: the share of class `k`'s samples that are labelled `y`."""
        matrix = np.zeros((size, size))
        np.add.at(matrix, (self.labels, self.labels), self.quality)
        np.add.at(matrix, (self.suggested, self.labels), 1 - self.quality)
        absent = matrix.sum(axis=1) < 0.5
        matrix[absent] = np.flatnonzero(absent)[:, None] == np.arange(size)
        return np.asarray(matrix / matrix.sum(axis=1, keepdims=True))

    def table(self, names: Sequence[str] | None, class_names: Sequence[ClassName]) -> pd.DataFrame:
        classes = pd.Index(class_names)
        report = pd.DataFrame(
            {
                "id": [names[i] for i in self.ids] if names else self.ids,
                "given_label": classes[self.labels],
                "predicted_label": classes[np.where(self.issues, self.suggested, self.labels)],
                "label_quality": self.quality.astype("float64"),
                "is_label_issue": self.issues,
            }
        )
        return report.iloc[np.lexsort((self.belief, self.quality, ~self.issues))].reset_index(drop=True)
