"""Reads a table from a file of any format, or from the shards that it is stored in."""

import collections
import dataclasses
import importlib
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePath
from typing import Any
from urllib.parse import unquote

import numpy as np
import pandas as pd

from keras_jump.workflow.reading import arrow_tables, json_tables, text_tables, workbooks
from keras_jump.workflow.reading.folders import is_clutter
from keras_jump.workflow.reading.hints import Hints
from keras_jump.workflow.reading.names import find, some
from keras_jump.workflow.reading.origin import Origin
from keras_jump.workflow.reading.packed_images import Spool
from keras_jump.workflow.reading.roles import PARTS, role_of

SEPARATED = (".csv", ".tsv", ".tab")
PLAIN_TEXT = (".txt", ".data", ".dat", ".train", ".test")
TEXT = (*SEPARATED, *PLAIN_TEXT, *json_tables.SUFFIXES)
SUFFIXES = (*TEXT, *arrow_tables.SUFFIXES, *workbooks.SUFFIXES)
COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma", ".zip": "zipfile"}
# A shard's number, and any hashes after it.
SHARD = re.compile(
    rf"(?:\d+-of-\d+|(?<![a-z])(?:{'|'.join(PARTS)})[-_ ]?\d+|(?<![\d.])0\d\d+)(?:-[\da-f]{{4,}}\b)*", re.IGNORECASE
)


def format_of(name: str | PurePath) -> str | None:
    """A table's ending, under that of any compression; or `None` for a file of another kind."""
    path = PurePath(str(name).lower())
    if path.suffix in COMPRESSIONS:
        return inner if (inner := path.with_suffix("").suffix) in TEXT else None
    return path.suffix if path.suffix in SUFFIXES else None


def in_shards(names: Iterable[str]) -> list[list[str]]:
    """The paths, with those together that are parts of one table."""
    tables = collections.defaultdict(list)
    for name in names:
        *folders, file = SHARD.sub("#", name).split("/")
        if format_of(name) in arrow_tables.SUFFIXES:  # Each tool numbers its files in its own way.
            file = re.sub(r"(?<![\dv])\d+\.\w+$", "#", file)
        tables[*(folder for folder in folders if "=" not in folder or role_of(folder)), file].append(name)
    return list(tables.values())


@dataclasses.dataclass(frozen=True)
class TableFiles:
    """One table: a file, a sheet of one, or several shards. Their `names` are paths from `root`."""

    root: Path
    names: tuple[str, ...]
    sheet: str | None = None

    def __str__(self) -> str:
        return some(self.names, 1) + (f" (sheet {self.sheet})" if self.sheet else "")

    @property
    def path(self) -> Path:
        return self.root / self.names[0]

    @property
    def size(self) -> int:
        return sum((self.root / name).stat().st_size for name in self.names)

    def by_sheet(self, wanted: str | None) -> list["TableFiles"]:
        """A table for each sheet of a workbook that has several, or for the one that is wanted."""
        if format_of(self.path) not in workbooks.SUFFIXES or len(sheets := workbooks.sheets(self.path)) == 1:
            return [self]
        if wanted is not None and find(wanted, sheets) is None:
            raise ValueError(f"{self.path} has no sheet {wanted!r}. Its sheets are: {some(sheets, 12)}.")
        return [dataclasses.replace(self, sheet=sheet) for sheet in ([find(wanted, sheets)] if wanted else sheets)]

    def read(self, hints: Hints) -> tuple[pd.DataFrame, Origin]:
        """The rows that hold anything, numbered from 0."""
        spool = Spool()
        shards = [read_file(self.root / name, self.sheet, hints, spool) for name in self.names]
        filled = [(name, shard) for name, shard in zip(self.names, shards, strict=True) if not shard.empty]
        if not filled:
            raise ValueError(f"{self.root / str(self)} has no rows. It needs one for each sample.")
        name, first = filled[0]
        for other, shard in filled:
            if set(shard.columns) != set(first.columns):
                raise ValueError(
                    f"{name} and {other} in {self.root} are named as parts of one table, but their columns differ. "
                    "Give them the same columns, or pass one of them."
                )
        table = pd.concat([shard.assign(**_partition(name, shard)) for name, shard in filled], ignore_index=True)
        table.attrs = {"separator": first.attrs.get("separator")}
        counts = list(map(len, shards))
        origin = Origin(str(self.root.absolute()), self.names, rows=counts, sheet=self.sheet, columns=list(table))
        shifts = np.concatenate([shard.index for _, shard in filled]) - np.arange(len(table))
        skips = [[int(row), int(shifts[row])] for row in (0, *np.flatnonzero(np.diff(shifts)) + 1)]
        found = {name: value for name, value in first.attrs.items() if name in Origin.__dataclass_fields__}
        return table, dataclasses.replace(origin, skips=skips, **found)


