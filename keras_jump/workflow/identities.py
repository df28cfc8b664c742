"""What tells a sample from the others, wherever it stands in the data: its content, and the user's own key."""

import dataclasses
import hashlib
import os
from pathlib import Path

import numpy as np
import pandas as pd

from keras_jump import cluster
from keras_jump.data.files import decoders
from keras_jump.workflow import columns
from keras_jump.workflow.names import as_text, plain, tidy
from keras_jump.workflow.samples import ImagePaths, Key, Samples


def key_of(table: pd.DataFrame, named: str | None) -> Key | None:
    """The column that the user named, or else the one whose name and cells show it to be an id."""
    if named is not None:
        cells = as_text(table[named])
        if len(repeated := cells[cells.duplicated() & (cells != "")]):
            raise ValueError(f"The column {named!r} has {repeated.iloc[0]!r} twice. --id-column needs a value a row.")
        return Key(named, cells.to_numpy(object), True)
    names = [name for name in table.columns if _names_rows(name, table[name]) and _look_like_ids(table[name])]
    # A column with no heading is most often an index that was saved along.
    names.sort(key=lambda name: (name.casefold().startswith("unnamed"), not columns.NAMED_ID.search(name)))
    return Key(names[0], as_text(table[names[0]]).to_numpy(object), False) if names else None


def identity_columns(samples: Samples) -> pd.DataFrame:
    """What the files that we write say of each sample, so that a decision can find it again."""
    key = {"key": samples.key.values} if samples.key else {}
    return pd.DataFrame({**key, "fingerprint": samples.fingerprints, "source_label": samples.source_labels})


def identified(samples: Samples) -> Samples:
    """Adds the fingerprints and source labels. Users keep files that hold these, so the recipe must never change."""
    inputs = samples.inputs
    if isinstance(inputs, ImagePaths):

        def of_files(rows: np.ndarray) -> np.ndarray:
            return np.fromiter(decoders().map(_of_file, (inputs.root / name for name in inputs.names[rows])), "int64")

        digests = cluster.share_out(of_files, len(samples))
    else:
        rows = _cell_codes(inputs) if isinstance(inputs, pd.DataFrame) else inputs
        digests = np.fromiter((_digest(row.tobytes()) for row in rows), "int64")
    # With a letter in front, no spreadsheet takes one for a number.
    fingerprints = [f"f{digest:016x}" for digest in digests.view("uint64").tolist()]
    return dataclasses.replace(samples, fingerprints=np.array(fingerprints, object), source_labels=samples.labels)


def _digest(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8], signed=True)


def _of_file(path: Path) -> int:
    try:
        with path.open("rb") as file:
            return int.from_bytes(hashlib.file_digest(file, "sha256").digest()[:8], signed=True)
    except (OSError, ValueError):  # Screening names it later.
        return _digest(os.fsencode(path))


def _cell_codes(table: pd.DataFrame) -> np.ndarray:
    """A number for each cell, which the order of the columns, renumbering and a spreadsheet's spelling leave alone."""
    names = sorted((name for name in table.columns if not _names_rows(name, table[name])), key=plain)
    codes = np.zeros((len(table), len(names)), "<i8")
    for place, name in enumerate(names):
        cells = as_text(table[name]) if table[name].dtype.kind == "b" else table[name]
        values = columns.numbers(cells, table.attrs.get("separator") == ";")[0].to_numpy("float32") + np.float32(0)
        codes[:, place] = values.view("int32")
        which, texts = pd.factorize(as_text(cells[np.isnan(values)]))
        words = (tidy(text).casefold() for text in texts)
        digests = [_digest(b"" if word in columns.MISSING else word.encode(errors="replace")) for word in words]
        codes[np.isnan(values), place] = np.array(digests, "int64")[which]
    return codes


def _names_rows(name: str, cells: pd.Series) -> bool:
    return bool(columns.NAMED_ID.search(name) or (columns.MAYBE_ID.search(name) and _look_like_ids(cells)))


def _look_like_ids(cells: pd.Series) -> bool:
    text = as_text(cells)
    return text.nunique() >= columns.MOSTLY * len(text) and not text.str.fullmatch(r"-?\d*[.,]\d*[1-9]\d*").any()
