"""Opens whatever `train` and `predict` are given."""

import dataclasses
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from keras_jump.data import catalogue
from keras_jump.workflow import identities, image_folders, table_files
from keras_jump.workflow.names import as_text, find, some
from keras_jump.workflow.samples import Samples

LABEL_NAMES = ("label", "labels", "class", "target", "category", "y")
INPUT_ARRAYS = ("x_train", "x", "train_x", "images", "train_images", "data", "features", "arr_0")
LABEL_ARRAYS = ("y_train", "y", "train_y", "labels", "train_labels", "label", "target", "arr_1")
TABLE_SUFFIXES = (*table_files.SUFFIXES, ".txt", ".tab")


def _unknown(data: str | Path) -> Exception:
    if not Path(data).exists():
        return FileNotFoundError(f"There is no file, folder or TFDS data set named {data}.")
    return ValueError(f"{data} is of a kind that is not read. Save it as CSV, TSV, Parquet or .npz.")


def read_labelled(
    data: str | Path, label_column: str | None, notes: list[str], id_column: str | None = None
) -> tuple[Samples, Samples | None]:
    """The training samples, and the test samples if the data has any."""
    path = Path(data)
    if path.is_dir() and (listing := _label_table(path, label_column)):
        notes.append(f"The labels are read from {listing.name}.")
        path = listing
    if path.is_file() and path.suffix.lower() in TABLE_SUFFIXES:
        return _labelled_table(path, label_column, id_column), None
    if id_column is not None:
        raise ValueError(f"--id-column names a column of a table, and {data} is not one. Leave it out.")
    if path.is_dir():
        return image_folders.read_class_folders(path, notes)
    if path.is_file() and path.suffix.lower() == ".npz":
        return _labelled_arrays(path, label_column)
    if not path.exists() and not path.suffix[1:2].isalpha() and catalogue.is_listed(str(data)):
        train, test = catalogue.load(str(data))
        if (label_column or "label") not in train.labels:
            raise ValueError(f"{data} has no labels named {label_column!r}. It has {some(train.labels)}.")
        return _from_catalogue(train, label_column or "label"), _from_catalogue(test, "label") if test else None
    raise _unknown(data)


def read_unlabelled(data: str | Path, columns: Sequence[str] | None) -> Samples:
    """The samples to predict, for a model that takes these columns, or, given `None`, images or arrays."""
    path = Path(data)
    if path.is_file() and path.suffix.lower() in TABLE_SUFFIXES:
        table = table_files.read_table(path, columns or LABEL_NAMES)
        if columns is not None:
            chosen = {name: table[column_named(name, table, path)] for name in columns}
            return Samples.numbered(pd.DataFrame(chosen), None)
        return _listed_images(path, table, image_folders.path_column(table) or table.columns[0], [""] * len(table))
    if columns is not None and path.exists():
        raise ValueError(f"This model takes a table with the columns {some(columns, 12)}, and {data} is not a table.")
    if path.is_dir():
        names = list(filter(image_folders.is_image, image_folders.files_under(path, path)))
        return image_folders.listed(path, names, [""] * len(names))
    if path.is_file() and image_folders.is_image(path.name):
        return image_folders.listed(path.parent, [path.name], [""])
    if path.is_file() and path.suffix.lower() == ".npz":
        arrays = _arrays(path)
        return Samples.numbered(_input_array(arrays, ("x_test", *INPUT_ARRAYS, *list(arrays)[:1]), path), None)
    raise _unknown(data)


def column_named(wanted: str, table: pd.DataFrame, path: str | Path) -> str:
    if (name := find(wanted, table.columns)) is None:
        raise ValueError(f"{path} has no column {wanted!r}. Its columns are: {some(table.columns, 12)}.")
    return name


def _label_table(folder: Path, label_column: str | None) -> Path | None:
    """The one table in a folder, if its images are not sorted into class folders."""
    files = [path for path in folder.iterdir() if not image_folders.is_clutter(path.name)]
    tables = [path for path in files if path.suffix.lower() in table_files.SUFFIXES]
    inside = image_folders.subfolders(folder)
    splits = (*image_folders.TRAIN_FOLDERS, *image_folders.TEST_FOLDERS)
    has_classes = sum(path.name.lower() not in splits for path in inside) > 1 or any(
        map(image_folders.subfolders, inside)
    )
    if has_classes and not label_column:
        return None
    if len(tables) > 1 or (label_column and not tables):
        raise ValueError(f"{folder} holds {len(tables)} tables. Pass the one with the labels in place of the folder.")
    return next(iter(tables), None)


