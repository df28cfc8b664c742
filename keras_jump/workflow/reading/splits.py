"""Test sets that are marked in a table's column or in the paths of images, or given apart."""

import dataclasses

import numpy as np
import pandas as pd

from keras_jump.workflow.reading.folders import folder_of
from keras_jump.workflow.reading.hints import Hints
from keras_jump.workflow.reading.names import as_text, find, plain, some
from keras_jump.workflow.reading.roles import HELD, ROLES, TRAIN, role_of, roles_of_folders, words
from keras_jump.workflow.reading.samples import Samples
from keras_jump.workflow.reading.table import MOSTLY, Table

SPLIT_NAMES = ("split", "set", "subset", "partition", "fold", "usage")
BESIDE_SPLIT = ("data", "type", "name", "image", "train", "test")


def _says_split(name: str) -> bool:
    return bool(own := set(words(name)) - {*BESIDE_SPLIT}) and own <= {*SPLIT_NAMES, "dataset", "phase"}


def marks_in(table: pd.DataFrame, *, exactly: bool = False) -> pd.Series | None:
    """Each row's role or `""`, from the column that says whether it is for training or for a test.

    Unless `exactly`, names such as `data_split` and cells such as `PublicTest` count too.
    """
    names = list(filter(None, (find(name, table.columns) for name in SPLIT_NAMES)))
    names += [] if exactly else filter(_says_split, table.columns)
    for name in dict.fromkeys(names):
        cells = as_text(table[name])
        roles = {cell: ROLES.get(plain(cell)) if exactly else role_of(cell) for cell in cells.unique()}
        marks = cells.map(roles | {"": ""})
        if (known := marks.notna()).mean() < MOSTLY or not (marks == TRAIN).any():
            continue
        if not known.all():
            row = known.idxmin()
            raise ValueError(
                f"The column {name} says which rows are for training, but row {row} has {cells[row]!r}. "
                "Write train or test there, or give the column another name."
            )
        return marks
    return None


def marks_of_paths(samples: Samples, hints: Hints) -> pd.Series | None:
    """The same from the folders that images lie in, as in `train/1.jpg` and `cat/test/2.jpg`."""
    if not samples.ids_are_paths or hints.predates(4):
        return None
    folders = pd.Series(list(map(folder_of, samples.ids)), dtype=object)
    marks = folders.map(roles_of_folders(list(folders.unique())))
    return marks if (marks != "").mean() >= MOSTLY and (marks == TRAIN).any() else None


def by_marks(samples: Samples, marks: pd.Series | None, notes: list[str]) -> tuple[Samples, Samples | None]:
    """As among folders, the first of test and validation that has labels is the test set. The other is not used."""
    if marks is None or not (is_held := marks.isin(HELD).to_numpy(bool)).any():
        return samples, None
    where = f"in the column {marks.name}" if marks.name else "by their folders"
    labelled = (role for role in HELD if (samples.labels[(marks == role).to_numpy(bool)] != "").any())
    is_test = (marks == (tested := next(labelled, None))).to_numpy(bool)
    if others := np.count_nonzero(unused := is_held & ~is_test):
        notes.append(f"Left out the {others:,} rows that are marked as {some(marks[unused].unique())} {where}.")
    test = samples.where(is_test).with_origin(marked=f"those marked as {tested} {where}") if tested else None
    return samples.where(~is_held).with_origin(marked=f"those marked for training {where}"), test


def like(samples: Samples, test: Samples) -> Samples:
    """A test set from elsewhere, with its columns spelled as those of `samples`."""
    ours, theirs = samples.content, test.content
    if (ours.are_images, isinstance(ours, Table)) != (theirs.are_images, isinstance(theirs, Table)):
        raise ValueError(
            f"The test set, {test.origin}, holds another kind of data than the training set. "
            "Give --test as images, a table or arrays, as DATA is."
        )
    if not (isinstance(ours, Table) and isinstance(theirs, Table)):
        return test
    spare = [name for name in theirs.cells.columns if name not in ours.cells]
    spelled = {find(name, spare): name for name in ours.cells.columns if name not in theirs.cells}
    return dataclasses.replace(test, content=Table(theirs.cells.rename(columns=spelled)))
