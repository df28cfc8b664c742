"""How good a run's model is, on samples that it did not train on."""

import dataclasses
from collections.abc import Sequence
from typing import Self

import numpy as np
import pandas as pd

from keras_jump.selection.evidence import Evidence
from keras_jump.teacher import JumpTeacher
from keras_jump.workflow.reading.names import some

LOWERED = "These go by the given labels, so wrong labels lower them."
NOT_MEASURED = "Not measured, as no sample was kept from training. To measure the model, pass --test."


@dataclasses.dataclass(frozen=True)
class Scores:
    """Each is from 0 to 1, and goes by the given labels.

    Attributes:
        samples: How many they were measured on.
        balanced_accuracy: The mean of the `recalls`.
        largest_class: Its share, which is the accuracy of always predicting it.
        auc: The area under the ROC curve, for two classes.
    """

    samples: int
    accuracy: float
    balanced_accuracy: float
    largest_class: float
    recalls: dict[str, float]
    auc: float | None

    @classmethod
    def of(cls, seen: Evidence, class_names: Sequence[str]) -> Self:
        from sklearn.metrics import roc_auc_score

        hits = pd.Series(seen.scores[0] > seen.scores[1:].max(0))
        recalls, auc = hits.groupby(seen.labels).mean(), None
        if len(recalls) == seen.num_classes == 2:
            auc = float(roc_auc_score(seen.labels, (seen.scores[0] - seen.scores[1]) * (2 * seen.labels - 1)))
        by_name = {class_names[number]: float(recall) for number, recall in zip(recalls.index, recalls, strict=True)}
        largest = float(np.bincount(seen.labels).max() / len(seen))
        return cls(len(seen), float(hits.mean()), float(recalls.mean()), largest, by_name, auc)

    def lines(self) -> list[str]:
        auc = "" if self.auc is None else f", AUC {self.auc:.3f}"
        weakest = sorted(self.recalls, key=self.recalls.__getitem__)
        return [
            f"On {self.samples:,} samples that it did not train on: accuracy {self.accuracy:.1%} "
            f"(the largest class is {self.largest_class:.1%}), balanced accuracy {self.balanced_accuracy:.1%}{auc}.",
            f"Recall, weakest first: {some((f'{name} {self.recalls[name]:.0%}' for name in weakest), 12)}.",
            LOWERED,
        ]


def held_out_scores(teacher: JumpTeacher, class_names: Sequence[str]) -> Scores | None:
    """From the beliefs that the table holds of the samples that their judge never learned from."""
    record, columns = teacher.state.record, teacher.state.table.columns()
    if record is None or not len(ids := np.flatnonzero(teacher.held_out & (columns["belief"] > 0))):
        return None
    own = {name: column[ids] for name, column in columns.items()}
    return Scores.of(Evidence.of(own, record.labels[ids], len(class_names)), class_names)
