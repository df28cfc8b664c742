"""What each column of a table holds: numbers, categories, text, or nothing to learn from."""

import dataclasses
from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd

from keras_jump.workflow.reading.names import as_text, respelled, some
from keras_jump.workflow.reading.table import MAYBE_ID, MISSING, MOSTLY, NAMED_ID, Table

NAMED_TEXT = ("text", "review", "sentence", "comment", "description", "message", "title", "content", "body")
MOST_CATEGORIES = 200


@dataclasses.dataclass(frozen=True)
class Column:
    """One input of the model.

    Attributes:
        decimal_comma: Settles numbers such as `1,234` where the file does not.
        categories: The values that are told apart, in their usual spelling.
    """

    name: str
    kind: Literal["number", "category", "text"]
    decimal_comma: bool = False
    categories: Sequence[str] = ()

    def values(self, table: Table) -> np.ndarray:
        """What the model takes of this column, `(rows,)`: floats with NaN where missing, or strings."""
        if self.kind == "number":
            return table.numbers(self.name).values(self.decimal_comma).astype("float32")
        cells = table.cells[self.name]
        if self.kind == "category":
            return respelled(as_text(cells), self.categories).to_numpy(object)
        return as_text(cells).str.normalize("NFKC").str.lower().to_numpy(object)  # Keras lowers only ASCII letters.

    def notes(self, table: Table) -> list[str]:
        """On the cells that should be numbers, and are neither that nor a mark of a missing one."""
        if self.kind != "number":
            return []
        suspects = as_text(table.cells[self.name][np.isnan(self.values(table))])
        odd = suspects[~suspects.str.lower().isin(MISSING)]
        cited = some((f"{cell!r} in row {row}" for row, cell in odd.items()), 3)
        note = f"Column {self.name}: {len(odd):,} cells are not numbers and count as missing: {cited}."
        return [note] if len(odd) else []


def describe(table: Table, text_columns: Sequence[str], ignored: Sequence[str], notes: list[str]) -> list[Column]:
    """The columns to learn from. The others, and cells that cannot be read, are named in `notes`."""
    commas = {name: table.numbers(name).shows_decimal_comma for name in table.cells.columns.drop(ignored)}
    shown = [comma for comma in commas.values() if comma is not None]
    usual_comma = sum(shown) > len(shown) / 2 if shown else table.suggests_decimal_comma
    columns, unused = [], dict[str, list[str]]()
    for name, comma in commas.items():
        cells = table.cells[name]
        kind = "text" if name in text_columns else _kind(name, cells, pd.Series(table.numbers(name).values(False)))
        if kind == "number":
            columns.append(column := Column(name, "number", usual_comma if comma is None else comma))
            notes.extend(column.notes(table))
        elif kind == "category":
            counts = respelled(as_text(cells)).value_counts().sort_index()
            common = counts[counts > 1].nlargest(MOST_CATEGORIES).index
            columns.append(Column(name, "category", categories=sorted(common)))
        elif kind == "text":
            columns.append(Column(name, "text"))
        else:
            unused.setdefault(kind, []).append(name)
    notes.extend(f"Not used, as they {reason}: the columns {some(names, 12)}." for reason, names in unused.items())
    return columns


def _kind(name: str, cells: pd.Series, values: pd.Series) -> str:
    """The column's kind, or why it is left out."""
    if NAMED_ID.search(name):
        return "identify rows"
    if cells.dtype.kind in "biuf":
        present, filled = values.dropna(), values.count()
    else:
        text = as_text(cells)
        present = text[~text.str.lower().isin(MISSING)]
        filled = len(present)
    distinct = present.nunique()
    if distinct + (filled < len(cells)) < 2:
        return "never vary"
    # Numbers with a word or two for "unknown" are numbers still.
    with_gaps = values.nunique() > 10 and values.count() >= filled / 2 and distinct - values.nunique() <= 3
    if filled and (values.count() >= MOSTLY * filled or with_gaps):
        known = values.dropna()
        if len(known) > 10 and (known % 1 == 0).all() and known.nunique() >= MOSTLY * len(known):
            steps = known.diff().dropna()
            in_order = (steps > 0).all() or (steps < 0).all()
            if MAYBE_ID.search(name) or in_order or known.max() - known.min() < 1.2 * len(known):
                return "identify rows"
        return "number"
    sample = as_text(present.head(2000)).str.normalize("NFKC")
    wordy = sample.str.count(" ").mean() >= 2 or sample.str.count("[\u0e00-\u0eff\u3040-\u9fff]").mean() >= 6
    varied = distinct > min(MOST_CATEGORIES, filled / 5)
    if (wordy and varied) or (name.casefold() in NAMED_TEXT and (wordy or varied)):
        return "text"
    return "hardly repeat a value, like ids and dates" if distinct > filled / 2 else "category"
