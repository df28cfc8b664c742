"""Test sets that are marked in a table's column, or given apart."""

import dataclasses

import numpy as np
import pandas as pd

from keras_jump.workflow.reading.folders import TEST_FOLDERS, TRAIN_FOLDERS
from keras_jump.workflow.reading.names import as_text, find
from keras_jump.workflow.reading.samples import Samples
from keras_jump.workflow.reading.table import MOSTLY, Table

SPLIT_NAMES = ("split", "set", "subset", "partition", "fold", "usage")
TEST_MARKS = (*TEST_FOLDERS, "dev", "eval")


def marks_in(table: pd.DataFrame) -> pd.Series | None:
    """The column that says of each row whether it is for training or for a test, in lower case."""
    for name in filter(None, (find(name, table.columns) for name in SPLIT_NAMES)):
        marks = as_text(table[name]).str.normalize("NFKC").str.casefold()
        known = marks.isin(["", *TRAIN_FOLDERS, *TEST_MARKS])
        if known.mean() < MOSTLY or not marks.isin(TRAIN_FOLDERS).any():
            continue
        if not known.all():
            row = known.idxmin()
            raise ValueError(
                f"The column {name} says which rows are for training, but row {row} has {marks[row]!r}. "
                "Write train or test there, or give the column another name."
            )
        return marks
    return None


def by_marks(samples: Samples, marks: pd.Series | None, notes: list[str]) -> tuple[Samples, Samples | None]:
    """As among folders, the first of test and validation is the test set, and the other is not used."""
    if marks is None or (tested := next((mark for mark in TEST_MARKS if (marks == mark).any()), None)) is None:
        return samples, None
    is_test, is_training = (marks == tested).to_numpy(bool), marks.isin(["", *TRAIN_FOLDERS]).to_numpy(bool)
    others = np.count_nonzero(~is_test & ~is_training)
    unused = f" Left out the {others:,} rows that are marked neither so nor for training." if others else ""
    notes.append(
        f"The column {marks.name} marks {is_test.sum():,} rows as {tested}, and they are the test set.{unused}"
    )
    return samples.where(is_training), samples.where(is_test)


def like(samples: Samples, test: Samples) -> Samples:
    """A test set from elsewhere, with its columns spelled as those of `samples`."""
    ours, theirs = samples.content, test.content
    if (ours.are_images, isinstance(ours, Table)) != (theirs.are_images, isinstance(theirs, Table)):
        raise ValueError("--test holds another kind of data than DATA does. Give both as images, tables or arrays.")
    if not (isinstance(ours, Table) and isinstance(theirs, Table)):
        return test
    spelled = {find(name, theirs.cells.columns): name for name in ours.cells.columns}
    return dataclasses.replace(test, content=Table(theirs.cells.rename(columns=spelled)))
