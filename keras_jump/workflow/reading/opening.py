"""Opens whatever `train` and `predict` are given."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from keras_jump.data.images import is_image
from keras_jump.workflow.reading import arrays, catalogue, folders, splits, table_files
from keras_jump.workflow.reading.image_files import listed
from keras_jump.workflow.reading.names import as_text, find, some
from keras_jump.workflow.reading.samples import Key, Samples
from keras_jump.workflow.reading.table import Table, column_named, key_of

LABEL_NAMES = ("label", "labels", "class", "target", "category", "y")
TABLE_SUFFIXES = (*table_files.SUFFIXES, ".txt", ".tab")


type Data = str | Path | pd.DataFrame
FRAME = Path("The data frame")  # Its place in messages. Paths in it start from the working folder.


def _unknown(data: str | Path) -> Exception:
    if not Path(data).exists():
        return FileNotFoundError(f"There is no file, folder or TFDS data set named {data}.")
    return ValueError(f"{data} is of a kind that is not read. Save it as CSV, TSV, Parquet or .npz.")


def read_labelled(
    data: Data, label_column: str | None, notes: list[str], id_column: str | None = None, *, split: bool = True
) -> tuple[Samples, Samples | None]:
    """The training samples, and the test samples if the data has any. A table's column says so only if `split`."""
    if isinstance(data, pd.DataFrame):
        samples, marks = _labelled_table(FRAME, _rows_of(data), label_column, id_column)
        return splits.by_marks(_with_index(samples, data), marks, notes)
    path = Path(data)
    if path.is_dir() and (listing := _label_table(path, label_column)):
        notes.append(f"The labels are read from {listing.name}.")
        path = listing
    if path.is_file() and path.suffix.lower() in TABLE_SUFFIXES:
        table = table_files.read_table(path, [label_column] if label_column else LABEL_NAMES)
        samples, marks = _labelled_table(path, table, label_column, id_column)
        return splits.by_marks(samples, marks if split else None, notes)
    if id_column is not None:
        raise ValueError(f"--id-column names a column of a table, and {data} is not one. Leave it out.")
    if path.is_dir():
        return folders.read_class_folders(path, notes)
    if path.is_file() and path.suffix.lower() == ".npz":
        return arrays.read_labelled(path, label_column)
    if not path.exists() and not path.suffix[1:2].isalpha() and catalogue.is_listed(str(data)):
        train, test = catalogue.load(str(data))
        if (label_column or "label") not in train.labels:
            raise ValueError(f"{data} has no labels named {label_column!r}. It has {some(train.labels)}.")
        return _from_catalogue(train, label_column or "label"), _from_catalogue(test, "label") if test else None
    raise _unknown(data)


def read_unlabelled(data: Data, columns: Sequence[str] | None, id_column: str | None = None) -> Samples:
    """The samples to predict, for a model that takes these columns, or, given `None`, images or arrays."""
    if isinstance(data, pd.DataFrame):
        return _with_index(_unlabelled_table(FRAME, _rows_of(data), columns, id_column), data)
    path = Path(data)
    if path.is_file() and path.suffix.lower() in TABLE_SUFFIXES:
        return _unlabelled_table(path, table_files.read_table(path, columns or LABEL_NAMES), columns, id_column)
    if columns is not None and path.exists():
        raise ValueError(f"This model takes a table with the columns {some(columns, 12)}, and {data} is not a table.")
    if path.is_dir():
        names = list(filter(is_image, folders.files_under(path, path)))
        return listed(path, names, [""] * len(names))
    if path.is_file() and is_image(path.name):
        return listed(path.parent, [path.name], [""])
    if path.is_file() and path.suffix.lower() == ".npz":
        return arrays.read_unlabelled(path)
    raise _unknown(data)


def _unlabelled_table(path: Path, table: pd.DataFrame, columns: Sequence[str] | None, id_column: str | None) -> Samples:
    if columns is None:
        paths = folders.path_column(table) or table.columns[0]
        samples = _listed_images(path, table, paths, [""] * len(table))
        used = [paths]
    else:
        used = [column_named(name, table, path) for name in columns]
        samples = Samples.numbered(Table(pd.DataFrame(dict(zip(columns, map(table.get, used), strict=True)))), None)
    # New rows may repeat a key, as when a customer comes twice.
    named = id_column and find(id_column, table.columns)
    key = Key(named, as_text(table[named]).to_numpy(object), True) if named else key_of(table.drop(columns=used), None)
    return dataclasses.replace(samples, key=key)


def _label_table(folder: Path, label_column: str | None) -> Path | None:
    """The one table in a folder, if its images are not sorted into class folders."""
    files = [path for path in folder.iterdir() if not folders.is_clutter(path.name)]
    tables = [path for path in files if path.suffix.lower() in table_files.SUFFIXES]
    inside = folders.subfolders(folder)
    parts = (*folders.TRAIN_FOLDERS, *folders.TEST_FOLDERS)
    has_classes = sum(path.name.lower() not in parts for path in inside) > 1 or any(map(folders.subfolders, inside))
    if has_classes and not label_column:
        return None
    if len(tables) > 1 or (label_column and not tables):
        raise ValueError(f"{folder} holds {len(tables)} tables. Pass the one with the labels in place of the folder.")
    return next(iter(tables), None)


def _rows_of(frame: pd.DataFrame) -> pd.DataFrame:
    if frame.empty:
        raise ValueError(f"{FRAME} has no rows. It needs one for each sample.")
    return table_files.from_frame(frame)


def _with_index(samples: Samples, frame: pd.DataFrame) -> Samples:
    """Without another key, a data frame's index is one, unless it only counts the rows."""
    index = frame.index.to_flat_index()
    if samples.key or not index.is_unique or index.equals(pd.RangeIndex(len(frame))):
        return samples
    return dataclasses.replace(samples, key=Key("index", as_text(index.to_series()).to_numpy(object), False))


def _labelled_table(
    path: Path, table: pd.DataFrame, label_column: str | None, id_column: str | None
) -> tuple[Samples, pd.Series | None]:
    """The samples of all rows, and the column that splits them, if there is one."""
    paths = folders.path_column(table)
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
    key, marks = key_of(table, id_column and column_named(id_column, table, path)), splits.marks_in(table)
    if paths in table:
        return dataclasses.replace(_listed_images(path, table, str(paths), as_text(labels).tolist()), key=key), marks
    return dataclasses.replace(Samples.numbered(Table(table), labels), key=key), marks


def _names_files_without_endings(root: Path, cells: pd.Series) -> bool:
    stems = as_text(cells)
    if not stems.is_unique or stems.str.contains(" ").any():
        return False
    near = (path for pattern in ("*", "*/*") for path in root.glob(pattern) if is_image(path.name))
    return bool(stems.isin({path.stem for path in near}).mean() > 0.5)


def _listed_images(path: Path, table: pd.DataFrame, column: str, labels: Sequence[str]) -> Samples:
    names = folders.located(path.parent, table[column])
    return listed(path.parent, [name or f"(row {row})" for row, name in enumerate(names)], labels)


def _from_catalogue(split: catalogue.Split, labelling: str) -> Samples:
    x = split.x
    is_table = isinstance(x, dict) or x.dtype.kind == "O"
    content = Table(pd.DataFrame(x if isinstance(x, dict) else {"text": x})) if is_table else arrays.Array(x)
    labels = np.array([*split.class_names, ""], object)[split.labels[labelling]]  # TFDS marks no label with -1.
    return dataclasses.replace(Samples.numbered(content, None), labels=labels)
