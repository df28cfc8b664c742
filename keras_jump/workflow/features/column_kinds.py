"""What each column of a table holds: numbers, dates, categories, text, or nothing to learn from."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pandas as pd

from keras_jump.workflow.features.columns import Column, filled
from keras_jump.workflow.reading import dates, units
from keras_jump.workflow.reading.names import as_text, respelled, some
from keras_jump.workflow.reading.numbers import Numbers
from keras_jump.workflow.reading.table import MAYBE_ID, MOSTLY, NAMED_ID, Table

NAMED_TEXT = ("text", "review", "sentence", "comment", "description", "message", "title", "content", "body")
FEW_CATEGORIES, MOST_CATEGORIES, MOST_UNITS = 200, 20_000, 8
GLANCE = 200  # Cells that show whether a column is worth reading as dates, or as amounts.
COPYING, FEWEST_REPEATS = 0.99, 10  # In fewer rows than that, a column may match the labels by chance.
IDENTIFY_ROWS = "identify rows"


@dataclasses.dataclass(frozen=True)
class Wishes:
    """What the user says of the columns, by their names in the table.

    Attributes:
        as_in_format_2: Whether to choose the columns that a stopped run of that format began with.
    """

    text: Sequence[str] = ()
    ignored: Sequence[str] = ()
    kept: Sequence[str] = ()
    as_in_format_2: bool = False


def describe(table: Table, labels: np.ndarray, wishes: Wishes, notes: list[str]) -> list[Column]:
    """The columns to learn from. The others, and cells that cannot be read, are named in `notes`."""
    commas = {name: table.numbers(name).shows_decimal_comma for name in table.cells.columns.drop(list(wishes.ignored))}
    shown = [comma for comma in commas.values() if comma is not None]
    usual_comma = sum(shown) > len(shown) / 2 if shown else table.suggests_decimal_comma
    columns, unused, old = list[Column](), dict[str, list[str]](), wishes.as_in_format_2
    for name, comma in commas.items():
        cells, values = table.cells[name], pd.Series(table.numbers(name).values(False))
        kind = "text" if name in wishes.text else _kind(name, cells, values, wishes)
        is_open = not (old or name in wishes.text or kind == "never vary" or NAMED_ID.search(name))
        if not old and name not in wishes.kept and _copies(cells, labels):
            notes.append(f"Not used, as it copies the label: the column {name}. To use it, pass --keep-column.")
        elif is_open and cells.dtype.kind == "m":
            columns.append(Column(name, "number"))
        elif is_open and (found := _as_dates(name, cells, notes) or _as_amounts(name, cells, usual_comma)):
            columns.extend(found)
        elif kind == "number":
            columns.append(Column(name, "number", usual_comma if comma is None else comma))
        elif kind == "category":
            counts = respelled(as_text(cells)).value_counts().sort_index()
            common = counts[counts > 1].nlargest(FEW_CATEGORIES if old else MOST_CATEGORIES).index
            columns.append(Column(name, "category", categories=sorted(common)))
        elif kind == "text":
            columns.append(Column(name, "text"))
        else:
            unused.setdefault(kind, []).append(name)
    notes.extend(note for column in columns for note in column.unread(table))
    notes.extend(f"Not used, as they {reason}: the columns {some(names, 12)}." for reason, names in unused.items())
    return columns


def _kind(name: str, cells: pd.Series, values: pd.Series, wishes: Wishes) -> str:
    """The column's kind, or why it is left out."""
    may_go = name not in wishes.kept
    if may_go and NAMED_ID.search(name):
        return IDENTIFY_ROWS
    present = values.dropna() if cells.dtype.kind in "biuf" else filled(cells)
    count, distinct = len(present), present.nunique()
    if distinct + (count < len(cells)) < 2:
        return "never vary"
    # Numbers with a word or two for "unknown" are numbers still.
    with_gaps = values.nunique() > 10 and values.count() >= count / 2 and distinct - values.nunique() <= 3
    if count and (values.count() >= MOSTLY * count or with_gaps):
        known = values.dropna()
        if may_go and len(known) > 10 and (known % 1 == 0).all() and known.nunique() >= MOSTLY * len(known):
            steps = known.diff().dropna()
            in_order = wishes.as_in_format_2 and ((steps > 0).all() or (steps < 0).all())
            if MAYBE_ID.search(name) or in_order or known.max() - known.min() < 1.2 * len(known):
                return IDENTIFY_ROWS
        return "number"
    sample = as_text(present.head(2000)).str.normalize("NFKC")
    wordy = sample.str.count(" ").mean() >= 2 or sample.str.count("[\u0e00-\u0eff\u3040-\u9fff]").mean() >= 6
    varied = distinct > min(FEW_CATEGORIES, count / 5)
    if (wordy and varied) or (name.casefold() in NAMED_TEXT and (wordy or varied)):
        return "text"
    if distinct <= count / 2:
        return "category"
    return "hardly repeat a value, like ids" if may_go else "text"


