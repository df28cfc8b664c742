"""How good a model's predictions and a label report are, where the truth is known."""

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score, roc_auc_score

SURELY_WRONG = 0.1  # A `label_quality` under this claims that nine such labels in ten are wrong.


def of_predictions(probabilities: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    has_two = probabilities.shape[1] == len(np.unique(truth)) == 2 and np.isfinite(probabilities).all()
    return {
        **({"auc": roc_auc_score(truth, probabilities[:, 1])} if has_two else {}),
        "accuracy": (probabilities.argmax(axis=1) == truth).mean(),
        "log_loss": -np.log(probabilities[np.arange(len(truth)), truth].clip(1e-7)).mean(),
        "confidence": probabilities.max(axis=1).mean(),
    }


def of_report(report: pd.DataFrame, wrong: np.ndarray | None) -> dict[str, float]:
    """`report` is most suspect first, and its `id` indexes the mask `wrong`."""
    flagged = report["is_label_issue"]
    measures = {"flagged": flagged.mean()}
    if "label_quality" in report:
        measures["noise_rate"] = 1 - report["label_quality"].mean()
    if wrong is None or not wrong.any():
        return measures
    is_wrong = pd.Series(wrong[report["id"]], report.index)
    measures |= {
        "flag_precision": is_wrong[flagged].mean(),
        "f1": 2 * (flagged & is_wrong).sum() / (flagged.sum() + is_wrong.sum()),
        "ap": average_precision_score(is_wrong, -np.arange(len(report))),
    }
    if "label_quality" in report:
        measures["sure_precision"] = is_wrong[report["label_quality"] < SURELY_WRONG].mean()
    return measures
