"""Square images whose pixel values are written out in a table's cells."""

import math
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

SMALLEST_SIDE, CLEARLY = 8, 0.9
BETWEEN = str.maketrans(",;[]()", " " * 6)


def values_in(cell: Any) -> np.ndarray:
    """A list of numbers, or a text of them. Empty for anything else."""
    try:
        with warnings.catch_warnings(action="error"):
            if isinstance(cell, str):
                return np.fromstring(cell.translate(BETWEEN).strip(), "float32", sep=" ")
            if isinstance(cell, np.ndarray) and cell.dtype.kind == "O":  # As Arrow gives nested lists.
                return np.concatenate(list(map(values_in, cell)))
            return np.asarray(cell if isinstance(cell, list | np.ndarray) else [], "float32").ravel()
    except (ValueError, TypeError, DeprecationWarning):
        return np.zeros(0, "float32")


def shape_of(count: int) -> tuple[int, int, int] | None:
    for channels in (1, 3):
        if (side := math.isqrt(count // channels)) >= SMALLEST_SIDE and side * side * channels == count:
            return side, side, channels
    return None


def are_bytes(values: np.ndarray) -> bool:
    return bool(((values >= 0) & (values <= 255) & (values % 1 == 0)).all())


def read(cells: pd.Series, path: Path) -> np.ndarray:
    """`(rows, side, side, channels)`."""
    count = int(np.median([len(values_in(cell)) for cell in cells.head(20)]))
    if (shape := shape_of(count)) is None:
        raise ValueError(
            f"The column {cells.name} of {path} has {count:,} numbers a row, which make no square image. Save the "
            f"images as files or as an .npz, or pass --ignore-column {cells.name}."
        )
    images: np.ndarray = np.empty((len(cells), count), "uint8")
    for row, cell in enumerate(cells):
        if len(values := values_in(cell)) != count:
            raise ValueError(
                f"Row {row} of {path} has {len(values):,} numbers under {cells.name}, where others have {count:,}. "
                "Mend or remove that row."
            )
        if images.dtype == "uint8" and not are_bytes(values):
            images = images.astype("float32")
        images[row] = values
    # Colours mostly come pixel by pixel, but may come a plane at a time. In the right order, neighbours are alike.
    by_pixel, by_plane = images.reshape(-1, *shape), np.moveaxis(images.reshape(-1, shape[2], *shape[:2]), 1, 3)
    return by_plane if _roughness(by_plane) < CLEARLY * _roughness(by_pixel) else by_pixel


def _roughness(images: np.ndarray) -> float:
    return sum(float(np.abs(np.diff(images[:200].astype("float32"), axis=axis)).mean()) for axis in (1, 2))
