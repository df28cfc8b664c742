"""From a table to samples: its rows, or the images that it holds or names."""

import dataclasses
import functools
from collections.abc import Collection

import numpy as np
import pandas as pd

from keras_jump.workflow.reading import label_columns, splits
from keras_jump.workflow.reading.folders import folder_of, name_of
from keras_jump.workflow.reading.hints import Hints
from keras_jump.workflow.reading.image_columns import ImageColumn, ImageSearch
from keras_jump.workflow.reading.image_paths import Finder
from keras_jump.workflow.reading.label_columns import NoLabelsError
from keras_jump.workflow.reading.names import as_text, find, some
from keras_jump.workflow.reading.origin import Origin
from keras_jump.workflow.reading.packed_images import Packed
from keras_jump.workflow.reading.roles import is_storage, role_of
from keras_jump.workflow.reading.samples import Key, Samples
from keras_jump.workflow.reading.table import Table, column_named, columns_named, key_of

# What Label Studio adds to every export. It says nothing of a sample.
BOOKKEEPING = ("annotation_id", "annotator", "created_at", "updated_at", "lead_time")


@dataclasses.dataclass
class Listing:
    """One table, read as far as it is asked.

    Attributes:
        role: The split that its name stands for.
        classes: Those of the training data, in their plain spelling, if this is a test set.
    """

    table: pd.DataFrame
    origin: Origin
    finder: Finder
    hints: Hints
    role: str
    classes: Collection[str] = ()
    notes: list[str] = dataclasses.field(default_factory=list)

    def __post_init__(self) -> None:
        self.path = self.finder.tree.root / self.origin.files[0]

    @property
    def is_ours(self) -> bool:
        """Whether it is a report, corrections or predictions, which users keep beside their data."""
        return "predicted_label" in self.table or "corrected_label" in self.table

    @functools.cached_property
    def marks(self) -> pd.Series | None:
        return None if self.hints.predates(3) else splits.marks_in(self.table, exactly=self.hints.predates(4))

    @property
    def splits(self) -> pd.Series | None:
        """Each row's role, if a column or the paths of the images give one."""
        return splits.marks_of_paths(self.labelled, self.hints) if self.marks is None else self.marks

    @property
    def set_aside(self) -> list[str]:
        has_bookkeeping = {"annotation_id", "lead_time"} <= {*self.table} and not self.hints.predates(4)
        names = [name for name in BOOKKEEPING if has_bookkeeping and name in self.table]
        return names if self.marks is None else [*names, str(self.marks.name)]

    @functools.cached_property
    def open_columns(self) -> list[str]:
        taken = {*self.set_aside, *(find(name, self.table.columns) for name in self.hints.ignore_columns)}
        return [name for name in self.table.columns if name not in taken]

    @functools.cached_property
    def images(self) -> ImageColumn | None:
        roles = [self.role] * len(self.table) if self.marks is None else self.marks.replace("", self.role).tolist()
        named = [self.chosen] if self.chosen else label_columns.by_name(self.table)
        features = [name for name in self.open_columns if name not in named[:1]]
        if not named and len(features) == 2:  # One of the two holds the labels.
            labels = [name for name in features if label_columns.could_be_classes(self.table[name].head(500))]
            features = [name for name in features if [name] != labels]
        return ImageSearch(self.table, self.origin, self.finder, roles, features).run(self.hints)

    @property
    def beside_images(self) -> pd.DataFrame:
        assert self.images is not None
        names = [name for name in self.open_columns if name not in (self.images.name, self.hints.id_column)]
        return self.table[[name for name in names if not _holds_packed(self.table[name])]]

    @functools.cached_property
    def chosen(self) -> str | None:
        """The column of labels that the user or the training data names. Test images may be labelled in another way."""
        if (wanted := self.hints.label_column) is None:
            return None
        try:
            return column_named(wanted, self.table, self.path)
        except ValueError as error:
            is_test_of_images, table = self.hints.like and not self.hints.rows_are_samples, self.table
            if is_test_of_images and (label_columns.by_name(table) or label_columns.one_for_each_class(table)):
                return None
            raise NoLabelsError(error) from None

    @functools.cached_property
    def label_names(self) -> list[str]:
        """One column; or one for each class; or none, if the table only lists images that lie in class folders."""
        if self.chosen is not None:
            return [self.chosen]
        names = label_columns.by_name(self.table)
        if self.images is not None:
            others = self.beside_images
            if each := label_columns.one_for_each_class(others):
                return each
            if others.columns.empty and self._folders() is not None:
                return []
            if not names and self.classes:
                names = label_columns.holding(others, self.classes)
            elif not names:
                names = label_columns.beside_images(others)
        elif not self.origin.has_header and not names:
            names = label_columns.at_either_end(self.table)
        elif not names and "lead_time" in self.set_aside:  # Label Studio names the column after its question.
            names = [name for name in self.open_columns if label_columns.could_be_classes(self.table[name])]
        if len(names) != 1:
            names = names or list(self.table.columns)
            examples = names if self.origin.has_header else [f"{name} ({self.table[name][0][:20]})" for name in names]
            raise NoLabelsError(
                f"Which column of {self.path} holds the labels? Name it with --label-column: {some(examples, 12)}."
            )
        return names

    def _folders(self) -> pd.Series | None:
        assert self.images is not None
        if self.images.kind != "files":
            return None
        folders = pd.Series([name_of(folder_of(path)) for path in self.images.samples.ids], dtype=object)
        names = set(folders)
        return folders if len(names) > 1 and not any(is_storage(name) or role_of(name) for name in names) else None

    @functools.cached_property
    def labelled(self) -> Samples:
        """All rows, whatever split they are marked for."""
        names = self.label_names
        stored = {name: own for name, own in self.origin.class_names.items() if [name] == names}
        stored = {} if self.hints.predates(4) else stored
        if len(names) == 1:
            labels = label_columns.from_cells(self.table[names[0]], stored.get(names[0], ()), self.path, self.notes)
        else:
            labels = label_columns.from_marks(self.table[names], self.path, self.notes) if names else self._folders()
        assert labels is not None
        table = self._without_images(self.table.drop(columns=names))
        key = key_of(table, self.hints.id_column and column_named(self.hints.id_column, table, self.path))
        samples = self.images.samples if self.images else Samples.numbered(Table(table), None)
        samples = dataclasses.replace(samples, labels=labels.to_numpy(object), key=key or samples.key)
        if self.images and not self.classes:
            self._note_other_columns(self.images, [*names, key.name if key else ""])
        return self._traced(samples).with_origin(label_columns=names, class_names=stored, set_aside=self.set_aside)

    def _note_other_columns(self, images: ImageColumn, used: list[str]) -> None:
        columns_named(self.hints.ignore_columns, self.table, self.path)  # Refuses a misspelled name.
        if unused := label_columns.beside_images(self.beside_images.drop(columns=used, errors="ignore")):
            self.notes.append(
                f"The model learns from the images, and not from the columns {some(unused, 12)}. For the other way "
                f"round, pass --ignore-column {images.name}."
            )

    def unlabelled(self) -> Samples:
        """The samples to predict: rows of the needed columns, or else images."""
        if needed := self.hints.needed:
            try:
                used = columns_named(needed, self.table, self.path)
            except ValueError as error:
                may_lack_one = self.origin.encoding and not any(find(name, self.table.columns) for name in needed)
                raise ValueError(
                    f"{error}{' If it has no header, pass --no-header.' if may_lack_one else ''}"
                ) from None
            cells = pd.DataFrame(dict(zip(needed, map(self.table.get, used), strict=True)))
            samples = Samples.numbered(Table(cells), None)
        elif self.images is None:
            raise ValueError(
                f"This model takes no table of features, and no column of {self.path} holds or names images. Put the "
                f"images in or below its folder, or name their column with --image-column: {some(self.table, 12)}."
            )
        else:
            samples, used = self.images.samples, [self.images.name]
        # New rows may repeat a key, as when a customer comes twice.
        if named := self.hints.id_column and find(self.hints.id_column, self.table.columns):
            key: Key | None = Key(named, as_text(self.table[named]).to_numpy(object), True)
        else:
            key = key_of(self.table.drop(columns=used), None)
        return self._traced(dataclasses.replace(samples, key=key or samples.key))

    def _without_images(self, table: pd.DataFrame) -> pd.DataFrame:
        """Such cells only say where an image lies for now. Their column stays, so that the user can name it."""
        return table.assign(**{name: "" for name in table if _holds_packed(table[name])})

    def _traced(self, samples: Samples) -> Samples:
        samples = dataclasses.replace(samples, rows=np.arange(len(samples)), origin=self.origin)
        images = self.images
        return samples.with_origin(image_column=images.name, images_as=images.kind) if images else samples


def _holds_packed(cells: pd.Series) -> bool:
    return cells.dtype == object and any(isinstance(cell, Packed) for cell in cells.dropna().head(10))
