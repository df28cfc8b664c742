"""Tables in the sheets of Excel and OpenDocument files."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from keras_jump.workflow.reading import headers
from keras_jump.workflow.reading.hints import Hints

SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import python_calamine

    try:
        with path.open("rb") as file, python_calamine.load_workbook(file) as book:
            yield book
    except python_calamine.CalamineError as error:
        raise ValueError(
            f"{path} is not a workbook that can be read ({error}). Save it again, without a password."
        ) from error


def sheets(path: Path) -> list[str]:
    """The names of the sheets of cells that a spreadsheet shows."""
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    with _opened(path) as book:
        shown = (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
        return [sheet.name for sheet in book.sheets_metadata if (sheet.typ, sheet.visible) == shown]


def read(path: Path, sheet: str | None, hints: Hints) -> pd.DataFrame:
    """Every cell is a stripped string, as it would be in a CSV."""
    with _opened(path) as book:
        rows = book.get_sheet_by_name(sheet or sheets(path)[0], load_merged_cells=False).to_python()
    rows = [cells for row in rows if any(cells := list(map(_as_text, row)))]
    if not rows:
        return pd.DataFrame()
    start, has_header = headers.find_start(rows[: headers.SAMPLE_ROWS], hints, path)
    return headers.named(pd.DataFrame(rows[start:], dtype=str), has_header, hints, path)


def _as_text(cell: Any) -> str:
    """A workbook holds whole numbers as floats."""
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell).strip()
