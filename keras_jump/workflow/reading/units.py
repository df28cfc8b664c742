"""Numbers that carry a unit, such as `70.3 kg` or `USD 12.50`."""

import pandas as pd

from keras_jump.workflow.reading.names import as_text

AMOUNT = r"[-+\u2212$€£¥]*\d[\d.,' ]*?(?:[eE][-+]?\d+)?"
WITH_UNIT = r"^(?:([^\W\d]{1,4}[$.]?) ?)?(" + AMOUNT + r") ?((?:[^\W\d]|[°/])\S*(?: [^\W\d]\S*)?)?$"


def split(cells: pd.Series) -> pd.DataFrame:
    """Each cell's `amount` as it is spelled, its `unit` in lower case, and whether that `leads`. Else `""`."""
    codes, distinct = pd.factorize(as_text(cells))
    parts = pd.Series(distinct, dtype=object).str.normalize("NFKC").str.extract(WITH_UNIT)
    before, amount, after = parts.fillna("").to_numpy(object).T
    # `1 day` and `2 days` have one unit.
    unit = pd.Series(before + after, dtype=object).str.casefold().str.replace(r"(?<=\w\w)s$", "", regex=True)
    return pd.DataFrame({"amount": amount, "unit": unit, "leads": before != ""}).iloc[codes].set_axis(cells.index)
