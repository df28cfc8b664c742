"""Opens an `.npz`."""

import zipfile
from pathlib import Path

import numpy as np


def load_npz(path: str | Path) -> dict[str, np.ndarray]:
    try:
        return dict(np.load(path))
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        remedy = "Save it with `numpy.savez`, as arrays of numbers or strings; pickled objects are never loaded."
        raise ValueError(f"{path} cannot be read as an .npz. {remedy}") from error
