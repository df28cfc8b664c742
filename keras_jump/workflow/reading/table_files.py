"""Reads a table as people and spreadsheets save it."""

import collections
import csv
import io
import itertools
from collections.abc import Collection
from pathlib import Path
from typing import Any

import pandas as pd
from bs4.dammit import UnicodeDammit

from keras_jump.workflow.reading.names import plain

SUFFIXES = (".csv", ".tsv", ".parquet")
SEPARATORS = ("\t", ";", "|", ",")  # A tie goes to the first, as commas also stand in numbers and sentences.
SAMPLE_LINES = 200


def read_table(path: Path, expected: Collection[str]) -> pd.DataFrame:
    """The rows that hold anything, numbered from 0. A text file's cells are stripped strings.

    Args:
        expected: Names that the header may have, which tell it from a title above it.
    """
    if path.suffix.lower() == ".parquet":
        try:
            table = pd.read_parquet(path)
        except ValueError as error:
            raise ValueError(f"{path} is not a Parquet file that can be read ({error}). Export it again.") from error
        table = from_frame(table).dropna(how="all").reset_index(drop=True)
    else:
        table = _read_text(path, {plain(name) for name in expected})
    if table.empty:
        raise ValueError(f"{path} has no rows. It needs a header, and a row for each sample.")
    return table


def from_frame(frame: pd.DataFrame) -> pd.DataFrame:
    """A copy with its rows numbered from 0, its index as columns if that has names, and text for all names."""
    table = frame.reset_index(drop=frame.index.names == [None], allow_duplicates=True)
    table.columns = pd.Index([str(name) for name in table.columns.to_flat_index()])
    if table.columns.has_duplicates:
        raise ValueError(
            f"The table has two columns named {table.columns[table.columns.duplicated()][0]!r}. Rename one."
        )
    return table


def _read_text(path: Path, expected: set[str]) -> pd.DataFrame:
    text = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    if "\0" in text:
        raise ValueError(f"{path} is not a table of text. Save it as CSV, in UTF-8.")
    lines = io.StringIO(text, newline=None).readlines()
    sample = list(itertools.islice((line for line in enumerate(lines) if line[1].strip()), SAMPLE_LINES))
    if not sample:
        return pd.DataFrame()
    try:
        separator, records = max(((s, _records(sample, s)) for s in SEPARATORS), key=lambda pair: _regularity(pair[1]))
        start, header = _header(records, expected)
        width = max(len(cells) for line, cells in records if line >= start)
        # The lines above the header are blanked, not dropped, so that errors give the file's own line numbers.
        body = io.StringIO("\n" * start + "".join(lines[start:]))
        options: dict[str, Any] = {"dtype": str, "na_filter": False, "skipinitialspace": True, "index_col": False}
        if separator == "\t" and _has_loose_quotes([line for line in lines[start:] if line.strip()]):
            options["quoting"] = csv.QUOTE_NONE
        cells = pd.read_csv(body, sep=separator, names=range(width), **options)
    except (csv.Error, pd.errors.ParserError) as error:
        raise ValueError(f"{path} is not a regular table ({str(error).strip()}). Check the quotes there.") from error
    cells = cells.apply(lambda column: column.str.strip())
    filled = cells != ""
    if (surplus := filled.iloc[:, len(header) :].any(axis=1)).any():
        raise ValueError(
            f"{path} has a row with more cells than its header: {separator.join(cells[surplus].iloc[0])[:80]!r}. "
            f"Put quotes around any cell that holds {separator!r}."
        )
    cells = cells[filled.any(axis=1) & (cells != cells.iloc[0]).any(axis=1)]  # Joined files repeat the header.
    columns = {place: name or f"Unnamed {place}" for place, name in enumerate(header) if name or filled[place].any()}
    if repeated := [name for name, uses in collections.Counter(map(plain, columns.values())).items() if uses > 1]:
        raise ValueError(f"{path} has two columns named {repeated[0]!r}. It needs a header row, with a name for each.")
    table = cells[list(columns)].rename(columns=columns).reset_index(drop=True)
    table.attrs["separator"] = separator
    return table


def _records(lines: list[tuple[int, str]], separator: str) -> list[tuple[int, list[str]]]:
    """The rows that hold anything, each with the number of its first line."""
    csv.field_size_limit(2**31 - 1)  # A cell may hold a whole document.
    reader = csv.reader((text for _, text in lines), delimiter=separator, skipinitialspace=True)
    records, read = [], 0
    for cells in reader:
        records.append((lines[read][0], [cell.strip() for cell in cells]))
        read = reader.line_num
    return [record for record in records if any(record[1])] or records


def _has_loose_quotes(lines: list[str]) -> bool:
    """Many TSV files quote nothing. A text that starts with a quotation mark must not swallow the next rows."""
    cells = (cell for line in lines for cell in line.rstrip("\n").split("\t") if cell.startswith('"'))
    return len({line.count("\t") for line in lines}) == 1 and any(not cell[1:].endswith('"') for cell in cells)


def _regularity(records: list[tuple[int, list[str]]]) -> tuple[bool, int]:
    width, rows = collections.Counter(len(cells) for _, cells in records).most_common(1)[0]
    return width > 1, rows if width > 1 else 0


def _header(records: list[tuple[int, list[str]]], expected: set[str]) -> tuple[int, list[str]]:
    """Of the first rows that are about as full as the usual one, the one with an expected name, or else the first."""
    counts = sorted(sum(map(bool, cells)) for _, cells in records)
    usual = counts[len(counts) // 2]
    full = [record for record in records if sum(map(bool, record[1])) >= max(min(2, usual), usual - 1)]
    # A name that other rows have too, such as `y` beside `n`, is a value.
    uses = collections.Counter(name for cells in {tuple(cells) for _, cells in full} for name in set(map(plain, cells)))
    names = {name for name in expected if uses[name] == 1}
    return next((record for record in full[: min(10, len(full) - 1)] if names & set(map(plain, record[1]))), full[0])