def _labelled_table(path: Path, label_column: str | None, id_column: str | None) -> Samples:
    table = table_files.read_table(path, [label_column] if label_column else LABEL_NAMES)
    paths = image_folders.path_column(table)
    if label_column is None:
        named = [name for wanted in LABEL_NAMES if (name := find(wanted, table.columns))]
        if not named and paths and table.shape[1] == 2:
            named = list(table.columns.drop(paths))
        if not named or (len(named) > 1 and named[0].casefold() != "label"):
            choices = some(named or table.columns, 12)
            raise ValueError(f"Which column of {path} holds the labels? Name it with --label-column: {choices}.")
        label_column = named[0]
    labels = table.pop(column_named(label_column, table, path))
    if table.shape[1] == 1 and not paths and _names_files_without_endings(path.parent, table.iloc[:, 0]):
        paths = str(table.columns[0])
    key = identities.key_of(table, id_column and column_named(id_column, table, path))
    if paths in table:
        return dataclasses.replace(_listed_images(path, table, str(paths), as_text(labels).tolist()), key=key)
    return dataclasses.replace(Samples.numbered(table, labels), key=key)


def _names_files_without_endings(root: Path, cells: pd.Series) -> bool:
    stems = as_text(cells)
    if not stems.is_unique or stems.str.contains(" ").any():
        return False
    near = (path for pattern in ("*", "*/*") for path in root.glob(pattern) if image_folders.is_image(path.name))
    return bool(stems.isin({path.stem for path in near}).mean() > 0.5)


def _listed_images(path: Path, table: pd.DataFrame, column: str, labels: Sequence[str]) -> Samples:
    names = image_folders.located(path.parent, table[column])
    return image_folders.listed(path.parent, [name or f"(row {row})" for row, name in enumerate(names)], labels)


def _arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        return dict(np.load(path))
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        remedy = "Save it with `numpy.savez`, as arrays of numbers or strings; pickled objects are never loaded."
        raise ValueError(f"{path} cannot be read as an .npz. {remedy}") from error


def _array(arrays: dict[str, np.ndarray], names: Sequence[str], path: Path) -> np.ndarray:
    for wanted in names:
        if (name := find(wanted, arrays)) and arrays[name].ndim:
            return arrays[name]
    raise ValueError(f"{path} has no array named {' or '.join(names[:2])}. It has: {some(arrays, 12)}.")


def _input_array(arrays: dict[str, np.ndarray], names: Sequence[str], path: Path) -> np.ndarray:
    x = _array(arrays, names, path)
    if x.dtype.kind not in "biuf":
        raise ValueError(f"The inputs in {path} are not numbers. Save text as a CSV with a text and a label column.")
    return x


def _labelled_arrays(path: Path, label_name: str | None) -> tuple[Samples, Samples | None]:
    arrays = _arrays(path)

    def split(x_names: Sequence[str], y_names: Sequence[str]) -> Samples:
        x, y = _input_array(arrays, x_names, path), _array(arrays, y_names, path)
        if y.ndim == 2 and y.shape[1] > 1 and np.isin(y, (0, 1)).all() and (y.sum(axis=1) <= 1).all():
            y = np.where(y.any(axis=1), y.argmax(axis=1), np.nan)
        if y.size != len(x):
            raise ValueError(
                f"{path} has {len(x):,} samples and labels of shape {y.shape}. It needs one class for each."
            )
        labels = as_text(pd.Series(y.ravel()))
        names = {str(number): name for number, name in enumerate(as_text(pd.Series(arrays.get("class_names", []))))}
        found = set(labels) - {""}
        named = found <= set(names) or (names and found == {*names, "-1"})  # What has no name then has no label.
        return Samples.numbered(x, labels.map(names) if named else labels)

    train = split(INPUT_ARRAYS, [label_name] if label_name else LABEL_ARRAYS)
    return train, split(["x_test"], ["y_test"]) if find("x_test", arrays) and find("y_test", arrays) else None


def _from_catalogue(split: catalogue.Split, labelling: str) -> Samples:
    x = split.x
    if isinstance(x, dict) or x.dtype.kind == "O":
        x = pd.DataFrame(x if isinstance(x, dict) else {"text": x})
    labels = np.array([*split.class_names, ""], object)[split.labels[labelling]]  # TFDS marks no label with -1.
    return dataclasses.replace(Samples.numbered(x, None), labels=labels)
