"""What a teacher says of the labels, once it has judged them."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from keras_jump.data.held_out import HeldOut
from keras_jump.selection.findings import Findings
from keras_jump.selection.posterior import Beliefs
from keras_jump.selection.rule import Rule
from keras_jump.training.wrapper import Wrapper

NOTHING_LEARNED = (
    "Nothing could be learned: on samples that were held out of training, the model did no better than chance. "
    "The labels may be random or out of step with the inputs, or the model may need more epochs, scaled inputs "
    "or another learning rate. No label can be judged, so none is flagged and `noise_rate` is NaN."
)


class LabelReporter(Wrapper):
    """A subclass gives `rule`, and a `judge_step` for rows that were not trained on."""

    @property
    def rule(self) -> Rule:
        raise NotImplementedError

    def end_run(self) -> None:
        if self.run_state.get("nothing_learned"):
            warnings.warn(NOTHING_LEARNED, stacklevel=4)

    def label_report(self, x: Any = None, y: Any = None, *, batch_size: int | None = None) -> pd.DataFrame:
        """The training labels, most suspect first; or, given `x` and `y`, those of rows not trained on.

        Returns:
            A data frame with `id` (for arrays, the row number), `given_label`, `predicted_label`,
            `label_quality` (the chance that the given label is right) and `is_label_issue`.
        """
        held = None if x is None else HeldOut(x, y, None, self.classes, batch_size, None)
        ids, findings = self.report_rows(held)
        names: Any = getattr(held or self.ledger, "names", None)
        return findings.table([names[i] for i in ids] if names else ids, self.class_names)

    def report_rows(self, held: HeldOut | None = None) -> tuple[np.ndarray, Findings]:
        """What `label_report` shows, by the samples' numbers."""
        ids, findings = self._findings()
        if held is not None:
            self.steps.refresh()
            scored = self.steps.score(held, "judge_step")
            new = Beliefs.of(scored, scored["label"], self.num_classes)
            ids, findings = scored["id"], findings.for_new_samples(new, self.rule.smoothing)
        if self.run_state.get("nothing_learned"):
            warnings.warn(NOTHING_LEARNED, stacklevel=3)
            findings = findings.decided(np.zeros(len(ids), bool))
        return ids, findings

    @property
    def noise_rate(self) -> float:
        """The estimated share of the training labels that are wrong."""
        findings = self._findings()[1]
        return float("nan") if self.run_state.get("nothing_learned") else findings.noise_rate

    @property
    def noise_matrix(self) -> np.ndarray:
        """Row `k`, column `y`: the estimated share of true class `k` that is labelled `y`. Rows sum to 1."""
        return self._findings()[1].noise_matrix()

    def __dir__(self) -> list[str]:
        # To save a model, Keras reads every attribute that is listed, and these two take a pass over the table.
        return [name for name in super().__dir__() if name not in ("noise_rate", "noise_matrix")]

    def pred_probs(self) -> np.ndarray:
        """Each training sample's class probabilities, `(samples, classes)` by id, as cleanlab takes them.

        They are in-sample: averages over training visits, not cross-validated predictions.
        """
        return self.rule.probabilities(self._judged_labels())

    def _findings(self) -> tuple[np.ndarray, Findings]:
        return self.rule.findings(self._judged_labels())

    def _judged_labels(self) -> np.ndarray:
        if self.ledger is None or not self.table.column("visits").any():
            raise ValueError("No label has been judged yet. Call `fit` first.")
        return self.ledger.labels
