"""Which of a download's tables holds the samples, among notes, lists of classes and other formats of itself."""

import contextlib
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from keras_jump.data.images import is_image
from keras_jump.workflow.reading import label_columns
from keras_jump.workflow.reading.folders import name_of
from keras_jump.workflow.reading.hints import Hints
from keras_jump.workflow.reading.image_files import ImageFiles
from keras_jump.workflow.reading.image_paths import Finder
from keras_jump.workflow.reading.layout import Layout
from keras_jump.workflow.reading.names import as_text, some
from keras_jump.workflow.reading.packed_images import PackedImages
from keras_jump.workflow.reading.roles import HELD, TEST, TRAIN, role_of
from keras_jump.workflow.reading.samples import Samples
from keras_jump.workflow.reading.table_files import TableFiles, format_of
from keras_jump.workflow.reading.table_samples import Listing


def may_be_a_note(files: TableFiles) -> bool:
    return format_of(files.path) in (".txt", ".json")


class TableChoice:
    """Opens each table once. `classes` are known if the download is a test set."""

    def __init__(self, layout: Layout, hints: Hints, classes: Collection[str] = ()) -> None:
        self.layout, self.hints, self.classes = layout, hints, classes
        self.finder, self.opened = Finder(layout.tree), dict[TableFiles, Listing]()

    def listing(self, files: TableFiles) -> Listing:
        if files not in self.opened:
            role = role_of(name_of(files.names[0])) or (TEST if self.hints.like else TRAIN)
            self.opened[files] = Listing(*files.read(self.hints), self.finder, self.hints, role, self.classes)
        return self.opened[files]

    def labelled(self, tables: Sequence[TableFiles]) -> Listing:
        if len(tables) == 1:
            return self.listing(tables[0])
        usable, errors = list[TableFiles](), dict[TableFiles, ValueError]()
        for files in tables:
            try:
                if not self.listing(files).is_ours and len(self.listing(files).labelled.classes) > 1:
                    usable.append(files)
            except ValueError as error:
                errors[files] = error
        # One whose labels are not known competes too, if it has images or is the largest.
        largest = max(tables, key=lambda files: (not may_be_a_note(files), files.size, self._cells(files)))
        with_images = [files for files in tables if self._has_images(files)]
        if not usable:
            raise errors.get(with_images[0] if len(with_images) == 1 else largest) or self._which(tables, "train on")
        if self.hints.label_column:
            errors = {files: error for files, error in errors.items() if files not in self.opened}
        rivals = [files for files in with_images if files in usable or files in errors]
        rivals = rivals or [files for files in tables if files in usable or (files == largest and files in errors)]
        # One that is named for training yields only to one that lies higher up. Others yield to both.
        trained = self.layout.tables.get(TRAIN, [])
        rank = {files: (files.names[0].count("/"), files not in trained) for files in rivals}
        first, *others = [files for files in rivals if files in trained or rank[files] == min(rank.values())]
        if any(
            not {first, files} <= {*usable} or not _same(self.listing(first), self.listing(files)) for files in others
        ):
            raise self._which([first, *others], "train on")
        return self.listing(first)

    def unlabelled(self) -> Samples:
        """The rows to predict: those of the test split, if there is one."""
        tables = next(filter(None, map(self.layout.tables.get, HELD)), self.layout.training_tables)
        found, errors = dict[TableFiles, Samples](), list[ValueError]()
        for files in tables:
            try:
                found[files] = self.listing(files).unlabelled()
            except ValueError as error:
                errors.append(error)
        if len(found) > 1:
            raise self._which(list(found), "predict")
        if not found:
            raise errors[0] if errors else ValueError(f"{self.layout.tree.root} holds nothing that this model takes.")
        return found.popitem()[1]

    def in_place_of(self, by_folders: Samples, tables: Sequence[TableFiles]) -> Listing | None:
        """A table that agrees with the class folders, and also gives a test set. One that disagrees is an error."""
        assert by_folders.origin is not None
        folder_by_id, tops = pd.Series(by_folders.labels, by_folders.ids), by_folders.origin.files
        folders = tuple(inner for top in tops for inner in self.layout.tree.subfolders(top.removeprefix("./")))
        inside = [files for files in tables if files.names[0].startswith(folders)]
        # If each class folder has a table of its own, the first stands for all.
        for files in [*(files for files in tables if files not in set(inside)), *inside[:1]]:
            images = self.listing(files).images if self._has_images(files) else None
            own = pd.Series(images.samples.ids if images else [], dtype=object).map(folder_by_id)
            is_split = files in self.layout.tables.get(TRAIN, []) and any(map(self.layout.tables.get, HELD))
            if own.count() <= (0 if is_split or files in inside else len(by_folders) / 2):
                if self._outweighs(files, len(by_folders)):
                    raise self._folders_or(files, by_folders)
                continue
            listing = self.listing(files)
            try:
                columns = [pd.Series(listing.labelled.labels)]
            except ValueError:
                columns = [] if files in inside else [as_text(cells) for _, cells in listing.beside_images.items()]
            columns = list(filter(label_columns.could_be_classes, columns))
            if columns and not any(_go_together(own, cells) for cells in columns):
                raise self._folders_or(files, by_folders)
            if files not in inside and ((is_split and len(self.layout.folders) < 2) or listing.marks is not None):
                return listing
        return None

    def _outweighs(self, files: TableFiles, images: int) -> bool:
        """Whether it is a table of labelled rows, beside which a few folders of images may be its figures."""
        if (listing := self.opened.get(files)) is None or len(listing.table) <= images or listing.is_ours:
            return False
        named = label_columns.by_name(listing.table)
        is_for_training = files in self.layout.tables.get(TRAIN, []) and not may_be_a_note(files)
        return is_for_training or any(label_columns.could_be_classes(listing.table[name]) for name in named)

    def _folders_or(self, files: TableFiles, by_folders: Samples) -> ValueError:
        return ValueError(
            f"The labels of {self.layout.tree.root} could be its folders ({some(pd.unique(by_folders.labels), 3)}) or "
            f"in {files}, and the two differ. Pass --labels-from folders or --labels-from table."
        )

    def is_a_note(self, files: TableFiles) -> bool:
        """A text or JSON file beside images, which neither names them nor has a column named for labels."""
        with contextlib.suppress(ValueError):
            table = self.listing(files).table
            if as_text(table.iloc[0]).map(is_image).any() or label_columns.by_name(table):
                return False
        return may_be_a_note(files) and not self._has_images(files)

    def _cells(self, files: TableFiles) -> int:
        return self.opened[files].table.size if files in self.opened else 0

    def _has_images(self, files: TableFiles) -> bool:
        with contextlib.suppress(ValueError):
            return not self.listing(files).is_ours and self.listing(files).images is not None
        return False

    def _which(self, tables: Sequence[TableFiles], purpose: str) -> ValueError:
        if len({files.path for files in tables}) == 1:
            sheets = some((files.sheet for files in tables), 12)
            return ValueError(f"{tables[0].path} has several sheets. Name the one to {purpose} with --sheet: {sheets}.")
        return ValueError(
            f"{self.layout.tree.root} holds several tables: {some(tables)}. Pass the one to {purpose}, or a folder "
            "that holds only its data set. Tables named part1, part2 and so on are read as one."
        )


def _go_together(folders: pd.Series, labels: pd.Series) -> bool:
    """Whether each folder has one label, and each label one folder."""
    pairs = pd.DataFrame({"folder": folders, "label": labels}).replace("", np.nan).dropna().drop_duplicates()
    return bool(pairs["folder"].is_unique and pairs["label"].is_unique)


def _same(first: Listing, second: Listing) -> bool:
    def contents(samples: Samples) -> np.ndarray:
        if isinstance(samples.content, PackedImages):
            return samples.content.lengths
        return samples.ids if isinstance(samples.content, ImageFiles) else samples.content.digests()

    ours, theirs = first.labelled, second.labelled
    return np.array_equal(ours.labels, theirs.labels) and np.array_equal(contents(ours), contents(theirs))