def _glance(cells: pd.Series) -> pd.Series:
    known = cells[as_text(cells) != ""] if cells.dtype.kind == "O" else cells.dropna()
    return filled(known.iloc[:: 1 + len(known) // GLANCE])


def _as_dates(name: str, cells: pd.Series, notes: list[str]) -> list[Column]:
    if (glance := _glance(cells)).empty or np.isnan(dates.days(glance, False)).mean() > 1 - MOSTLY:
        return []
    if glance.str.fullmatch(r"\d+\.\d+").any():  # A decimal such as 2010.5 is no month.
        return []
    if (day_first := dates.shows_day_first(cells)) is None:
        notes.append(
            f"Column {name}: no date shows whether the day or the month comes first in {glance.iloc[0]!r}. "
            "It is taken to be the month. If not, write the dates as 2024-01-31."
        )
    return [Column(name, "date", day_first=bool(day_first))]


def _as_amounts(name: str, cells: pd.Series, decimal_comma: bool) -> list[Column]:
    """With several units, the unit is a column of its own."""
    if (glance := _glance(cells)).empty or (units.split(glance)["unit"] != "").mean() < 1 - MOSTLY:
        return []
    parts = units.split(filled(cells))
    counts = parts["unit"][parts["amount"] != ""].value_counts()
    common = sorted(counts[counts > 1].head(MOST_UNITS).index)
    amounts = parts["amount"][parts["unit"].isin(common) & ~np.isnan(Numbers.of(parts["amount"]).values(False))]
    are_names = parts["leads"].any() and not amounts.str.contains("[.,]").any()  # Such as `shop 12`.
    if len(amounts) < MOSTLY * len(parts) or amounts.nunique() <= 10 or are_names or not any(common):
        return []
    named = list(filter(None, common))
    amount = Column(name, "number", decimal_comma, units=named)
    return [amount, Column(name, "category", categories=named, units=named)] if len(named) > 1 else [amount]


def _copies(cells: pd.Series, labels: np.ndarray) -> bool:
    """Whether each class has a value of its own here, and only that one, in nearly every row."""
    distinct = (as_text(cells) if cells.dtype.kind == "O" else cells).nunique()  # A cell may hold a list.
    if distinct > 2 * len(pd.unique(labels)) + (1 - COPYING) * len(cells):
        return False
    rows = pd.DataFrame({"value": respelled(as_text(cells)).to_numpy(), "label": labels})[labels != ""]

    def matches(rows: pd.DataFrame) -> bool:
        if rows["label"].duplicated().sum() < FEWEST_REPEATS:
            return False
        together = rows.value_counts()
        # Counted against what the commonest class leaves, so that a rare class is not copied by any constant.
        allowed = (1 - COPYING) * (len(rows) - rows["label"].value_counts().max())
        return bool(allowed and all(len(rows) - together.groupby(by).max().sum() <= allowed for by in rows))

    present = rows[rows["value"] != ""]
    return matches(rows) or (len(rows) / 2 < len(present) < len(rows) and matches(present))
