"""Opens whatever `train` and `predict` are given."""

import contextlib
import dataclasses
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd

from keras_jump.data.images import is_image
from keras_jump.workflow.reading import arrays, catalogue, downloads, splits, table_files
from keras_jump.workflow.reading.folders import Tree
from keras_jump.workflow.reading.held_splits import hints_like
from keras_jump.workflow.reading.hints import Hints
from keras_jump.workflow.reading.image_files import listed
from keras_jump.workflow.reading.image_paths import Finder
from keras_jump.workflow.reading.layout import Layout
from keras_jump.workflow.reading.names import as_text, some
from keras_jump.workflow.reading.origin import Origin
from keras_jump.workflow.reading.roles import TEST, TRAIN
from keras_jump.workflow.reading.samples import Key, Samples
from keras_jump.workflow.reading.table import Table
from keras_jump.workflow.reading.table_choice import TableChoice
from keras_jump.workflow.reading.table_samples import Listing

type Data = str | Path | pd.DataFrame
FRAME = "The data frame"  # Its place in messages. Paths in it start from the working folder.


def _unknown(data: str | Path) -> Exception:
    if not Path(data).exists():
        return FileNotFoundError(f"There is no file, folder or TFDS data set named {data}.")
    if Path(data).suffix.lower() in (*table_files.COMPRESSIONS, ".tar", ".tgz", ".7z", ".rar"):
        return ValueError(f"{data} is an archive. Unpack it, and pass the folder or the table in it.")
    return ValueError(f"{data} is of a kind that is not read. Save it as CSV, JSON, Excel, Parquet or .npz.")


def _layout(path: Path, hints: Hints) -> Layout | None:
    if path.is_dir():
        return Layout.of_folder(path, hints.sheet)
    is_table = path.is_file() and (table_files.format_of(path) or not path.suffix)
    return Layout.of_file(path, hints.sheet) if is_table else None


def read_labelled(
    data: Data, hints: Hints | None, notes: list[str], *, wants_test: bool = True, classes: Collection[str] = ()
) -> tuple[Samples, Samples | None]:
    """The training samples, and the test samples if the data has any. `classes` are known for a test set."""
    hints = hints or Hints()
    if isinstance(data, pd.DataFrame):
        listing = _listing_of(data, hints, TEST if classes else TRAIN, classes)
        samples = _with_index(listing.labelled, data)
        notes += listing.notes
        return splits.by_marks(samples, listing.splits, notes)
    path = Path(data)
    if layout := _layout(path, hints):
        training, test = downloads.read(layout, hints, notes, wants_test=wants_test, classes=classes)
    elif path.is_file() and path.suffix.lower() == ".npz":
        training, test = arrays.read_labelled(path, hints.label_column)
    elif not path.exists() and not path.suffix[1:2].isalpha() and catalogue.is_listed(str(data)):
        training, test = _from_catalogue(str(data), hints.label_column or "label")
    else:
        raise _unknown(data)
    has_columns = len(training.rows) or isinstance(training.content, Table)
    if not has_columns and (hints.id_column or hints.image_column or hints.ignore_columns):
        raise ValueError(
            "--id-column, --image-column and --ignore-column name columns of a table, "
            f"and {data} is not one. Leave them out."
        )
    return training, test


def read_rows(path: Path, hints: Hints, sheet: str | None = None) -> Samples:
    """Every row of one table, whatever split it is marked for."""
    table, origin = table_files.TableFiles(path.parent, (path.name,), sheet).read(hints)
    return Listing(table, origin, Finder(Tree(path.parent)), hints, TRAIN).labelled


def read_test(data: Data, training: Samples, hints: Hints, notes: list[str]) -> Samples:
    """A test set that is given apart: all of it, or its own test split."""
    whole, part = read_labelled(data, hints_like(training, hints), notes, classes=training.classes)
    return splits.like(training, part or whole)


def read_unlabelled(data: Data, hints: Hints) -> Samples:
    """The samples to predict, for a model that takes the `needed` columns, or else images or arrays."""
    if isinstance(data, pd.DataFrame):
        return _with_index(_listing_of(data, hints, TEST).unlabelled(), data)
    path = Path(data)
    if path.is_dir() and not hints.needed and (names := Tree(path).images(strict=True)):
        if hints.like and hints.like.images_as in ("bytes", "pixels"):
            with contextlib.suppress(ValueError):  # Beside such tables, image files are mostly figures.
                return TableChoice(Layout.of_folder(path, hints.sheet), hints).unlabelled()
        return listed(path, names, [""] * len(names))
    if layout := _layout(path, hints):
        return TableChoice(layout, hints).unlabelled()
    if hints.needed and path.exists():
        raise ValueError(f"This model takes a table with the columns {some(hints.needed, 12)}, and {data} is not one.")
    if path.is_file() and is_image(path.name):
        return listed(path.parent, [path.name], [""])
    if path.is_file() and path.suffix.lower() == ".npz":
        return arrays.read_unlabelled(path)
    raise _unknown(data)


def _listing_of(frame: pd.DataFrame, hints: Hints, role: str, classes: Collection[str] = ()) -> Listing:
    if frame.empty:
        raise ValueError(f"{FRAME} has no rows. It needs one for each sample.")
    table = table_files.from_frame(frame)
    origin = Origin(str(Path.cwd()), [FRAME], rows=[len(table)], columns=list(table))
    return Listing(table, origin, Finder(Tree(Path())), hints, role, classes)


def _with_index(samples: Samples, frame: pd.DataFrame) -> Samples:
    """Without another key, a data frame's index is one, unless it only counts the rows."""
    index = frame.index.to_flat_index()
    if samples.key or not index.is_unique or index.equals(pd.RangeIndex(len(frame))):
        return samples
    return dataclasses.replace(samples, key=Key("index", as_text(index.to_series()).to_numpy(object), False))


def _from_catalogue(name: str, labelling: str) -> tuple[Samples, Samples | None]:
    def samples(split: catalogue.Split, labelling: str, part: str) -> Samples:
        x = split.x
        is_table = isinstance(x, dict) or x.dtype.kind == "O"
        content = Table(pd.DataFrame(x if isinstance(x, dict) else {"text": x})) if is_table else arrays.Array(x)
        labels = np.array([*split.class_names, ""], object)[split.labels[labelling]]  # TFDS marks no label with -1.
        origin = Origin("", [name], "array", label_columns=[labelling], marked=f"the {part} split in TFDS")
        return dataclasses.replace(Samples.numbered(content, None), labels=labels, origin=origin)

    train, test = catalogue.load(name)
    if labelling not in train.labels:
        raise ValueError(f"{name} has no labels named {labelling!r}. It has {some(train.labels)}.")
    return samples(train, labelling, "training"), samples(test, "label", "held-out") if test else None
