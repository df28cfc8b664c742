"""Samples that are image files."""

import abc
import dataclasses
import io
import os
import warnings
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image

from keras_jump.data.files import FileRows, decoders
from keras_jump.data.images import SKETCH_BYTES, Shape, image_rows, open_image, sketch
from keras_jump.system import cluster
from keras_jump.workflow.console import Console
from keras_jump.workflow.reading.names import some
from keras_jump.workflow.reading.samples import THUMBNAIL_SIDE, Content, Samples, View, digest

HEIGHT, WIDTH, COLOUR, CHECKSUM, DIGEST, SKETCH = range(6)
FACTS = SKETCH + SKETCH_BYTES // 8  # The sketch fills the last columns.
CHUNK = 256
MOST_NAMED = 20


def listed(root: Path, names: Sequence[str], labels: Sequence[str]) -> Samples:
    # A name that is not UTF-8 can be opened, but not written into a report as it is.
    ids = [os.fsencode(name).decode(errors="backslashreplace") for name in names]
    return Samples(np.array(ids, object), np.array(labels, object), ImageFiles(root, np.array(names, object)))


@dataclasses.dataclass(frozen=True)
class EncodedImages(Content):
    """Images that stay on disk. Once inspected, each has a row of `facts`, with no height if it is broken."""

    root: Path
    names: np.ndarray
    facts: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros((0, FACTS), "int64"))

    @abc.abstractmethod
    def encoded(self, row: int) -> bytes: ...

    @abc.abstractmethod
    def rows(self, shape: Shape, margin: int) -> FileRows:
        """The pixels, which are decoded when a batch needs them."""

    @property
    def are_images(self) -> bool:
        return True

    def __len__(self) -> int:
        return len(self.names)

    def where(self, kept: np.ndarray) -> Self:
        return type(self)(self.root, self.names[kept], self.facts[kept] if len(self.facts) else self.facts)

    def view(self, row: int, side: int = THUMBNAIL_SIDE) -> View:
        image = open_image(io.BytesIO(self.encoded(row)), side)
        image.thumbnail((side, side))
        return image

    def sketches(self) -> np.ndarray:
        return np.ascontiguousarray(self.facts[:, SKETCH:]).view("uint8")

    def digests(self) -> np.ndarray:
        return self.facts[:, DIGEST]

    def identity(self) -> tuple[Any, bytes]:
        return b"", self.facts[:, :DIGEST].tobytes()

    def inspected(self, console: Console, *, alone: bool = False) -> Self:
        def inspect(rows: np.ndarray) -> np.ndarray:
            facts = np.zeros((len(rows), FACTS), "int64")
            for part in console.chunks("Checking images", len(rows), CHUNK):
                found = decoders().map(self._inspect, rows[part])
                facts[part] = [row for row, _ in found]
            return facts

        with warnings.catch_warnings(action="ignore"):  # Pillow's, of odd metadata in files that it reads well.
            facts = inspect(np.arange(len(self))) if alone else cluster.share_out(inspect, len(self))
        return dataclasses.replace(self, facts=facts)

    def usable(self, ids: np.ndarray, console: Console) -> np.ndarray:
        whole = self.facts[:, HEIGHT] > 0
        if len(broken := np.flatnonzero(~whole)):
            causes = [f"{ids[row]} ({self._inspect(row)[1]})" for row in broken[:MOST_NAMED]]
            counts = f"{len(broken):,}", f"{len(self):,}"
            if len(broken) > len(self) / 2:
                elsewhere = " If they are elsewhere, pass a folder that holds both them and their table."
                remedy = elsewhere if causes[0].endswith("(missing)") else ""
                which = some([*causes, *ids[broken[MOST_NAMED:]]], 3)
                raise ValueError(
                    f"{counts[0]} of the {counts[1]} images in {self.root} cannot be read: {which}.{remedy}"
                )
            console.note(f"Left out {counts[0]} of {counts[1]} images that cannot be read: {', '.join(causes)}.")
            for start in range(MOST_NAMED, len(broken), 1000):
                console.note(f"Also unreadable: {', '.join(ids[broken[start : start + 1000]])}.", printed=False)
        return whole

    def _inspect(self, row: int) -> tuple[tuple[int, ...], str]:
        """The image's facts, from one reading of it, and what is wrong with it."""
        content = None
        try:
            content = self.encoded(row)
            with Image.open(io.BytesIO(content)) as header:
                width, height = header.size
            pixels = np.asarray(image := open_image(io.BytesIO(content), 64))
        except FileNotFoundError:
            fault = "missing"
        except Image.UnidentifiedImageError:
            fault = "not an image" if content else "empty"
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            fault = str(error).rstrip(".")
        else:
            has_colour = pixels.ndim == 3 and np.ptp(pixels[::3, ::3], axis=2).max() > 8
            facts = height, width, int(has_colour), zlib.crc32(pixels.tobytes()), digest(content)
            return (*facts, *sketch(image).view("int64").tolist()), ""
        return (0, 0, 0, 0, digest(self._place(row) if content is None else content), *[0] * (FACTS - SKETCH)), fault

    def _place(self, row: int) -> bytes:
        """Stands in for the content of an image that is missing."""
        return os.fsencode(self.root / str(self.names[row]))


@dataclasses.dataclass(frozen=True)
class ImageFiles(EncodedImages):
    """`names` are paths from `root`."""

    def file(self, row: int) -> Path:
        return Path(self.root, self.names[row])

    def encoded(self, row: int) -> bytes:
        return self.file(row).read_bytes()

    def rows(self, shape: Shape, margin: int) -> FileRows:
        return image_rows(self.root, self.names.tolist(), shape, margin=margin)
