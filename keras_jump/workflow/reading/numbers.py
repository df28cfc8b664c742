"""Numbers as people and spreadsheets write them."""

import dataclasses
from typing import Self

import numpy as np
import pandas as pd

from keras_jump.workflow.reading.names import as_text


@dataclasses.dataclass(frozen=True)
class Numbers:
    """A column's cells, read once with a decimal point and once with a decimal comma. NaN is what cannot be.

    Attributes:
        codes: For each cell, the place of its spelling in the two readings.
    """

    codes: np.ndarray
    with_point: np.ndarray
    with_comma: np.ndarray

    @classmethod
    def of(cls, cells: pd.Series) -> Self:
        if cells.dtype.kind in "biuf":
            values = _in_range(cells)
            return cls(np.arange(len(cells)), values, values)
        codes, distinct = pd.factorize(as_text(cells))
        text = (
            pd.Series(distinct, dtype=str)
            .str.normalize("NFKC")
            .str.replace("[\\s'\u2019%$€£¥]", "", regex=True)
            .str.replace("\u2212", "-")
        )
        text = text.str.replace(r"^\((.*)\)$", r"-\1", regex=True).str.replace(r"^([\d.,]+)-$", r"-\1", regex=True)

        def read(point: str, group: str) -> np.ndarray:
            fits = text.str.fullmatch(
                rf"[+-]?([1-9]\d{{0,2}}(\{group}\d{{2,3}})*\{group}\d{{3}}|\d*)(\{point}\d*)?([eE][+-]?\d+)?"
            )
            values = pd.to_numeric(text.where(fits, "").str.replace(group, "").str.replace(point, "."), errors="coerce")
            return _in_range(values)

        return cls(codes, read(".", ","), read(",", "."))

    def where(self, kept: np.ndarray) -> Self:
        return dataclasses.replace(self, codes=self.codes[kept])

    @property
    def shows_decimal_comma(self) -> bool | None:
        """`None` if both readings fit as many spellings."""
        used = pd.unique(self.codes)
        points, commas = (np.count_nonzero(~np.isnan(values[used])) for values in (self.with_point, self.with_comma))
        return None if points == commas else bool(commas > points)

    def values(self, decimal_comma: bool) -> np.ndarray:
        """`decimal_comma` settles numbers such as `1,234` where the column does not."""
        first, second = self.with_point, self.with_comma
        if decimal_comma if (shown := self.shows_decimal_comma) is None else shown:
            first, second = second, first
        return np.where(np.isnan(first), second, first)[self.codes]


def _in_range(values: pd.Series) -> np.ndarray:
    floats = values.astype("float64")
    return floats.where(floats.abs() < 1e38).to_numpy()
