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
def opened(path: Path) -> Iterator[Any]:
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

    with opened(path) as book:
        shown = (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
        return [sheet.name for sheet in book.sheets_metadata if (sheet.typ, sheet.visible) == shown]


def read(path: Path, sheet: str | None, hints: Hints) -> pd.DataFrame:
    with opened(path) as book:
        cells = book.get_sheet_by_name(sheet or sheets(path)[0], load_merged_cells=False)
        blank_rows, rows = cells.start[0] if cells.start else 0, cells.to_python()
    return headers.from_rows([[]] * blank_rows + rows, hints, path)
