"""The column of a table that holds its labels, or the columns that hold one class each."""

from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from keras_jump.workflow.reading.hints import LABEL_NAMES
from keras_jump.workflow.reading.names import alike, as_text, plain, some
from keras_jump.workflow.reading.numbers import Numbers
from keras_jump.workflow.reading.table import MOSTLY, NAMED_ID

MOST_NUMBERED = 30  # A column of more whole numbers than this, such as ages, is not taken for classes unasked.
YES, NO = ("1", "1.0", "true"), ("0", "0.0", "false", "")


class NoLabelsError(ValueError):
    """No column is known to hold labels. In a test split, that is common."""


def by_name(table: pd.DataFrame) -> list[str]:
    """The columns whose names say that they hold labels. `label` goes before the others."""
    return alike("label", table.columns) or [name for wanted in LABEL_NAMES for name in alike(wanted, table.columns)]


def could_be_classes(cells: pd.Series) -> bool:
    counts = as_text(cells).value_counts().drop("", errors="ignore")
    if not 2 <= len(counts) <= max(2, counts.sum() / 2):
        return False
    values = Numbers.of(pd.Series(counts.index)).values(False)
    return bool(np.isnan(values).mean() > 0.5 or not (values % 1 > 0).any())


def at_either_end(table: pd.DataFrame) -> list[str]:
    """Without a header, labels come first or last. Unlike features, they have no marks for a missing value."""

    def fits(name: str) -> bool:
        distinct = pd.Series(table[name].unique(), dtype=str)
        are_many_numbers = len(distinct) > MOST_NUMBERED and distinct.str.fullmatch(r"-?\d*").all()
        has_gaps = distinct.isin(["?", "NA", "N/A", "NaN", "nan", "NULL", "null"]).any()
        return could_be_classes(table[name]) and not are_many_numbers and not has_gaps

    return list(filter(fits, dict.fromkeys(table.columns[[0, -1]])))


def beside_images(table: pd.DataFrame) -> list[str]:
    """The columns that say anything of the images, past ids and constants. Numbers and sentences are no ids."""

    def says_something(name: str) -> bool:
        cells = as_text(table[name])
        are_ids = NAMED_ID.search(name) or (cells.is_unique and not cells.str.fullmatch(r"[-+\d.,]*|.* .* .*").all())
        return cells.nunique() > 1 and not are_ids

    return list(table.columns) if table.shape[1] == 1 else list(filter(says_something, table.columns))


def holding(table: pd.DataFrame, classes: Collection[str]) -> list[str]:
    """The columns whose cells are mostly the known classes."""
    glance = table.iloc[:: 1 + len(table) // 500]
    return [name for name in table if as_text(glance[name]).map(plain).isin(classes).mean() > MOSTLY]


def one_for_each_class(table: pd.DataFrame) -> list[str]:
    """The columns of ones and zeros, if they mark most rows and no other column could hold the labels."""
    marked, marks = [], np.zeros(len(table), int)
    for name in table.columns:
        if (cells := as_text(table[name]).str.casefold()).isin([*YES, *NO]).all() and (cells != "").any():
            marked.append(name)
            marks += cells.isin(YES).to_numpy(bool)
    if len(marked) < 2 or (marks > 0).mean() <= 0.5:
        return []
    if named := by_name(table):  # It may be one class among several, as the letter `Y` often is.
        is_a_class = set(named) <= set(marked) and len(marked) > 2
        is_a_class = is_a_class and (len(named[0]) == 1 or bool((marks == 1).mean() >= MOSTLY))
        return marked if is_a_class else []
    return [] if any(could_be_classes(table[name]) for name in table if name not in marked) else marked


def from_marks(table: pd.DataFrame, path: Path, notes: list[str]) -> pd.Series:
    """Each row's class, from columns of ones and zeros."""
    marks = table.apply(lambda cells: as_text(cells).str.casefold().isin(YES))
    return _single(marks.idxmax(axis=1), marks.sum(axis=1), path, notes)


def from_cells(cells: pd.Series, class_names: Sequence[str], path: Path, notes: list[str]) -> pd.Series:
    """As text. A cell may hold a list of one label, and a number may stand for one of `class_names`."""
    if cells.dtype == object and (are_lists := cells.map(lambda cell: isinstance(cell, list | np.ndarray))).any():
        counts = cells[are_lists].map(len).reindex(cells.index, fill_value=1)
        cells = _single(
            cells.mask(are_lists, cells[are_lists].map(lambda own: next(iter(own), ""))), counts, path, notes
        )
    names = {"-1": ""} | {str(number): str(name) for number, name in enumerate(class_names)}
    text = as_text(cells)
    return text.map(names).fillna(text) if class_names else text


def _single(labels: pd.Series, counts: pd.Series, path: Path, notes: list[str]) -> pd.Series:
    if (several := counts > 1).any():
        which = f"{several.sum():,} rows of {path} have several classes: {some(counts.index[several])}"
        if several.mean() > 1 - MOSTLY:
            raise ValueError(
                f"{which}. A sample can have only one. Name a column of single labels with --label-column."
            )
        notes.append(f"{which}. They count as having no label.")
    return labels.where(counts == 1, "")
