"""The test set among a download's test and validation splits, which often have no labels."""

import contextlib
import dataclasses

from keras_jump.workflow.reading import image_folders, splits
from keras_jump.workflow.reading.hints import Hints
from keras_jump.workflow.reading.image_paths import Finder
from keras_jump.workflow.reading.label_columns import NoLabelsError
from keras_jump.workflow.reading.layout import Layout
from keras_jump.workflow.reading.names import some
from keras_jump.workflow.reading.roles import HELD, role_of, words
from keras_jump.workflow.reading.samples import Samples
from keras_jump.workflow.reading.table_choice import may_be_a_note
from keras_jump.workflow.reading.table_files import TableFiles, in_shards
from keras_jump.workflow.reading.table_samples import Listing

FEWEST_PLACEHOLDERS = 20  # This many rows of one class are not labelled yet.
type Found = list[tuple[Samples, list[str]]]  # Each with its notes.


def hints_like(training: Samples, hints: Hints) -> Hints:
    """For a test set, which is read as the training data was."""
    hints = dataclasses.replace(hints, id_column=None, ignore_columns=(), like=(origin := training.origin))
    if origin is None or origin.labels_from != "table":
        return hints
    label = origin.label_columns[0] if len(origin.label_columns) == 1 else None
    return dataclasses.replace(hints, label_column=label, rows_are_samples=not training.content.are_images)


def first_labelled(layout: Layout, finder: Finder, training: Samples, hints: Hints, notes: list[str]) -> Samples | None:
    """The first split that has labels of the training data's classes."""
    assert training.origin is not None
    for role in HELD:
        tables = [files for files in layout.tables.get(role, []) if files not in layout.training_tables]
        folders = layout.folders.get(role, []) if training.content.are_images else []
        if not tables and not folders:
            continue
        found = _from_folders(layout, folders, training)
        if not found or training.origin.labels_from == "table":
            found = _from_tables(tables, finder, role, training, hints_like(training, hints)) or found
        twins = [pair for pair in found if _apart_from_role(pair[0]) == _apart_from_role(training)]
        if len(found := twins or found) > 1:
            names = some(samples.origin for samples, _ in found)
            raise ValueError(f"The test set of {layout.tree.root} could be any of {names}. Pass one as --test.")
        if found:
            notes += found[0][1]
            return splits.like(training, found[0][0])
        notes.append(f"{(tables or folders)[0]} has no labels of the training data's classes, so it is no test set.")
    return None


def _from_folders(layout: Layout, folders: list[str], training: Samples) -> Found:
    found, classes = [], training.classes
    for group in in_shards(folders):
        notes: list[str] = []
        if training.origin and training.origin.labels_from == "names":
            found.append((image_folders.by_names(layout.tree, group, classes), notes))
        else:
            found.append((image_folders.by_folders(layout.tree, group, notes, classes), notes))
    return [pair for pair in found if pair[0].classes & classes]


def _from_tables(tables: list[TableFiles], finder: Finder, role: str, training: Samples, hints: Hints) -> Found:
    found, classes = [], training.classes
    for files in tables:
        with contextlib.suppress(ValueError if may_be_a_note(files) and len(tables) > 1 else NoLabelsError):
            if (listing := Listing(*files.read(hints), finder, hints, role, classes)).is_ours:
                continue
            samples = listing.labelled
            are_placeholders = len(samples.classes) == 1 and len(samples) >= FEWEST_PLACEHOLDERS
            is_alike = samples.content.are_images == training.content.are_images
            if samples.classes & classes and is_alike and not are_placeholders:
                found.append((samples, listing.notes))
    return found


def _apart_from_role(samples: Samples) -> list[str]:
    assert samples.origin is not None
    return [word for word in words(samples.origin.files[0]) if not role_of(word)]
