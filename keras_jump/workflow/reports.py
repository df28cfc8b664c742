"""The tables of `labels.csv` and `test_labels.csv`. Each is indexed by its samples' rows."""

import numpy as np
import pandas as pd

from keras_jump.workflow.checking.dataset import Dataset, Split
from keras_jump.workflow.checking.identities import identity_columns
from keras_jump.workflow.features.plan import Inputs
from keras_jump.workflow.fitting import Fitted
from keras_jump.workflow.review import copies, outliers, spot_check
from keras_jump.workflow.review.corrections import TEST

FOR_THE_PAGE = ["spot_order", "original"]  # Columns that the files do not get.


def of_training(fitted: Fitted, data: Dataset, inputs: Inputs, seed: int) -> pd.DataFrame:
    samples, report = data.samples, fitted.teacher.label_report().set_index("id")
    turns = spot_check.order(pd.Series(samples.fingerprints[(rows := report.index.sort_values())], rows), seed)
    report = report.assign(spot_check=turns >= 0, spot_order=turns)
    beliefs = fitted.teacher.state.table.column("belief")
    return _completed(report, _findings(fitted, data, data.training, 0, beliefs), data.training, inputs)


def of_test(fitted: Fitted, data: Dataset, inputs: Inputs) -> tuple[pd.DataFrame, np.ndarray]:
    """Also whether each row of the report is predicted as it is labelled."""
    split = data.testing
    assert split is not None
    teacher, labels, start = fitted.teacher, split.samples.labels, len(data.samples)
    report = teacher.label_report(fitted.x_test, labels, batch_size=fitted.test_batch_size).set_index("id")
    if (settled := split.confirmed[report.index]).any():
        report.loc[settled, ["label_quality", "is_label_issue"]] = 1.0, False
        report["predicted_label"] = report["predicted_label"].mask(settled, report["given_label"])
        report = report.iloc[np.argsort(settled, kind="stable")]
    probabilities = teacher.pred_probs(fitted.x_test, labels, batch_size=fitted.test_batch_size)
    classes = pd.Index(data.class_names).get_indexer(pd.Index(labels))
    findings = _findings(fitted, data, split, start, probabilities[np.arange(len(labels)), classes])
    findings = findings.assign(is_leaked=fitted.originals[start:] < start, split=TEST)
    return _completed(report, findings, split, inputs), (probabilities.argmax(1) == classes)[report.index]


def _findings(fitted: Fitted, data: Dataset, split: Split, start: int, beliefs: np.ndarray) -> pd.DataFrame:
    """On the split that begins at `start`. Later splits have no bearing on it."""
    own = np.arange(start, end := start + len(split.samples))
    parts = [part.samples for part in data.splits]
    ids, labels = (np.concatenate([getattr(part, name).astype(object) for part in parts]) for name in ("ids", "labels"))
    originals, known = fitted.originals[:end], pd.Series(data.samples.labels[data.samples.labels != ""])
    shares = pd.Series(labels[own]).map(known.value_counts(normalize=True)).to_numpy("float64")
    return pd.DataFrame(
        {
            "duplicate_of": np.where(originals[own] == own, "", ids[originals[own]]),
            "is_outlier": outliers.are_off_topic(fitted.isolation[own], beliefs, shares) & ~split.confirmed,
            "copies_disagree": copies.disagree(originals, labels[:end])[own],
            "original": originals[own],
        }
    )


def _completed(report: pd.DataFrame, findings: pd.DataFrame, split: Split, inputs: Inputs) -> pd.DataFrame:
    samples = split.samples
    report.insert(0, "id", samples.ids[report.index])
    naming = identity_columns(samples).assign(**inputs.beginnings(samples.content))
    return report.rename_axis(None).join(findings).join(naming)
