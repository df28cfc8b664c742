"""One input of a table's model, and how a table's cells become its values."""

import dataclasses
from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd

from keras_jump.workflow.reading import dates, units
from keras_jump.workflow.reading.names import as_text, respelled, some
from keras_jump.workflow.reading.numbers import Numbers
from keras_jump.workflow.reading.table import MISSING, Table


@dataclasses.dataclass(frozen=True)
class Column:
    """One input of the model.

    Attributes:
        decimal_comma: Settles numbers such as `1,234` where the file does not.
        day_first: Settles dates such as `01/02/2024` likewise.
        categories: The values that are told apart, in their usual spelling.
        units: Those that the cells carry. A number is then the amount, and a category the unit.
    """

    name: str
    kind: Literal["number", "date", "category", "text"]
    decimal_comma: bool = False
    categories: Sequence[str] = ()
    day_first: bool = False
    units: Sequence[str] = ()

    @property
    def is_numeric(self) -> bool:
        return self.kind in ("number", "date")

    def values(self, table: Table) -> np.ndarray:
        """What the model takes of this column, `(rows,)`: floats with NaN where missing, or strings."""
        cells = table.cells[self.name]
        if self.kind == "date":
            return dates.days(cells, self.day_first).astype("float32")
        if self.units:
            parts = units.split(cells)
            if self.kind == "category":
                return parts["unit"].to_numpy(object)
            amounts = Numbers.of(parts["amount"].where(parts["unit"].isin([*self.units, ""]), ""))
            return amounts.values(self.decimal_comma).astype("float32")
        if self.kind == "number" and cells.dtype.kind == "m":
            return cells.dt.total_seconds().to_numpy("float32")
        if self.kind == "number":
            return table.numbers(self.name).values(self.decimal_comma).astype("float32")
        if self.kind == "category":
            return respelled(as_text(cells), self.categories).to_numpy(object)
        # Keras lowers only ASCII letters, and cuts a word of its vocabulary short at a NUL.
        return as_text(cells).str.normalize("NFKC").str.lower().str.replace("\0", " ").to_numpy(object)

    def unread(self, table: Table) -> list[str]:
        """A note on the cells that should be numbers or dates, and are neither that nor a mark of a missing one."""
        if not self.is_numeric:
            return []
        odd = filled(table.cells[self.name][np.isnan(self.values(table))])
        cited = some((f"{cell!r} in row {row}" for row, cell in odd.items()), 3)
        expected = f"{self.kind}s in {some(self.units)}" if self.units else f"{self.kind}s"
        return [f"Column {self.name}: {len(odd):,} cells are not {expected} and count as missing: {cited}."][: len(odd)]

    def unfamiliar(self, table: Table) -> list[str]:
        """For new data: a note if the model knows none of this column's cells."""
        present = filled(table.cells[self.name])
        if present.empty:
            return [f"Column {self.name} is blank in every row, so the predictions are made without it."]
        if self.kind == "category" and not pd.Series(self.values(table)).isin(set(self.categories) - {""}).any():
            new, known = some(map(repr, present.unique()), 3), some(map(repr, filter(None, self.categories)), 3)
            return [f"Column {self.name} has only values that the model does not know: {new}. It knows {known}."]
        return []


def filled(cells: pd.Series) -> pd.Series:
    """The cells that are not missing, as text."""
    text = as_text(cells)
    return text[~text.str.lower().isin(MISSING)]
