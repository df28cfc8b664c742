"""Images in a table's cells. They are copied, still encoded, to a temporary file, and stream from it."""

import ast
import base64
import contextlib
import dataclasses
import io
import re
import tempfile
import threading
import weakref
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image

from keras_jump.data.files import FileRows
from keras_jump.data.images import Shape, image_rows
from keras_jump.workflow.reading.image_files import EncodedImages

# How JPEG, PNG, GIF and WebP begin in base64; and as Python prints their bytes, which is what a CSV of them holds.
BASE64 = re.compile(r"data:image/[\w.+-]+;base64,|(?=(?:/9j/|iVBORw0KGg|R0lGOD|UklGR)[\w+/]{24})")
PRINTED = re.compile(r"""\{'bytes': b['"]|b['"](?:\\xff\\xd8|\\x89PNG|GIF8|RIFF)""")


def _unwrapped(cell: Any) -> tuple[Any, str]:
    """The image in a list of one or in a record, and the name that Hugging Face keeps beside it."""
    if isinstance(cell, list | np.ndarray) and len(cell) == 1:
        return _unwrapped(cell[0])
    if isinstance(cell, dict):
        return next((own for own in cell.values() if isinstance(own, bytes)), None), str(cell.get("path") or "")
    return cell, ""


def is_encoded_image(cell: Any) -> bool:
    if isinstance(cell, dict) and "bytes" in cell:
        return True
    cell = _unwrapped(cell)[0]
    if isinstance(cell, bytes):
        with contextlib.suppress(OSError, ValueError, Image.DecompressionBombError), Image.open(io.BytesIO(cell)):
            return True
    if isinstance(cell, str):
        return bool(BASE64.match(cell) or PRINTED.match(cell))
    return isinstance(cell, Packed | Image.Image)


@dataclasses.dataclass(frozen=True, slots=True)
class Packed:
    """One image's place in a spool, and the name of the file that it once was."""

    spool: "Spool"
    start: int
    length: int
    name: str = ""


class Spool:
    """A table cannot be read a row at a time in a shuffled order, and this can. The system deletes it."""

    def __init__(self) -> None:
        self.file: IO[bytes] | None = None
        self.size, self.lock = 0, threading.Lock()

    def packed(self, cell: Any) -> Packed | str | None:
        """Where the cell's image now is; or its path, if the cell has only that."""
        if isinstance(cell, Packed):
            return cell
        cell, name = _unwrapped(_unquoted(cell) if isinstance(cell, str) else cell)
        if isinstance(cell, Image.Image):
            cell.save(encoded := io.BytesIO(), "tiff")  # It takes every mode, and loses nothing.
            cell = encoded.getvalue()
        if not isinstance(cell, bytes):
            return name or None
        if self.file is None:
            self.file = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the samples do)
            weakref.finalize(self, self.file.close)
        try:
            self.file.seek(self.size)
            self.file.write(cell)
        except OSError as error:
            remedy = "Set TMPDIR to a larger disk."
            raise OSError(error.errno, f"The images do not fit in {tempfile.gettempdir()}. {remedy}") from error
        self.size += len(cell)
        return Packed(self, self.size - len(cell), len(cell), name)

    def read(self, image: Packed) -> bytes:
        assert self.file is not None
        with self.lock:
            self.file.seek(image.start)
            return self.file.read(image.length)


def _unquoted(cell: str) -> Any:
    """What a cell of text stands for. One that is damaged is then named among the images that cannot be read."""
    with contextlib.suppress(ValueError, SyntaxError):
        if PRINTED.match(cell):
            return ast.literal_eval(cell)
        return base64.b64decode(cell.rpartition(",")[2]) if cell else None
    return cell.encode(errors="replace")


@dataclasses.dataclass(frozen=True)
class PackedImages(EncodedImages):
    """`names` holds a `Packed` for each sample that has an image, and `root` is the table."""

    @property
    def lengths(self) -> np.ndarray:
        return np.array([image.length if isinstance(image, Packed) else 0 for image in self.names])

    def encoded(self, row: int) -> bytes:
        if not isinstance(image := self.names[row], Packed):
            raise FileNotFoundError(image)
        return image.spool.read(image)

    def rows(self, shape: Shape, margin: int) -> FileRows:
        decode: Callable[[Any], np.ndarray] = image_rows(self.root, [], shape, margin=margin).decode
        # A name is the row's number and a hash of its image.
        names = np.array([f"{row}-{own & 0xFFFFFFFF}" for row, own in enumerate(self.digests().tolist())], object)
        return _PackedRows(
            Path(), names, lambda path: decode(io.BytesIO(self.encoded(int(path.name.split("-")[0])))), shape
        )


class _PackedRows(FileRows):
    def checksums(self) -> np.ndarray:
        return np.fromiter((zlib.crc32(name.encode()) for name in self.names), "uint32")
