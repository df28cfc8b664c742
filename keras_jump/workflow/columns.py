"""What each column of a table holds: numbers, categories, text, or nothing to learn from."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd

from keras_jump.workflow.names import as_text, respelled, some

MISSING = ("", "na", "n/a", "nan", "null", "none", "?", "-", "--", "#n/a", "#div/0!", "#value!", "inf", "-inf")
NAMED_ID = re.compile(r"(?i:^(?:id|uuid|guid|unnamed\b.*)$)")
MAYBE_ID = re.compile(r"(?i:(?:^|[\W_])(?:id|key|no|nr|number|idx|index|row|#)\.?$|^id[\W_])|[a-z](?:Id|ID)$")
NAMED_TEXT = ("text", "review", "sentence", "comment", "description", "message", "title", "content", "body")
MOST_CATEGORIES = 200
MOSTLY = 0.9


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

    def values(self, cells: pd.Series) -> np.ndarray:
        """What the model takes for these cells, `(rows,)`: floats with NaN where missing, or strings."""
        if self.kind == "number":
            return numbers(cells, self.decimal_comma)[0].to_numpy("float32")
        if self.kind == "category":
            return respelled(as_text(cells), self.categories).to_numpy(object)
        return as_text(cells).str.normalize("NFKC").str.lower().to_numpy(object)  # Keras lowers only ASCII letters.

    def notes(self, cells: pd.Series, values: np.ndarray) -> list[str]:
        """On the cells that should be numbers, and are neither that nor a mark of a missing one."""
        suspects = as_text(cells[np.isnan(values)] if self.kind == "number" else cells.head(0))
        odd = suspects[~suspects.str.lower().isin(MISSING)]
        cited = some((f"{cell!r} in row {row}" for row, cell in odd.items()), 3)
        note = f"Column {self.name}: {len(odd):,} cells are not numbers and count as missing: {cited}."
        return [note] if len(odd) else []


def numbers(cells: pd.Series, decimal_comma: bool) -> tuple[pd.Series, bool | None]:
    """The cells as numbers, and whether they have decimal commas, if they show it."""
    if cells.dtype.kind in "biuf":
        return cells.astype("float64").where(lambda values: values.abs() < 1e38), None
    codes, distinct = pd.factorize(as_text(cells))
    text = (
        pd.Series(distinct, dtype=str)
        .str.normalize("NFKC")
        .str.replace("[\\s'\u2019%$€£¥]", "", regex=True)
        .str.replace("\u2212", "-")
    )
    text = text.str.replace(r"^\((.*)\)$", r"-\1", regex=True).str.replace(r"^([\d.,]+)-$", r"-\1", regex=True)

    def read(point: str, group: str) -> pd.Series:
        fits = text.str.fullmatch(
            rf"[+-]?([1-9]\d{{0,2}}(\{group}\d{{2,3}})*\{group}\d{{3}}|\d*)(\{point}\d*)?([eE][+-]?\d+)?"
        )
        values = pd.to_numeric(text.where(fits, "").str.replace(group, "").str.replace(point, "."), errors="coerce")
        return values.astype("float64").where(values.abs() < 1e38)

    with_point, with_comma = read(".", ","), read(",", ".")
    shown = None if with_point.count() == with_comma.count() else bool(with_comma.count() > with_point.count())
    first, second = (
        (with_comma, with_point) if (decimal_comma if shown is None else shown) else (with_point, with_comma)
    )
    return pd.Series(first.fillna(second).to_numpy()[codes], cells.index), shown


def describe(table: pd.DataFrame, text_columns: Sequence[str], notes: list[str]) -> list[Column]:
    """The columns to learn from. The others, and cells that cannot be read, are named in `notes`."""
    read = {name: numbers(table[name], False) for name in table.columns}
    shown = [comma for _, comma in read.values() if comma is not None]
    usual_comma = sum(shown) > len(shown) / 2 if shown else table.attrs.get("separator") == ";"
    columns, unused = [], dict[str, list[str]]()
    for name, (values, comma) in read.items():
        kind = "text" if name in text_columns else _kind(name, table[name], values)
        if kind == "number":
            columns.append(column := Column(name, "number", usual_comma if comma is None else comma))
            notes.extend(column.notes(table[name], values.to_numpy()))
        elif kind == "category":
            counts = respelled(as_text(table[name])).value_counts().sort_index()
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
