"""Finds where a table starts among rows of text, and whether its first row is a header."""

import collections
import itertools
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from keras_jump.data.images import is_image
from keras_jump.workflow.reading.hints import Hints
from keras_jump.workflow.reading.names import plain, some
from keras_jump.workflow.reading.numbers import Numbers
from keras_jump.workflow.reading.origin import Origin
from keras_jump.workflow.reading.table import MISSING, MOSTLY, UNNAMED

SAMPLE_ROWS = 200
type Rows = Sequence[Sequence[str]]


def from_rows(rows: Iterable[Iterable[Any]], hints: Hints, path: Path) -> pd.DataFrame:
    """A table of stripped strings, as a CSV of these cells would give."""

    def as_text(cell: Any) -> str:
        return str(cell).removesuffix(".0") if isinstance(cell, float) else "" if cell is None else str(cell).strip()

    if not (filled := {place: cells for place, row in enumerate(rows) if any(cells := list(map(as_text, row)))}):
        return pd.DataFrame()
    places, texts = list(filled), list(filled.values())
    start, has_header = find_start(texts[:SAMPLE_ROWS], hints, path)
    return named(pd.DataFrame(texts[start:], places[start:], dtype=str).fillna(""), has_header, hints, path)


def find_start(rows: Rows, hints: Hints, path: Path) -> tuple[int, bool]:
    """The place of the table's first row among `rows`, below any title, and whether it is a header."""
    counts = [sum(map(bool, cells)) for cells in rows]
    usual = sorted(counts)[len(counts) // 2]
    full = [place for place, count in enumerate(counts) if count >= max(min(2, usual), usual - 1)]
    has_header, start = hints.header, full[0]
    if has_header is not False:
        # A name that other rows have too, such as `y` beside `n`, is a value. A number may be a column's place.
        distinct = {tuple(rows[place]) for place in full}
        uses = collections.Counter(name for cells in distinct for name in set(map(str.casefold, cells)))
        chosen = {plain(name) for name in (hints.label_column, *hints.needed) if name and not name.isdigit()}
        names = {plain(name) for name in hints.expected if uses[name.casefold()] <= 1 and not name.isdigit()}
        for place in full[: min(10, max(1, len(full) - 1))]:
            if (names | chosen if place == start else names) & set(map(plain, rows[place])):
                return place, True
    if has_header is None:
        has_header = _is_header(
            rows[start], [rows[place] for place in full[1:] if rows[place] != rows[start]], hints, path
        )
    while not has_header and start and counts[start - 1] > 1 and len(rows[start - 1]) == len(rows[start]):
        start -= 1  # A row with gaps, and no title.
    return start, has_header


def _is_header(first: Sequence[str], others: Rows, hints: Hints, path: Path) -> bool:
    """Each column's first cell is like those below it, or unlike them."""
    if len(counting := [int(cell) for cell in first if cell.isdecimal()]) > 2 and set(np.diff(counting)) == {1}:
        return True  # Numbered columns, or years.
    spellings = list({cell for cells in (first, *others) for cell in cells if cell.casefold() not in MISSING})
    values = Numbers.of(pd.Series(spellings, dtype=object)).values(False)
    kinds = {cell: _kind(cell, value) for cell, value in zip(spellings, values, strict=True)}
    votes = collections.Counter(
        _vote(top, [cell for cell in below if cell in kinds], kinds)
        for top, *below in itertools.zip_longest(first, *others, fillvalue="")
        if top in kinds
    )
    if votes["data"] >= votes["name"] > 0:
        raise ValueError(
            f"The first row of {path} ({some(cell[:20] for cell in first)}) could be a header or a sample. "
            "Pass --header or --no-header."
        )
    if votes["name"] or votes["data"] or votes["number"]:
        return bool(votes["name"])
    return hints.like is None or hints.like.has_header


def _kind(cell: str, value: float) -> str:
    if not np.isnan(value):
        return "number"
    if is_image(cell) or re.fullmatch(r"\S+[/\\]\S+", cell):
        return "path"
    return "sentence" if cell.count(" ") > 2 else "code" if re.search(r"\d\d", cell) else "word"


def _vote(top: str, below: list[str], kinds: dict[str, str]) -> str | None:
    """`name` or `data`; or `number`, which is either only if no other column tells."""
    if not below:
        return None
    usual, count = collections.Counter(map(kinds.get, below)).most_common(1)[0]
    if kinds[top] == "number":
        return "number" if usual == "number" else None
    if top in below:
        return "data"
    if min(collections.Counter(below).values()) > 1:
        return "name"  # Every other value comes again.
    if count < MOSTLY * len(below) or usual == "word":
        return None
    return "data" if kinds[top] == usual == "path" else "name" if kinds[top] == "word" else None


def named(cells: pd.DataFrame, has_header: bool, hints: Hints, path: Path) -> pd.DataFrame:
    """The rows that hold anything, with their index, under their columns' names.

    `cells` are stripped strings, from the table's start.
    """
    filled = cells != ""
    kept, used = filled.any(axis=1), filled.any()
    if has_header:
        kept &= (cells != cells.iloc[0]).any(axis=1)  # Joined files repeat the header.
        names = [name or f"Unnamed {place}" for place, name in enumerate(cells.iloc[0]) if used.iloc[place]]
    else:
        used = used.cummax() & used[::-1].cummax()  # A column keeps its place even if it is empty.
        names = _names_by_place(int(used.sum()), hints, path)
    if repeated := [name for name, uses in collections.Counter(names).items() if uses > 1]:
        raise ValueError(
            f"{path} has two columns named {repeated[0]!r}. Rename one, or if that row is a sample, pass --no-header."
        )
    table = cells.loc[kept, used].set_axis(names, axis=1)
    table.attrs = {"has_header": has_header, "places": dict(zip(names, np.flatnonzero(used).tolist(), strict=True))}
    return table


def _names_by_place(width: int, hints: Hints, path: Path) -> list[str]:
    """The training table's columns, with or without its labels, or else numbers."""
    like = hints.like or Origin("", [])
    unlabelled = [name for name in like.columns if name not in like.label_columns]
    for names in (like.columns, unlabelled, hints.needed):
        if len(names) == width:
            return list(names)
    if like.columns and not like.image_column:
        raise ValueError(
            f"{path} has {width} columns and no header, so it needs those of the training data, "
            f"with or without the labels: {some(like.columns, 12)}."
        )
    return [UNNAMED.format(place + 1) for place in range(width)]
