"""Samples that are the rows of a table."""

import dataclasses
import functools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from keras_jump.workflow.reading.names import alike, as_text, find, plain, some, tidy
from keras_jump.workflow.reading.numbers import Numbers
from keras_jump.workflow.reading.samples import THUMBNAIL_SIDE, Content, Key, View, digest

# The fingerprints depend on these four.
MISSING = ("", "na", "n/a", "nan", "null", "none", "?", "-", "--", "#n/a", "#div/0!", "#value!", "inf", "-inf")
NAMED_ID = re.compile(r"(?i:^(?:id|uuid|guid|unnamed\b.*)$)")
MAYBE_ID = re.compile(r"(?i:(?:^|[\W_])(?:id|key|no|nr|number|idx|index|row|#)\.?$|^id[\W_])|[a-z](?:Id|ID)$")
MOSTLY = 0.9
UNNAMED = "column_{}"  # In a table with no header, from 1.


@dataclasses.dataclass(frozen=True)
class Table(Content):
    """Cells of numbers, categories and text."""

    cells: pd.DataFrame
    parsed: dict[str, Numbers] = dataclasses.field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.cells)

    @property
    def suggests_decimal_comma(self) -> bool:
        return self.cells.attrs.get("separator") == ";"

    def numbers(self, name: str) -> Numbers:
        if name not in self.parsed:
            self.parsed[name] = Numbers.of(self.cells[name])
        return self.parsed[name]

    def where(self, kept: np.ndarray) -> Self:
        return type(self)(self.cells[kept], {name: numbers.where(kept) for name, numbers in self.parsed.items()})

    @functools.cached_property
    def _texts(self) -> dict[str, Any]:
        return {str(name): as_text(cells).array for name, cells in self.cells.items()}

    def view(self, row: int, side: int = THUMBNAIL_SIDE) -> View:
        return [(name, cells[row]) for name, cells in self._texts.items()]

    def digests(self) -> np.ndarray:
        """The order of the columns, renumbering and a spreadsheet's spelling leave them alone."""
        names = sorted((name for name in self.cells.columns if not names_rows(name, self.cells[name])), key=plain)
        codes = np.zeros((len(self), len(names)), "<i8")
        for place, name in enumerate(names):
            cells, numbers = self.cells[name], self.numbers(name)
            if cells.dtype.kind == "b":
                numbers = Numbers.of(cells := as_text(cells))
            values = numbers.values(self.suggests_decimal_comma).astype("float32") + np.float32(0)
            codes[:, place] = values.view("int32")
            which, texts = pd.factorize(as_text(cells[np.isnan(values)]))
            words = (tidy(text).casefold() for text in texts)
            of_words = [digest(b"" if word in MISSING else word.encode(errors="replace")) for word in words]
            codes[np.isnan(values), place] = np.array(of_words, "int64")[which]
        return np.fromiter((digest(row.tobytes()) for row in codes), "int64")

    def identity(self) -> tuple[Any, bytes]:
        return self.cells.to_csv(index=False).encode(), b""


def column_named(wanted: str, table: pd.DataFrame, path: str | Path) -> str:
    if wanted not in table and len(twins := alike(wanted, table.columns)) > 1:
        raise ValueError(f"{path} has the columns {some(twins)}. Spell {wanted!r} as one of them.")
    if (name := find(wanted, table.columns) or find(UNNAMED.format(wanted), table.columns)) is None:
        raise ValueError(f"{path} has no column {wanted!r}. Its columns are: {some(table.columns, 12)}.")
    return name


def columns_named(wanted: Sequence[str], table: pd.DataFrame, path: str | Path) -> list[str]:
    """Names that differ only in letter case each need a column of their own."""
    return [
        column_named(name, table.drop(columns=[*{*wanted} & {*table} - {name}]), path) if name not in table else name
        for name in wanted
    ]


def key_of(table: pd.DataFrame, named: str | None) -> Key | None:
    """The column that the user named, or else the one whose name and cells show it to be an id."""
    if named is not None:
        cells = as_text(table[named])
        if len(repeated := cells[cells.duplicated() & (cells != "")]):
            raise ValueError(f"The column {named!r} has {repeated.iloc[0]!r} twice. --id-column needs a value a row.")
        return Key(named, cells.to_numpy(object), True)
    names = [name for name in table.columns if names_rows(name, table[name]) and _look_like_ids(table[name])]
    # A column with no heading is most often an index that was saved along.
    names.sort(key=lambda name: (name.casefold().startswith("unnamed"), not NAMED_ID.search(name)))
    return Key(names[0], as_text(table[names[0]]).to_numpy(object), False) if names else None


def names_rows(name: str, cells: pd.Series) -> bool:
    return bool(NAMED_ID.search(name) or (MAYBE_ID.search(name) and _look_like_ids(cells)))


def _look_like_ids(cells: pd.Series) -> bool:
    text = as_text(cells)
    return text.nunique() >= MOSTLY * len(text) and not text.str.fullmatch(r"-?\d*[.,]\d*[1-9]\d*").any()
