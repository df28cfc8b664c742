"""Names as people write them: of classes, columns and files."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd


def tidy(name: str) -> str:
    """With single spaces, and accents composed, as macOS does not store them."""
    return unicodedata.normalize("NFC", " ".join(name.split()))


def plain(name: str) -> str:
    """What other spellings of one name share. The case of a lone letter counts: `a` and `A` can be two classes."""
    name = unicodedata.normalize("NFKC", tidy(name))
    return name if len(name) == 1 else re.sub(r"^(-?\d+)\.0$", r"\1", name.casefold())


def alike(wanted: str, names: Iterable[str]) -> list[str]:
    """The names that differ from `wanted` at most in spaces and letter case."""
    return [name for name in names if tidy(name).casefold() == tidy(wanted).casefold()]


def find(wanted: str, names: Iterable[str]) -> str | None:
    """The name that is `wanted`, or else one that differs only in spaces and letter case."""
    found = alike(wanted, names)
    return wanted if wanted in found else next(iter(found), None)


def natural(name: str) -> list[Any]:
    """A sort key that puts 2 before 10."""
    parts = re.split(r"([0-9]+)", name.casefold())
    return [[int(part) if place % 2 else part for place, part in enumerate(parts)], name]


def as_text(cells: pd.Series) -> pd.Series:
    """Any column as strings, with `""` for a missing cell and no `.0` on whole numbers."""
    if isinstance(cells.dtype, pd.StringDtype):
        return cells.fillna("").astype(str).str.strip()
    text = cells.astype(object).map(lambda cell: cell.decode(errors="replace") if isinstance(cell, bytes) else cell)
    text = text.astype(str).where(cells.notna(), "").str.strip()
    return text.str.removesuffix(".0") if cells.dtype.kind == "f" else text


def respelled(cells: pd.Series, known: Sequence[str] = ()) -> pd.Series:
    """Each cell in the `known` spelling of its name, or else in the commonest one."""
    counts = cells.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    spelling = {plain(name): tidy(name) for name in [*counts.index[::-1], *known]}
    return cells.map({name: spelling[plain(name)] for name in counts.index})


def some(names: Iterable[Any], most: int = 5) -> str:
    """A short list for a message."""
    names = list(names)
    return ", ".join(map(str, names[:most])) + (f" and {len(names) - most:,} more" if len(names) > most else "")
