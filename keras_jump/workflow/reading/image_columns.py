"""The column of a table that holds its images: as paths, ids, bytes or pixel values."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from keras_jump.data.images import is_image
from keras_jump.workflow.reading import pixels
from keras_jump.workflow.reading.arrays import Array
from keras_jump.workflow.reading.folders import folder_of, name_of
from keras_jump.workflow.reading.hints import Hints
from keras_jump.workflow.reading.image_files import listed
from keras_jump.workflow.reading.image_paths import Cell, Finder, as_path, stem_of
from keras_jump.workflow.reading.names import as_text, find, some
from keras_jump.workflow.reading.origin import Origin
from keras_jump.workflow.reading.packed_images import Packed, PackedImages, Spool, is_encoded_image
from keras_jump.workflow.reading.roles import words
from keras_jump.workflow.reading.samples import Key, Samples
from keras_jump.workflow.reading.table import MAYBE_ID, MOSTLY, column_named

IMAGE_WORDS = {"image", "images", "img", "photo", "picture", "pic", "pixel", "pixels", "imageid", "imagename"}
FILE_WORDS = {"file", "filename", "filepath", "fname", "path", "name", "id", "url", "bytes"}
GLANCE, LONGEST_ID = 200, 255
NUMBER = re.compile(r"[-+\d.,eE]{1,30}")


@dataclasses.dataclass(frozen=True)
class ImageColumn:
    """`kind` is a key of `origin.IMAGES_AS`. The `samples` have no labels yet."""

    name: str
    kind: str
    samples: Samples


def _says_image(name: str) -> bool:
    """As `image_id` and `file_name` do, and `mask_path` does not."""
    own = set(words(name))
    return own <= IMAGE_WORDS | FILE_WORDS and bool(own - {"id", "name"})


class ImageSearch:
    """Looks for images in one table.

    Attributes:
        roles: Each row's split, which tells files of one name apart.
        features: The columns that could be learned from, if the table had no images.
    """

    def __init__(
        self, table: pd.DataFrame, origin: Origin, finder: Finder, roles: Sequence[str], features: Sequence[str]
    ) -> None:
        self.table, self.origin, self.finder, self.roles, self.features = table, origin, finder, roles, features
        self.path, self.located = finder.tree.root / origin.files[0], dict[str, list[str | None]]()
        self.glanced = dict(zip(table, table.iloc[:: 1 + len(table) // GLANCE].to_numpy(object).T, strict=True))

    def run(self, hints: Hints) -> ImageColumn | None:
        if hints.image_column is not None:
            name = column_named(hints.image_column, self.table, self.path)
            return self._read(name, self._kind(name) or "files")
        if hints.rows_are_samples:
            return None
        kinds = {name: kind for name in self.features if (kind := self._kind(name))}
        if hints.like and (trained := find(hints.like.image_column or "", self.features)):
            return self._read(trained, kinds.get(trained, "files"))
        if hints.predates(4):
            kinds = dict([(name, kind) for name, kind in kinds.items() if kind == "files"][:1])
        found = [
            self._read(name, kind) for name, kind in kinds.items() if kind == "bytes" or self._has_files(name, kind)
        ]
        if not found and (len(self.features) == 1 or not hints.predates(4)):
            found = [self._read(name, "files") for name in self._id_columns() if self._names_files(name)]
        if found or not kinds:
            return self._one_of(found)
        name, kind = next(iter(kinds.items()))
        if kind == "pixels" and not _says_image(name) and not hints.like:
            raise ValueError(
                f"The column {name} of {self.path} could hold the pixels of images, or lists of other numbers. For "
                f"images, pass --image-column {name}; otherwise --text-column {name} or --ignore-column {name}."
            )
        if kind == "files" and len(self.features) > 1 and not hints.like:
            raise ValueError(
                f"The column {name} of {self.path} names images, such as {self._glance(name)[0]}, and none "
                f"of them is in {self.finder.tree.root.absolute()}. To learn from the images, put them in or below "
                f"that folder. To learn from the other columns, pass --ignore-column {name}."
            )
        return self._read(name, kind)

    def _glance(self, name: str) -> list[Any]:
        """Some filled cells from all over the column."""
        cells = self.glanced[name]
        return [cell for cell in cells[pd.notna(cells)] if not isinstance(cell, str) or cell]

    def _kind(self, name: str) -> str | None:
        first = (cells := self._glance(name))[:10]
        if all(NUMBER.fullmatch(cell) if isinstance(cell, str) else isinstance(cell, int | float) for cell in first):
            return None
        if sum(map(is_encoded_image, first)) > len(first) / 2 or any(isinstance(cell, Packed) for cell in first):
            return "bytes"
        if _says_image(name) and any(isinstance(cell, bytes) and b"\0" in cell for cell in first):
            return "bytes"  # Of a kind that is not read, which is said when they are checked.
        paths = (as_path(cell.strip()) for cell in cells if isinstance(cell, str) and "." in cell)
        if sum(map(is_image, paths)) > len(cells) / 2:
            return "files"
        lists = sorted(map(pixels.values_in, first), key=len)
        usual, is_named = lists[len(lists) // 2], bool(IMAGE_WORDS & set(words(name))) and _says_image(name)
        could_be = pixels.shape_of(len(usual)) and len(usual) == len(lists[-1]) and pixels.are_bytes(usual)
        return "pixels" if len(usual) >= pixels.SMALLEST_SIDE**2 and (is_named or could_be) else None

    def _located(self, name: str) -> list[str | None]:
        if name not in self.located:
            paths = map(as_path, as_text(self.table[name]).tolist())
            folders = np.repeat(np.array(list(map(folder_of, self.origin.files)), object), self.origin.rows)
            self.located[name] = self.finder.located(list(map(Cell, paths, folders, self.roles)))
        return self.located[name]

    def _has_files(self, name: str, kind: str) -> bool:
        return kind == "files" and any(self._located(name))

    def _id_columns(self) -> list[str]:
        """Those whose cells are the names, without their endings, of images near the table."""

        def meets(name: str) -> bool:
            cells = [str(cell).removesuffix(".0") for cell in self._glance(name)]
            is_likely = len(self.features) == 1 or name == self.table.columns[0] or MAYBE_ID.search(name)
            if all(map(NUMBER.fullmatch, cells[:10])) and not (is_likely or _says_image(name)):
                return False
            if len(set(cells)) <= len(cells) / 2 or max(map(len, cells)) > LONGEST_ID:
                return False
            stems = self.finder.stems
            hits = sum(stem_of(name_of(as_path(cell))) in stems for cell in cells)
            return hits > 0 and hits * len(self.table) / len(cells) >= min(len(self.table), len(stems)) / 10

        return list(filter(meets, self.features))

    def _names_files(self, name: str) -> bool:
        """Codes are not the names of files by chance. Words and small numbers may be."""
        files, cells = set(filter(None, self._located(name))), as_text(self.table[name])
        share, are_numbers = len(files) / cells.nunique(), cells.str.fullmatch(r"\d*").all()
        if share > 0.5 and (_says_image(name) or len(self.features) == 1):
            return True
        if share <= (0 if _says_image(name) else 0.5 if are_numbers else 0.1):
            return False
        if are_numbers:
            around = sum(len(self.finder.tree.entries(folder).images) for folder in set(map(folder_of, files)))
            is_sure = min(share, len(files) / around) >= MOSTLY
        else:
            is_sure = share > 0.5 and bool(MAYBE_ID.search(name) or cells.str.contains(r"\d").mean() > 0.5)
        if not is_sure:
            raise ValueError(
                f"The column {name} of {self.path} could hold the names of images, such as {min(files)}. To learn from "
                f"those, pass --image-column {name}. To learn from the other columns, pass --ignore-column {name}."
            )
        return True

    def _one_of(self, found: list[ImageColumn]) -> ImageColumn | None:
        """Columns that name the same files are one. Of others, only one may say that it holds the images."""
        distinct = {
            (column.name if column.kind == "bytes" else "", *column.samples.ids): column for column in found[::-1]
        }
        found = list(distinct.values())[::-1]
        stored = [column for column in found if column.kind == "bytes"] or found
        if len(chosen := [column for column in stored if _says_image(column.name)] or stored) > 1:
            names = some(column.name for column in chosen)
            raise ValueError(f"{self.path} has images in several columns. Name one with --image-column: {names}.")
        return next(iter(chosen), None)

    def _read(self, name: str, kind: str) -> ImageColumn:
        cells = self.table[name]
        if kind == "pixels":
            return ImageColumn(name, kind, Samples.numbered(Array(pixels.read(cells, self.path)), None))
        if kind == "bytes":
            packed = np.array(list(map(Spool().packed, cells)), object)
            if any(isinstance(cell, Packed) for cell in packed):
                return ImageColumn(name, kind, _stored(packed, name, self.path))
            self.table = self.table.assign(**{name: packed})  # Only their paths were stored.
        pairs = enumerate(zip(self._located(name), as_text(self.table[name]).tolist(), strict=True))
        files = [file or as_path(cell) or f"(row {row})" for row, (file, cell) in pairs]
        return ImageColumn(name, "files", listed(self.finder.tree.root, files, [""] * len(files)))


def _stored(packed: np.ndarray, column: str, path: Path) -> Samples:
    """The names that the files once had are a key, if they differ."""
    names = np.array([cell.name if isinstance(cell, Packed) else cell or "" for cell in packed], object)
    key = Key(column, names, False) if len(set(names) - {""}) == len(names) else None
    return dataclasses.replace(Samples.numbered(PackedImages(path, packed), None), key=key)
