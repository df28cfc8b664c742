"""Dates and times as people and spreadsheets write them."""

import re
import warnings

import numpy as np
import pandas as pd

from keras_jump.workflow.reading.names import as_text

MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
YEAR_LAST = r"^(\d{1,2})[-/.] ?(\d{1,2})[-/.] ?(\d{4}|\d\d)\b"
# The parser would take nearly any word with a digit for a date, and fill in the rest from today's.
COMPLETE = re.compile(
    rf"^\d{{4}}[-/.]\d\d?\b|^\d{{4}}-\d\d-\d\dT|{YEAR_LAST}"
    rf"|\b{MONTH}\b.*\b\d{{4}}\b|\d[- ]?{MONTH}[- ]?\d\d|^\d{{4}}\W{MONTH}",
    re.IGNORECASE,
)
SHORT_YEAR = re.compile(rf"^(\d\d?)[- ]?({MONTH})[- ]?(\d\d)\b(?!:)", re.IGNORECASE)
LONGEST = 48


def _in_full(year: str) -> str:
    """As POSIX has it. The parser would go by today's date, and so change a model's inputs as it ages."""
    return year if len(year) == 4 else f"{20 if year < '69' else 19}{year}"


def _spellings(cells: pd.Series) -> tuple[np.ndarray, pd.Series]:
    codes, distinct = pd.factorize(as_text(cells))
    return codes, pd.Series(distinct, dtype=object).str.normalize("NFKC")


def shows_day_first(cells: pd.Series) -> bool | None:
    """Whether dates such as `01/02/2024` start with the day. `None` if there are some, and they do not show."""
    text = _spellings(cells)[1]
    parts = text.str.extract(YEAR_LAST).dropna().astype(int)
    days_first, days_second = ((parts[place] > 12).sum() for place in (0, 1))
    if days_first != days_second or parts.empty:
        return bool(days_first > days_second)
    return True if text.str.match(r"\d+\.").any() else None  # Nobody puts the month first with points.


def days(cells: pd.Series, day_first: bool) -> np.ndarray:
    """Days since 1970 in UTC, or NaN. A time alone is on the first. `day_first` settles what the cells do not."""
    codes, text = _spellings(cells)
    if (shown := shows_day_first(text)) is not None:
        day_first = shown

    def in_order(found: re.Match[str]) -> str:
        month, day = found.group(2, 1) if day_first else found.group(1, 2)
        return f"{_in_full(found[3])}-{month:0>2}-{day:0>2}"

    text = text.where(text.str.len() <= LONGEST, "").str.replace(YEAR_LAST, in_order, regex=True)
    text = text.str.replace(SHORT_YEAR, lambda found: f"{found[1]} {found[2]} {_in_full(found[3])}", regex=True)
    text = text.str.replace(r"^((?:19|20)\d\d)(\d\d)(\d\d)$", r"\1-\2-\3", regex=True)
    text = text.str.replace(r"^(\d{4})[年년] ?(\d+)[月월] ?(\d+)[日일]?", r"\1-\2-\3 ", regex=True)
    text = text.str.replace(r"^(?=\d\d?:\d\d)", "1970-01-01 ", regex=True).str.strip()
    with warnings.catch_warnings(action="ignore"):
        complete = text.where(text.map(lambda cell: bool(COMPLETE.search(cell))), "")
        times = pd.to_datetime(complete, format="mixed", utc=True, errors="coerce").dt.tz_localize(None)
    seconds = times.where(times.dt.year.between(1700, 2200)).to_numpy("datetime64[s]")
    return np.asarray((seconds - np.datetime64(0, "s")) / np.timedelta64(1, "D"))[codes]
