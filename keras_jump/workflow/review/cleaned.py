"""A copy of the user's data in which some samples have other labels, and some are gone."""

import dataclasses
import functools
import re
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from keras_jump.data.npz import load_npz
from keras_jump.workflow.console import Console
from keras_jump.workflow.reading.folders import Tree, folder_of, name_of
from keras_jump.workflow.reading.hints import Hints
from keras_jump.workflow.reading.image_files import ImageFiles
from keras_jump.workflow.reading.label_columns import YES
from keras_jump.workflow.reading.names import as_text, find, some
from keras_jump.workflow.reading.opening import read_rows
from keras_jump.workflow.reading.roles import HELD, role_of
from keras_jump.workflow.reading.samples import Samples
from keras_jump.workflow.review import filing, rewriting
from keras_jump.workflow.review.corrections import REMOVED
from keras_jump.workflow.review.rewriting import Edit, Edits

CHUNK = 256


@dataclasses.dataclass
class Cleaned:
    """All that no decision touches is copied as it is, such as another split.

    Attributes:
        spelled: Each sample's label as the source spells it.
        samples: With the labels that they are to have, or `REMOVED`.
    """

    source: Path | pd.DataFrame
    spelled: np.ndarray
    samples: Samples
    hints: Hints
    notes: list[str]

    def __post_init__(self) -> None:
        assert self.samples.origin is not None
        self.origin = self.samples.origin
        self.changed = np.flatnonzero(self.samples.labels != self.samples.source_labels)

    @functools.cached_property
    def new_paths(self) -> np.ndarray | None:
        """Where each image file lies in the copy, or `""`."""
        if not isinstance(self.samples.content, ImageFiles) or isinstance(self.source, pd.DataFrame):
            return None
        return filing.new_paths(self.samples, self.spelled, self._files, self.notes)

    @functools.cached_property
    def _files(self) -> list[str]:
        """All that make up the data, from its root."""
        root, content = Path(self.origin.root), self.samples.content
        if isinstance(self.source, Path) and self.source.is_dir():
            return [name for entries in Tree(root).walk(strict=True) for name in (*entries.images, *entries.others)]
        if isinstance(content, ImageFiles):  # Those of rows that are not for training too.
            content = read_rows(root / self.origin.files[0], self.hints, self.origin.sheet).content
        images: list[str] = content.names.tolist() if isinstance(content, ImageFiles) else []
        inside = (name for name in dict.fromkeys(images) if not filing.is_outside(name))
        return [*self.origin.files, *(name for name in inside if (root / name).is_file())]

    def write(self, folder: Path, console: Console) -> None:
        if isinstance(self.source, pd.DataFrame):
            return rewriting.write_frame(self.source, self._edits(self.samples.rows[self.changed]), folder / "data.csv")
        root, places = Path(self.origin.root), {name: name for name in self._files}
        if self.new_paths is not None and isinstance(content := self.samples.content, ImageFiles):
            places |= {old: new for old, new in zip(content.names, self.new_paths, strict=True) if old in places}
            if outside := list(filter(filing.is_outside, content.names)):
                self.notes.append(f"Images outside the data's folder are not copied: {some(outside)}.")
        if self.origin.labels_from == "array":
            self._write_arrays(root / self.origin.files[0], folder / places.pop(self.origin.files[0]))
        elif self.origin.labels_from == "table":
            self._write_tables(root, folder)
            places = {old: new for old, new in places.items() if old not in self.origin.files}
        copies = [(root / old, _made_for(folder / new)) for old, new in places.items() if new]
        for part in console.chunks("Copying", len(copies), CHUNK):
            for old, new in copies[part]:
                shutil.copyfile(old, new)

    def _write_tables(self, root: Path, folder: Path) -> None:
        origin = self.origin
        where = origin.in_files(self.samples.rows[self.changed])
        for name in origin.files:
            own = (where["file"] == name).to_numpy(bool)
            edits = self._edits(where["row"].to_numpy(), own)
            names = dict.fromkeys(origin.class_names, self._numbered)
            rewriting.rewrite(root / name, _made_for(folder / name), edits, origin.sheet, names, self.hints, self.notes)

    @functools.cached_property
    def _numbered(self) -> list[str]:
        """The classes in the order of their numbers, if the table stores those. New ones come last."""
        stored = [str(name) for names in self.origin.class_names.values() for name in names]
        chosen = self.samples.labels[self.changed]
        return stored and stored + [name for name in pd.unique(chosen) if name != REMOVED and not find(name, stored)]

    def _edits(self, rows: np.ndarray, among: Any = slice(None)) -> Edits:
        return {int(row): self._cells(sample) for row, sample in zip(rows[among], self.changed[among], strict=True)}

    def _cells(self, sample: int) -> dict[str, Edit] | None:
        label, columns, origin = self.samples.labels[sample], self.origin.label_columns, self.origin
        if label == REMOVED:
            return None
        cells: dict[str, Edit] = {}
        if len(columns) == 1:
            text = str(self._numbered.index(find(label, self._numbered) or "")) if self._numbered else label
            cells[columns[0]] = functools.partial(_like, text)
        elif columns:
            if (marked := find(label, columns)) is None:
                raise ValueError(
                    f"{origin.files[0]} has a column for each class, and none for {label!r}. Add one of zeros to it."
                )
            cells = {column: functools.partial(_marked, column == marked) for column in columns}
        if self.new_paths is not None and (new := self.new_paths[sample]) != (old := self.samples.ids[sample]):
            cells[str(origin.image_column)] = functools.partial(_moved, old, new)
        if not cells:
            raise ValueError("The labels are the folders of the images. Pass the folder that holds those as --data.")
        return cells

    def _write_arrays(self, source: Path, target: Path) -> None:
        arrays, labels, name = load_npz(source), self.samples.labels, self.origin.label_columns[0]
        y, changed = arrays[name], self.changed[labels[self.changed] != REMOVED]
        one_hot, classes = y.ndim == 2 and y.shape[1] > 1, as_text(pd.Series(arrays.get("class_names", []))).tolist()
        stored = as_text(pd.Series(y.argmax(axis=1) if one_hot else y.ravel()))
        new = list(labels[changed])
        if classes and (stored != self.spelled)[self.spelled != ""].any():  # The labels number the names.
            classes += [label for label in dict.fromkeys(new) if not find(label, classes)]
            arrays["class_names"], new = np.array(classes), [str(classes.index(find(own, classes))) for own in new]
        if y.dtype.kind in "US":
            y = y.astype(object)
        values = [_like(text, 0 if one_hot else y.ravel()[:1].tolist()[0]) for text in new]
        if y.dtype != object and (words := [value for value in values if isinstance(value, str)]):
            raise ValueError(f"The labels in {source} are numbers, and {words[0]!r} is not. Give that class a number.")
        if one_hot:
            y = np.pad(y, [(0, 0), (0, max(0, max(values, default=0) + 1 - y.shape[1]))])
            y[changed] = np.eye(y.shape[1])[values]
        elif values:
            y = y.astype(np.result_type(y.dtype, *map(np.min_scalar_type, set(values))))
            y.flat[changed] = values
        arrays[name] = y.astype(str) if y.dtype == object else y
        for key, array in arrays.items():
            is_ours = key != "class_names" and (role_of(key) in HELD) == (role_of(name) in HELD)
            if is_ours and array.shape[:1] == labels.shape:
                arrays[key] = array[labels != REMOVED]
        np.savez_compressed(target, allow_pickle=False, **arrays)


def _made_for(file: Path) -> Path:
    file.parent.mkdir(parents=True, exist_ok=True)
    return file


def _like(text: str, old: Any) -> Any:
    """The text as a value of the old one's kind, if it is one."""
    if isinstance(old, list):
        return [_like(text, next(iter(old), ""))]
    if isinstance(old, bool):
        return {"true": True, "false": False}.get(text.casefold(), text)
    if isinstance(old, int | float) and re.fullmatch(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?", text):
        return float(text) if "." in text or isinstance(old, float) else int(text)
    return text


def _marked(mark: bool, old: Any) -> Any:
    if (str(old).strip().casefold() in YES) == mark:
        return old
    return _like(str(mark) if str(old).strip().isalpha() and old is not None else str(int(mark)), old)


def _moved(old: str, new: str, cell: Any) -> Any:
    """A cell that names an image, spelled as it was if only the class folder differs."""
    before, after = (name_of(folder_of(path)) for path in (old, new))
    if name_of(old) != name_of(new):
        return new
    pattern = rf"(?<![^/\\]){re.escape(before)}(?=[/\\][^/\\]*$)"
    return re.sub(pattern, lambda _: after, cell, flags=re.IGNORECASE) if isinstance(cell, str) else cell
