"""Which labels to fix, and how noisy the data is."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pandas as pd

from keras_jump.data.labels import ClassName
from keras_jump.selection.posterior import Beliefs, NoiseModel

SETTLED = 0.92  # For the report, beliefs are sharpened until the likeliest class has this much on average.
POWERS = (1.1, 1.25, 1.5, 1.75, 2, 2.5, 3, 4)
HEDGE = 1.5  # Beliefs hedge by this multiple of the label smoothing, as they also remember warm-up.
SAMPLES_A_CLASS = 50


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
    def estimate(cls, beliefs: Beliefs, smoothing: float) -> "Findings":
        """Bayes' rule, with the noise between classes estimated from the same samples."""
        # Smoothed targets and short runs make the beliefs hedge, which would leave even plain errors in doubt.
        unsmoothed = beliefs.unsmoothed(HEDGE * smoothing)
        # The more classes, the more a label outweighs a rival, and so does the trace left by a first, even belief.
        least = round(1 + np.log10(beliefs.num_classes) / 10, 1)
        for power in (power for power in POWERS if power >= least):
            sharpened = unsmoothed.sharpened(power)
            if sharpened.probabilities.max(0).mean() >= SETTLED:
                break
        noise = NoiseModel(sharpened)
        noise.discount_confusion()
        chances = noise.posterior()
        return cls(beliefs, chances, chances[0] < 0.5)

    def for_new_samples(self, new: Beliefs, smoothing: float) -> "Findings":
        """Judges samples that were not trained on. If they are too few to show their noise, ours join them."""
        count = len(new.labels)
        wanted = max(0, SAMPLES_A_CLASS * new.num_classes - count)
        lent = np.random.default_rng(0).permutation(len(self.issues))[:wanted]
        classes = np.hstack([new.classes, self.beliefs.classes[:, lent]])
        probabilities = np.hstack([new.probabilities, self.beliefs.probabilities[:, lent]])
        joint = Findings.estimate(Beliefs(classes, probabilities, new.num_classes), smoothing)
        return Findings(new, joint.chances[:, :count], joint.issues[:count])

    def confirm(self, confirmed: np.ndarray) -> "Findings":
        """The same, with some labels known to be right."""
        certain = np.arange(len(self.chances))[:, None] == 0
        return Findings(self.beliefs, np.where(confirmed, certain, self.chances), self.issues & ~confirmed)

    def decided(self, issues: np.ndarray) -> "Findings":
        """The same ranking, with another rule's verdicts."""
        return dataclasses.replace(self, issues=issues)

    @property
    def predicted_labels(self) -> np.ndarray:
        """The given label, or, where that is an issue, the likeliest other class."""
        rivals = np.take_along_axis(self.beliefs.classes[1:], self.chances[1:].argmax(0)[None], 0)[0]
        return np.where(self.issues, rivals, self.beliefs.labels)

    @property
    def noise_rate(self) -> float:
        return float(np.clip(1 - self.chances[0].mean(dtype="float64"), 0, 1))

    def noise_matrix(self) -> np.ndarray:
        """Row `k`, column `y`: the share of class `k`'s samples that are labelled `y`."""
        size, classes = self.beliefs.num_classes, self.beliefs.classes
        # What no candidate accounts for goes to the rivals, so that the matrix implies the same noise rate.
        rivals = self.chances[1:] + 1e-12
        weights = np.vstack([self.chances[0], rivals * (1 - self.chances[0]).clip(0) / rivals.sum(0)])
        totals = np.bincount(classes.ravel(), weights.ravel(), size)
        matrix, present = np.zeros((size, size)), totals >= 0.5
        np.add.at(matrix, (classes, self.beliefs.labels), weights * (present / np.maximum(totals, 0.5))[classes])
        absent = np.flatnonzero(~present)
        matrix[absent, absent] = 1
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