def read_table(path: Path, expected: Sequence[str]) -> pd.DataFrame:
    """A file with a header, which has some of the `expected` names. Of a workbook, the first sheet."""
    return TableFiles(path.parent, (path.name,)).read(Hints(needed=expected, header=True))[0]


def from_frame(frame: pd.DataFrame) -> pd.DataFrame:
    """A copy with its rows numbered from 0, its index as columns if that has names, and text for all names."""
    table = frame.reset_index(drop=frame.index.names == [None], allow_duplicates=True)
    table.columns = pd.Index([str(name) for name in table.columns.to_flat_index()])
    if table.columns.has_duplicates:
        raise ValueError(
            f"The table has two columns named {table.columns[table.columns.duplicated()][0]!r}. Rename one."
        )
    return table


def read_file(path: Path, sheet: str | None, hints: Hints, spool: Spool) -> pd.DataFrame:
    """The table, indexed by the file's own rows from 0. What was found out about the file is in its `attrs`."""
    if (ending := format_of(path)) in workbooks.SUFFIXES:
        return workbooks.read(path, sheet, hints)
    if ending in arrow_tables.SUFFIXES:
        return from_frame(arrow_tables.read(path, None if hints.predates(4) else spool)).dropna(how="all")
    text, encoding = text_in(path, hints.encoding)
    if ending in json_tables.SUFFIXES:
        table = json_tables.read(text, hints, path).dropna(how="all")
    else:
        table = text_tables.read(text, hints, path, may_use_spaces=ending not in SEPARATED)
    table.attrs["encoding"] = encoding
    return table


def _partition(name: str, shard: pd.DataFrame) -> dict[str, str]:
    """The columns that Spark and Arrow keep in the names of folders, such as `label=cat`."""
    pairs = (folder.split("=", 1) for folder in name.split("/")[:-1] if "=" in folder)
    return {key: unquote(value).replace("__HIVE_DEFAULT_PARTITION__", "") for key, value in pairs if key not in shard}


def _unpacked(path: Path) -> bytes:
    content, module = path.read_bytes(), COMPRESSIONS.get(path.suffix.lower())
    try:
        if module != "zipfile":
            return importlib.import_module(module).decompress(content) if module else content
        with zipfile.ZipFile(path) as archive:
            (name,) = (
                own.filename
                for own in archive.infolist()
                if not own.is_dir() and not is_clutter(PurePath(own.filename).name)
            )
            return archive.read(name)
    except (OSError, ValueError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise ValueError(f"{path} is damaged, or holds more than one file. Unpack it, or download it again.") from error


def text_in(path: Path, encoding: str | None) -> tuple[str, str]:
    """The file's text and its encoding, which is detected unless it is given."""
    import chardet

    content = _unpacked(path)
    options: dict[str, Any] = {"encoding_era": chardet.EncodingEra.MODERN_WEB, "max_bytes": len(content) or 1}
    encoding = encoding or chardet.detect(content, prefer_superset=False, compat_names=False, **options)["encoding"]
    if encoding is None:
        raise ValueError(f"{path} is not a table of text. Save it as CSV in UTF-8, or name its --encoding.")
    try:
        return content.decode(encoding).removeprefix("\ufeff"), encoding
    except (UnicodeError, LookupError) as error:
        raise ValueError(f"{path} cannot be read as {encoding} ({error}). Name another --encoding.") from error
