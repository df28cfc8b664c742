"""Files for people to read."""

from pathlib import Path

import pandas as pd


def write_csv(table: pd.DataFrame, path: str | Path) -> None:
    """Writes a table that spreadsheets open with its accents intact and without running any text as a formula."""
    table = table.copy()
    for column in table.select_dtypes(exclude=["number", "bool"]):
        table[column] = table[column].astype(str).str.replace(r"^(?=['=+\-@\t\r])(?![+-]?\d+$)", "'", regex=True)
    table.to_csv(path, index=False, encoding="utf-8", float_format="%.6g")
