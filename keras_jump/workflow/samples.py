"""The user's data, of whatever kind, as ids, labels and inputs."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from PIL import Image

from keras_jump.data.images import open_image
from keras_jump.workflow.names import as_text

THUMBNAIL_SIDE = 144
CELLS_SHOWN, LETTERS_SHOWN = 16, 600


@dataclasses.dataclass(frozen=True)
class ImagePaths:
    """Image files, by their paths from `root`."""

    root: Path
    names: np.ndarray


Inputs: TypeAlias = ImagePaths | np.ndarray | pd.DataFrame


@dataclasses.dataclass(frozen=True)
class Key:
    """The column by which the user knows the samples, as strings."""

    name: str
    values: np.ndarray
    named_by_user: bool

    @property
    def counts_rows(self) -> bool:
        steps = pd.to_numeric(pd.Series(self.values), errors="coerce").diff()
        return bool((steps[1:] == 1).all())


@dataclasses.dataclass(frozen=True)
class Samples:
    """Rows of a set. Leaving some out never changes the others' ids.

    Attributes:
        ids: A file's path, or a row's number from 0.
        labels: Strings, with `""` for none.
        fingerprints: Of each sample's content, once `identities.identified` has made them.
        source_labels: From then too: the labels as the user's data has them, before any correction.
    """

    ids: np.ndarray
    labels: np.ndarray
    inputs: Inputs
    key: Key | None = None
    fingerprints: np.ndarray = dataclasses.field(default_factory=lambda: np.array([], object))
    source_labels: np.ndarray = dataclasses.field(default_factory=lambda: np.array([], object))

    @classmethod
    def numbered(cls, inputs: np.ndarray | pd.DataFrame, labels: Any) -> "Samples":
        text = np.full(len(inputs), "", object) if labels is None else as_text(pd.Series(labels)).to_numpy(object)
        return cls(np.arange(len(inputs)), text, inputs)

    def __len__(self) -> int:
        return len(self.ids)

    def where(self, kept: np.ndarray) -> "Samples":
        inputs = self.inputs
        if kept.all():
            return self
        rows = ImagePaths(inputs.root, inputs.names[kept]) if isinstance(inputs, ImagePaths) else inputs[kept]
        key = self.key and dataclasses.replace(self.key, values=self.key.values[kept])
        identifying = (column[kept] if len(column) else column for column in (self.fingerprints, self.source_labels))
        return Samples(self.ids[kept], self.labels[kept], rows, key, *identifying)

    @property
    def table(self) -> pd.DataFrame:
        assert isinstance(self.inputs, pd.DataFrame)
        return self.inputs

    @property
    def are_images(self) -> bool:
        inputs = self.inputs
        return isinstance(inputs, ImagePaths) or (isinstance(inputs, np.ndarray) and as_pixels(inputs) is not None)

    def view(self, row: int) -> Image.Image | list[tuple[str, str]]:
        """One sample, for a person to judge."""
        inputs = self.inputs
        if isinstance(inputs, pd.DataFrame):
            cells = as_text(inputs.iloc[row, :CELLS_SHOWN])
            return [(str(name), cell[:LETTERS_SHOWN]) for name, cell in cells.items()]
        if isinstance(inputs, ImagePaths):
            image = open_image(inputs.root / inputs.names[row], THUMBNAIL_SIDE)
        elif (pixels := as_pixels(inputs)) is None:
            return [(str(place), f"{value:.4g}") for place, value in enumerate(inputs[row].ravel()[:CELLS_SHOWN])]
        else:
            own = pixels[row] if pixels.dtype == "uint8" else np.interp(pixels[row], _extremes(pixels[row]), (0, 255))
            image = Image.fromarray(own.astype("uint8").squeeze())
        image.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
        return image


def _extremes(values: np.ndarray) -> Sequence[float]:
    return float(values.min()), float(values.max())


def as_pixels(array: np.ndarray) -> np.ndarray | None:
    """A view of the array as `(images, height, width, 1 or 3)`, if it holds images."""
    if array.ndim == 3:
        array = array[..., None]
    elif array.ndim == 4 and array.shape[1] in (1, 3):
        array = np.moveaxis(array, 1, 3)
    return array if array.ndim == 4 and array.shape[3] in (1, 3) and min(array.shape[1:3]) >= 8 else None
