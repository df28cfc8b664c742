"""Turns the data arguments of `fit` into a source, refusing bad ones before any training."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from keras_jump import backend
from keras_jump.data import arrays, inputs, readers
from keras_jump.data.inputs import Rows
from keras_jump.data.keras_folders import Listing
from keras_jump.data.labels import Classes, ClassName, minus_one_is_a_mark
from keras_jump.data.record import UNLABELLED
from keras_jump.data.source import Decisions, Source
from keras_jump.data.streams import StreamSource


def open_training_data(
    x: Any,
    y: Any,
    classes: Classes,
    *,
    batch_size: int | None,
    steps_per_epoch: int | None,
    shuffle: bool,
    validation_split: float,
    class_weight: Mapping[ClassName, float] | None,
    sample_weight: Any,
    trusted: Any,
    reviewed: Mapping[int, ClassName] | pd.Series | None,
    groups: Any,
) -> tuple[Source, Rows | None, np.ndarray | None]:
    """The source, the rows that `validation_split` took, and the mask of the ids that are trusted or reviewed."""
    for name, value in {"batch_size": batch_size, "steps_per_epoch": steps_per_epoch}.items():
        if value is not None and value < 1:
            raise ValueError(f"`{name}` must be 1 or more. Received: {name}={value}")
    source: Source
    split_off, decided = None, np.zeros(0, "int64")
    if readers.is_stream(x):
        readers.check_stream(x, y, sample_weight, steps_per_epoch, "steps_per_epoch")
        if validation_split:
            raise ValueError("`validation_split` needs arrays. With a data set, pass `validation_data`.")
        if reviewed is not None:
            raise ValueError("`reviewed` needs arrays. Correct a data set's labels in it, and mark them in `trusted`.")
        if isinstance(listing := getattr(x, "listing", None), Listing):
            source = _listed_files(listing, classes, class_weight, steps_per_epoch)
        else:
            source = StreamSource(x, classes, class_weight, steps_per_epoch, shuffle)
    else:
        if class_weight and sample_weight is not None:
            raise ValueError("Pass `class_weight` or `sample_weight`, not both.")
        rows, one_hot = arrays.array_rows(x, y, sample_weight, classes, learn_names=True)
        given = rows.labels
        if reviewed is not None and len(reviewed):
            decided, labels = _decided(reviewed, len(rows), classes)
            rows = dataclasses.replace(rows, labels=given.copy())
            rows.labels[decided] = labels
        if validation_split:
            rows, split_off = arrays.split_off_validation(rows, validation_split)
        rows = _weighted(rows, classes, class_weight)
        source = arrays.ArraySource(rows, one_hot, batch_size, steps_per_epoch, shuffle)
        decided = decided[decided < len(rows)]
        if len(compared := decided[given[decided] >= 0]):
            source.decisions = Decisions(compared, given[compared])
    _check_classes_present(source.record.labels, classes)
    size = len(source.record.labels)
    if groups is not None:
        source.groups = _first_of_each(groups, size + len(split_off or ()))[:size]
    confirmed = None if trusted is None else _as_mask(trusted, size + len(split_off or ()))[:size]
    if len(decided):
        confirmed = np.isin(np.arange(size), decided) | (False if confirmed is None else confirmed)
    if confirmed is not None:
        confirmed &= source.record.labels != UNLABELLED
    return source, split_off and arrays.labelled(split_off), confirmed


def _decided(
    reviewed: Mapping[int, ClassName] | pd.Series, count: int, classes: Classes
) -> tuple[np.ndarray, np.ndarray]:
    """The row numbers, in order, and their class numbers."""
    if not isinstance(reviewed, Mapping | pd.Series):
        kind = type(reviewed).__name__
        raise ValueError(f"`reviewed` must map row numbers to labels, as a dict or a pandas Series does, not a {kind}.")
    labels = pd.Series(reviewed, dtype=object).dropna()
    if (strange := ~labels.index.isin(range(count)) | labels.index.duplicated()).any():
        key = labels.index[strange].tolist()[0]
        raise ValueError(f"`reviewed` has the key {key!r}. Each must be a row number from 0 to {count - 1}, once.")
    labels = labels.sort_index()
    return labels.index.to_numpy("int64"), classes.encode(classes.flatten(labels.tolist())[0])


def _weighted(rows: Rows, classes: Classes, class_weight: Mapping[ClassName, float] | None) -> Rows:
    if not class_weight:
        return rows
    return dataclasses.replace(rows, weights=inputs.check_weights(classes.weights(class_weight))[rows.labels])


def _listed_files(
    listing: Listing, classes: Classes, class_weight: Mapping[ClassName, float] | None, steps: int | None
) -> Source:
    if listing.folders:
        classes.take_folders(listing.folders)
    rows = _weighted(arrays.array_rows(listing.files, listing.labels, None, classes)[0], classes, class_weight)
    source = arrays.ArraySource(rows, listing.one_hot, listing.batch_size, steps, listing.shuffle)
    source.record.names = listing.files.names.tolist()
    return source


def _check_classes_present(labels: np.ndarray, classes: Classes) -> None:
    labels = labels[labels >= 0]
    if not len(labels):
        raise ValueError("No training sample has a label. Label some samples of each class.")
    if classes.met_minus_one:
        remedy = "If it is a class, list the classes in `class_names`; if not, put NaN in its place."
        minus_one_is_a_mark({int(labels.max())}, remedy, count=classes.count, names=classes.names)
    if labels.min() == labels.max():
        raise ValueError(
            f"Every training label is {classes.display_names[labels[0]]!r}, and training needs two classes or more. "
            "If the rows are sorted by class, shuffle them before `validation_split` takes the last ones."
        )


def _first_of_each(groups: Any, sample_count: int) -> np.ndarray:
    """For each sample, the first one of its group. A missing value is in no group."""
    values, ids = backend.to_numpy(groups), np.arange(sample_count)
    if values.shape != ids.shape:
        raise ValueError(
            f"`groups` must hold one value for each of the {sample_count:,} samples. Received the shape {values.shape}"
        )
    _, first, places = np.unique(codes := pd.factorize(values)[0], return_index=True, return_inverse=True)
    return np.where(codes < 0, ids, first[places])


def _as_mask(trusted: Any, sample_count: int) -> np.ndarray:
    mask = backend.to_numpy(trusted)
    if mask.shape != (sample_count,) or not np.isin(mask, (0, 1)).all():
        raise ValueError(
            f"`trusted` must hold one boolean for each of the {sample_count:,} samples, not their row numbers. "
            f"Received an array of {mask.dtype} with shape {mask.shape}"
        )
    return mask.astype(bool)
