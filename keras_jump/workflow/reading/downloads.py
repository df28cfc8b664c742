"""Reads a layout's samples: from class folders, from a table, or from the names of files."""

from collections.abc import Collection

from keras_jump.data.images import SUFFIXES
from keras_jump.workflow.reading import held_splits, image_folders, splits
from keras_jump.workflow.reading.folders import folder_of
from keras_jump.workflow.reading.hints import Hints
from keras_jump.workflow.reading.layout import Layout
from keras_jump.workflow.reading.names import natural, some
from keras_jump.workflow.reading.roles import is_storage, role_of
from keras_jump.workflow.reading.samples import Samples
from keras_jump.workflow.reading.table_choice import TableChoice
from keras_jump.workflow.reading.table_files import in_shards
from keras_jump.workflow.reading.table_samples import Listing


def read(
    layout: Layout, hints: Hints, notes: list[str], *, wants_test: bool, classes: Collection[str]
) -> tuple[Samples, Samples | None]:
    """The training samples, and the test samples if there are any."""
    choice = TableChoice(layout, hints, classes)
    source = _training(layout, choice, notes)
    if isinstance(source, Listing):
        training, marked = splits.by_marks(source.labelled, source.splits, notes)
        notes += source.notes
    else:
        training, marked = splits.by_marks(source, splits.marks_of_paths(source, hints), notes)
    own_notes: list[str] = []
    test = held_splits.first_labelled(layout, choice.finder, training, hints, own_notes) if wants_test else None
    notes += own_notes if test or not marked else []
    if marked and (test or not wants_test):
        notes.append(f"Left out {len(marked):,} samples of {marked.origin}.")
    unused = _unused(layout, [part for part in (training, test or marked) if part])
    if unused := [name for name in unused if not any(note.startswith(name) for note in notes)]:
        notes.append(f"Not used: {some(unused)}.")
    return training, test or marked


def _training(layout: Layout, choice: TableChoice, notes: list[str]) -> Listing | Samples:
    hints, tables, tree = choice.hints, layout.training_tables, layout.tree
    if not layout.is_folder:
        return choice.labelled(tables)
    if hints.labels_from == "names":
        return image_folders.by_names(tree, layout.training_folders, choice.classes)
    # A test set may be in class folders though the training data is in a table.
    wants_table = hints.labels_from == "table" or (not hints.labels_from and (hints.label_column or hints.image_column))
    if wants_table and not tables and not hints.like:
        raise ValueError(f"{tree.root} holds no table. Pass the one with the labels in place of the folder.")
    if tables and (wants_table or hints.rows_are_samples):
        return choice.labelled(tables)
    own_notes: list[str] = []
    by_folders = image_folders.by_folders(tree, _with_classes(layout, hints), own_notes, choice.classes)
    names = set(by_folders.labels) - {""}
    has_classes = len(names) > 1 or bool(by_folders.classes & {*choice.classes})
    if hints.labels_from != "folders":
        if tables and (not has_classes or all(map(is_storage, names))):
            if not tree.images() or not all(map(choice.is_a_note, tables)):
                return choice.labelled(tables)
        elif tables and (rival := choice.in_place_of(by_folders, tables)):
            return rival
        if not has_classes:
            raise _no_labels(layout, choice.classes)
    notes += own_notes
    return by_folders


def _with_classes(layout: Layout, hints: Hints) -> list[str]:
    """The training folders that may hold class folders."""
    tree = layout.tree
    folders = list(filter(tree.subfolders, layout.training_folders))
    if len(in_shards(folders)) > 1 and not layout.training_tables:
        raise ValueError(
            f"{tree.root} has several folders for training: {some(folders)}. Pass one as DATA, and any test set as "
            "--test."
        )
    if len(folders) != 1 or hints.labels_from or hints.predates(4):
        return folders
    outer = tree.subfolders(tree.unwrapped(folders[0]))
    inner = sorted(name for name in tree.shared_subfolders(outer) if not (role_of(name) or is_storage(name)))
    if len(inner) < 2 or any(tree.entries(folder).images for folder in outer):
        return folders
    if len(in_shards(outer)) == 1:
        return outer
    raise ValueError(
        f"The classes in {tree.root} could be the folders {some(outer, 3)}, or those in each of them: "
        f"{some(inner, 3)}. For the first, pass --labels-from folders. For the second, pass one of the first as DATA, "
        "and another as --test."
    )


def _no_labels(layout: Layout, classes: Collection[str]) -> ValueError:
    if not (folders := layout.training_folders):
        others = some(folder for own in layout.folders.values() for folder in own)
        return ValueError(f"{layout.tree.root} has no split for training, only {others}. Pass the one to train on.")
    where, kinds = layout.tree.root / folders[0], " ".join(sorted(SUFFIXES))
    skipped = f" ({some(layout.submissions)} holds only placeholders)" if layout.submissions else ""
    if not layout.tree.images():
        return ValueError(
            f"{where} has no images, and no one table of labels{skipped}. Pass the table to train on. Texts go in a "
            f"table too, a row each. The kinds of image that are read: {kinds}"
        )
    if names := sorted(set(image_folders.by_names(layout.tree, folders, classes).labels) - {""}, key=natural):
        return ValueError(
            f"{where} has no class folders and no table of labels{skipped}, but the names of its images could hold "
            f"the classes {some(names)}. If they do, pass --labels-from names. If not, pass the table of labels."
        )
    return ValueError(
        f"{where} has no table of labels{skipped}, and fewer than two class folders with images in them. Put each "
        "class's images in a folder of its name, or pass a table of paths and labels. The kinds of image that are "
        f"read: {kinds}"
    )


def _unused(layout: Layout, parts: list[Samples]) -> list[str]:
    read = {(name, part.origin.sheet) for part in parts if part.origin for name in part.origin.files}
    used = {name for name, _ in read} | {folder_of(path) for part in parts if part.ids_are_paths for path in part.ids}
    folders = [f for own in layout.folders.values() for f in own if not any(name.startswith(f) for name in used)]
    tables = [files for own in layout.tables.values() for files in own if (files.names[0], files.sheet) not in read]
    return [*folders, *(str(own) for own in tables if not own.names[0].startswith(tuple(folders))), *layout.submissions]
