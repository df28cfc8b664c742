"""Samples that are the rows of an array, as an `.npz` holds them."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from PIL import Image

from keras_jump.data.images import sketch
from keras_jump.data.labels import minus_one_is_a_mark
from keras_jump.data.npz import load_npz
from keras_jump.workflow.reading.names import as_text, find, some
from keras_jump.workflow.reading.origin import Origin
from keras_jump.workflow.reading.samples import THUMBNAIL_SIDE, Content, Samples, View, digest

INPUT_ARRAYS = ("x_train", "x", "train_x", "images", "train_images", "data", "features", "arr_0")
LABEL_ARRAYS = ("y_train", "y", "train_y", "labels", "train_labels", "label", "target", "arr_1")
VALUES_SHOWN = 100  # Of a vector. Nobody judges one by reading more.


@dataclasses.dataclass(frozen=True)
class Array(Content):
    """Images or vectors."""

    values: np.ndarray

    def __len__(self) -> int:
        return len(self.values)

    @property
    def pixels(self) -> np.ndarray | None:
        """A view of the values as `(images, height, width, 1 or 3)`, if they are images."""
        array = self.values
        if array.ndim == 3:
            array = array[..., None]
        elif array.ndim == 4 and array.shape[1] in (1, 3):
            array = np.moveaxis(array, 1, 3)
        return array if array.ndim == 4 and array.shape[3] in (1, 3) and min(array.shape[1:3]) >= 8 else None

    @property
    def are_images(self) -> bool:
        return self.pixels is not None

    def where(self, kept: np.ndarray) -> Self:
        return type(self)(self.values[kept])

    def view(self, row: int, side: int = THUMBNAIL_SIDE) -> View:
        if (pixels := self.pixels) is None:
            values = self.values[row].ravel()
            cells = [(str(place), f"{value:.4g}") for place, value in enumerate(values[:VALUES_SHOWN])]
            return cells + ([("…", f"{len(values) - len(cells):,} more values")] if len(values) > len(cells) else [])
        own = pixels[row]
        if own.dtype != "uint8":
            own = np.interp(own, (float(own.min()), float(own.max())), (0, 255))
        image = Image.fromarray(own.astype("uint8").squeeze())
        image.thumbnail((side, side))
        return image

    def sketches(self) -> np.ndarray:
        pixels = self.pixels
        assert pixels is not None
        black, white = (0, 255) if pixels.dtype == "uint8" else (float(pixels.min()), float(pixels.max()))
        as_bytes = (((own - black) * (255 / (white - black or 1))).round().astype("uint8") for own in pixels)
        return np.stack([sketch(Image.fromarray(own.squeeze())) for own in as_bytes])

    def digests(self) -> np.ndarray:
        return np.fromiter((digest(row.tobytes()) for row in self.values), "int64")

    def identity(self) -> tuple[Any, bytes]:
        return np.ascontiguousarray(self.values).data, b""


def read_labelled(path: Path, label_name: str | None) -> tuple[Samples, Samples | None]:
    arrays = load_npz(path)

    def split(x_names: Sequence[str], y_names: Sequence[str]) -> Samples:
        x, y = _input_array(arrays, x_names, path), arrays[_name(arrays, y_names, path)]
        if y.ndim == 2 and y.shape[1] > 1 and np.isin(y, (0, 1)).all() and (y.sum(axis=1) <= 1).all():
            y = np.where(y.any(axis=1), y.argmax(axis=1), np.nan)
        if y.size != len(x):
            raise ValueError(
                f"{path} has {len(x):,} samples and labels of shape {y.shape}. It needs one class for each."
            )
        labels = as_text(pd.Series(y.ravel()))
        names = {str(number): name for number, name in enumerate(as_text(pd.Series(arrays.get("class_names", []))))}
        found = set(labels) - {""}
        if names and found == {*names, "-1"} and minus_one_is_a_mark((), "", names=names):
            found.remove("-1")
        named = found <= set(names)
        x_name, y_name = _name(arrays, x_names, path), _name(arrays, y_names, path)
        origin = Origin(str(path.parent.absolute()), [path.name], "array", label_columns=[y_name], marked=x_name)
        return dataclasses.replace(Samples.numbered(Array(x), labels.map(names) if named else labels), origin=origin)

    train = split(INPUT_ARRAYS, [label_name] if label_name else LABEL_ARRAYS)
    return train, split(["x_test"], ["y_test"]) if find("x_test", arrays) and find("y_test", arrays) else None


def read_unlabelled(path: Path) -> Samples:
    arrays = load_npz(path)
    return Samples.numbered(Array(_input_array(arrays, ("x_test", *INPUT_ARRAYS, *list(arrays)[:1]), path)), None)


def _name(arrays: dict[str, np.ndarray], names: Sequence[str], path: Path) -> str:
    for wanted in names:
        if (name := find(wanted, arrays)) and arrays[name].ndim:
            return name
    raise ValueError(f"{path} has no array named {' or '.join(names[:2])}. It has: {some(arrays, 12)}.")


def _input_array(arrays: dict[str, np.ndarray], names: Sequence[str], path: Path) -> np.ndarray:
    x = arrays[_name(arrays, names, path)]
    if x.dtype.kind not in "biuf":
        raise ValueError(f"The inputs in {path} are not numbers. Save text as a CSV with a text and a label column.")
    return x
