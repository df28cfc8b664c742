"""Tables of separated text, as people and spreadsheets save them."""

import collections
import csv
import io
import itertools
from pathlib import Path
from typing import Any

import pandas as pd

from keras_jump.workflow.reading import headers
from keras_jump.workflow.reading.hints import Hints
from keras_jump.workflow.reading.names import plain
from keras_jump.workflow.reading.table import MOSTLY

SEPARATORS = ("\t", ";", "|", ",")  # A tie goes to the first, as commas also stand in numbers and sentences.
SPACES, NONE = " ", "\x1f"  # The second stands in no text, so each row is one cell.
type Lines = list[tuple[int, str]]  # Each with its number in the file.
type Records = list[tuple[int, list[str]]]


def read(text: str, hints: Hints, path: Path, *, may_use_spaces: bool) -> pd.DataFrame:
    """Every cell is a stripped string."""
    lines = io.StringIO(text.replace("\0", ""), newline=None).readlines()  # pandas would end a cell at a NUL.
    sample = list(itertools.islice((line for line in enumerate(lines) if line[1].strip()), headers.SAMPLE_ROWS))
    if not sample:
        return pd.DataFrame()
    csv.field_size_limit(2**31 - 1)  # A cell may hold a whole document.
    try:
        separator = _separator(sample, hints, may_use_spaces)
        quoting = csv.QUOTE_NONE if _has_loose_quotes(lines, separator) else csv.QUOTE_MINIMAL
        records = _records(sample, separator, quoting)
        place, has_header = headers.find_start([cells for _, cells in records], hints, path)
        (start, first), width = records[place], max(len(cells) for _, cells in records[place:])
        # The lines above the start are blanked, not dropped, so that errors give the file's own line numbers.
        body = io.StringIO("\n" * start + "".join(lines[start:]))
        options: dict[str, Any] = {"dtype": str, "na_filter": False, "skipinitialspace": True, "index_col": False}
        options["skip_blank_lines"] = False  # So that a row's number is the one that a spreadsheet shows.
        between = r"\s+" if separator == SPACES else separator
        cells = pd.read_csv(body, sep=between, names=range(width), quoting=quoting, skiprows=start, **options)
    except (csv.Error, pd.errors.ParserError) as error:
        raise ValueError(f"{path} is not a regular table ({str(error).strip()}). Check the quotes there.") from error
    cells = cells.apply(lambda column: column.str.strip()).set_axis(cells.index + start)
    if (surplus := (cells.iloc[:, len(first) :] != "").any(axis=1)).any():
        raise ValueError(
            f"{path} has a row with more cells than its {'header' if has_header else 'first'}: "
            f"{separator.join(cells[surplus].iloc[0])[:80]!r}. Put quotes around any cell that holds {separator!r}."
        )
    table = headers.named(cells, has_header, hints, path)
    table.attrs |= {"separator": None if separator == NONE else separator, "start": start, "quoting": quoting}
    return table


def _separator(sample: Lines, hints: Hints, may_use_spaces: bool) -> str:
    """The one under which most rows have the same number of cells."""
    takes_one = len(hints.needed) == 1
    if takes_one and plain(hints.needed[0]) in (plain(text.strip().strip('"')) for _, text in sample[:3]):
        return NONE
    scores = {separator: _regularity(_records(sample, separator)) for separator in SEPARATORS}
    best = max(scores, key=lambda separator: scores[separator][0])
    # Columns may be lined up with spaces, or with several tabs.
    if may_use_spaces and not takes_one and (best == "\t" or scores[best][1] < MOSTLY):
        rows, share = _regularity(_records(sample, SPACES))
        if share >= MOSTLY and rows > scores[best][0]:
            return SPACES
    rows, share = scores[best]
    return best if rows and not (takes_one and hints.header is False and share < 1) else NONE


def _regularity(records: Records) -> tuple[int, float]:
    """How many rows have the usual number of cells, and their share; or zeros if that number is one."""
    width, rows = collections.Counter(len(cells) for _, cells in records).most_common(1)[0]
    return (rows, rows / len(records)) if width > 1 else (0, 0)


def _records(lines: Lines, separator: str, quoting: Any = csv.QUOTE_MINIMAL) -> Records:
    """The rows that hold anything, each with the number of its first line."""
    texts = (" ".join(text.split()) if separator == SPACES else text for _, text in lines)
    reader = csv.reader(texts, delimiter=separator, skipinitialspace=True, quoting=quoting)
    records, read = [], 0
    for cells in reader:
        records.append((lines[read][0], [cell.strip() for cell in cells]))
        read = reader.line_num
    return [record for record in records if any(record[1])] or records


def _has_loose_quotes(lines: list[str], separator: str) -> bool:
    """Many TSV files and lists quote nothing. A text that starts with a quotation mark must not swallow rows."""
    if separator not in ("\t", NONE):
        return False
    if separator == NONE:
        try:
            collections.deque(csv.reader(map(str.strip, lines), delimiter=NONE, strict=True), maxlen=0)
        except csv.Error:
            return True
        return False
    rows = list(itertools.dropwhile(lambda line: "\t" not in line, filter(str.strip, lines)))
    cells = (cell for line in rows if '"' in line for cell in line.rstrip("\n").split("\t") if cell.startswith('"'))
    return any(not cell[1:].endswith('"') for cell in cells) and len({line.count("\t") for line in rows}) == 1
