"""CSV files in which the user's text stays text."""

from pathlib import Path

import pandas as pd

QUOTE = "'"
FORMULA = r"^(?=['=+\-@\t\r])(?![+-]?\d+$)"  # The page's script uses it too.


def escaped(cells: pd.Series) -> pd.Series:
    """Puts a quote before what a spreadsheet would run as a formula, and before a quote."""
    return cells.astype(str).str.replace(FORMULA, QUOTE, regex=True)


def write_csv(table: pd.DataFrame, path: str | Path) -> None:
    """Writes UTF-8. `removeprefix(QUOTE)` gives back each cell's text."""
    text = {str(column): escaped(table[column]) for column in table.select_dtypes(exclude=["number", "bool"])}
    table.assign(**text).to_csv(path, index=False, encoding="utf-8", float_format="%.6g")
