"""Writes a table's file again in its own format, with some cells changed and some rows left out."""

import csv
import importlib
import io
import json
import re
import shutil
import zipfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from keras_jump.workflow.reading import arrow_tables, json_tables, table_files, text_tables, workbooks
from keras_jump.workflow.reading.hints import Hints
from keras_jump.workflow.reading.packed_images import Spool

type Edit = Callable[[Any], Any]  # From a cell to its new value.
type Edits = Mapping[int, Mapping[str, Edit] | None]  # By the file's row and the column. `None` leaves the row out.


def rewrite(
    source: Path,
    target: Path,
    edits: Edits,
    sheet: str | None,
    class_names: Mapping[str, list[str]],
    hints: Hints,
    notes: list[str],
) -> None:
    """`class_names` are those of the columns that number their classes."""
    ending = table_files.format_of(source)
    if not edits and not class_names:
        shutil.copyfile(source, target)
    elif ending in arrow_tables.SUFFIXES:
        _write_arrow(source, target, edits, class_names)
    elif ending in workbooks.SUFFIXES:
        _write_workbook(source, target, edits, sheet, table_files.read_file(source, sheet, hints, Spool()))
        notes.append("The workbook's copy is an .xlsx of its values, without formulas or formatting.")
    else:
        table = table_files.read_file(source, None, hints, Spool())
        text, encoding = table_files.text_in(source, table.attrs["encoding"])
        if ending in json_tables.SUFFIXES:
            text = _as_json(text, table, edits, notes)
        else:
            text = "".join(_as_separated(text, table, edits, source))
        try:
            content = text.encode("utf-8" if encoding == "ascii" else encoding)
        except UnicodeEncodeError:
            content = text.encode("utf-8-sig")
            notes.append(f"{encoding} lacks a letter of a new label, so the copy of {source.name} is in UTF-8.")
        _pack(content, target)


def write_frame(frame: pd.DataFrame, edits: Edits, target: Path) -> None:
    """An index that does more than count the rows becomes a column."""
    is_key = frame.index.names == [None] and not frame.index.equals(pd.RangeIndex(len(frame)))
    _edited(table_files.from_frame(frame.rename_axis("index") if is_key else frame), edits).to_csv(target, index=False)


def _edited(table: pd.DataFrame, edits: Edits) -> pd.DataFrame:
    table = table.astype(object)
    for row, cells in edits.items():
        for column, edit in (cells or {}).items():
            table.at[row, column] = edit(table.at[row, column])
    return table.drop([row for row, cells in edits.items() if cells is None])


def _pack(content: bytes, target: Path) -> None:
    if (module := table_files.COMPRESSIONS.get(target.suffix.lower())) == "zipfile":
        with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(target.stem, content)
    else:
        target.write_bytes(importlib.import_module(module).compress(content) if module else content)


def _as_separated(text: str, table: pd.DataFrame, edits: Edits, path: Path) -> Iterator[str]:
    """Rows that stay as they are keep every character."""
    start, places, separator = (table.attrs[name] for name in ("start", "places", "separator"))
    dialect = {"delimiter": separator or text_tables.NONE, "quoting": table.attrs["quoting"]}
    lines = io.StringIO(text, newline="").readlines()
    yield from lines[:start]
    lines, done = lines[start:], 0
    spaced = (" ".join(line.split()) if separator == text_tables.SPACES else line for line in lines)
    reader = csv.reader(spaced, skipinitialspace=True, **dialect)
    for row, cells in enumerate(reader, start):
        raw, done = "".join(lines[done : reader.line_num]), reader.line_num
        if row not in edits:
            yield raw
            continue
        cells += [""] * (max(places.values()) + 1 - len(cells))
        if [_bare(cells[place]) for place in places.values()] != list(map(_bare, table.loc[row])):
            raise ValueError(f"Row {row + 1} of {path} has irregular quotes. Save the table again from a spreadsheet.")
        if (changes := edits[row]) is not None:
            for column, edit in changes.items():
                cells[places[column]] = edit(cells[places[column]])
            yield _joined(cells, **dialect) + raw[len(raw.rstrip("\r\n")) :]


def _bare(cell: str) -> str:
    return re.sub(r"[\s\0]", "", cell)


def _joined(cells: list[str], delimiter: str, quoting: int) -> str:
    if quoting == csv.QUOTE_NONE:
        return delimiter.join(cells)
    csv.writer(line := io.StringIO(), delimiter=delimiter).writerow(cells)
    return line.getvalue().removesuffix("\r\n")


def _as_json(text: str, table: pd.DataFrame, edits: Edits, notes: list[str]) -> str:
    data = json_tables.parsed(text)
    lists = data.values() if isinstance(data, dict) else [data]
    rows = json_tables.rows_in(data)
    if rows and any(rows is own for own in lists) and set(json_tables.flattened(rows[0])) <= set(table):
        for row, cells in edits.items():
            for column, edit in (cells or {}).items():
                _edit_nested(rows[row], column, edit)
        rows[:] = [cells for row, cells in enumerate(rows) if edits.get(row, {}) is not None]
    else:
        notes.append("The JSON's copy is a plain list of rows.")
        table = _edited(table, edits)
        data = table.where(table.notna(), None).to_dict("records")
    if isinstance(data, list) and not text.lstrip().startswith("[") and "\n{" in text:
        return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in data)
    return json.dumps(data, ensure_ascii=False, indent=2 if "\n" in text.strip() else None) + "\n"


def _edit_nested(row: dict[str, Any], column: str, edit: Edit) -> None:
    """The column `user.age` may stand for a cell of the object `user`."""
    for name, inner in row.items():
        if isinstance(inner, dict) and column.startswith(f"{name}.") and column not in row:
            return _edit_nested(inner, column.removeprefix(f"{name}."), edit)
    row[column] = edit(row.get(column))


def _write_workbook(source: Path, target: Path, edits: Edits, sheet: str | None, table: pd.DataFrame) -> None:
    import openpyxl
    from openpyxl.cell import WriteOnlyCell

    def as_cell(value: Any) -> Any:
        if not isinstance(value, str) or not value:
            return None if value == "" else value
        cell = WriteOnlyCell(page, re.sub(r"[\0-\x08\x0b\x0c\x0e-\x1f]", "", value))
        cell.data_type = "s"  # Text that starts with `=` stays text.
        return cell

    copy, sheet = openpyxl.Workbook(write_only=True), sheet or workbooks.sheets(source)[0]
    with workbooks.opened(source) as book:
        for name in book.sheet_names:
            cells, page = book.get_sheet_by_name(name, load_merged_cells=False), copy.create_sheet(name)
            page.sheet_state = "visible" if name in workbooks.sheets(source) else "hidden"
            for row, values in enumerate(cells.to_python(skip_empty_area=False)):
                if (changes := edits.get(row, {}) if name == sheet else {}) is not None:
                    for column, edit in changes.items():
                        place = cells.start[1] + table.attrs["places"][column]
                        values[place] = edit(values[place])
                    page.append(list(map(as_cell, values)))
    copy.save(target.with_suffix(".xlsx"))


def _write_arrow(source: Path, target: Path, edits: Edits, class_names: Mapping[str, list[str]]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    if arrow_tables.is_arrow(source):
        table = _edited_arrow(arrow_tables.whole(source), 0, edits, source).unify_dictionaries()
        with source.open("rb") as file:
            new = pa.ipc.new_file if file.read(6) == b"ARROW1" else pa.ipc.new_stream
        with new(target, _with_names(table.schema, class_names)) as writer:
            writer.write_table(table)
        return
    with (
        pq.ParquetFile(source) as file,
        pq.ParquetWriter(target, _with_names(file.schema_arrow, class_names)) as writer,
    ):
        start = 0
        for group in map(file.read_row_group, range(file.num_row_groups)):
            writer.write_table(_edited_arrow(group, start, edits, source))
            start += len(group)


def _edited_arrow(table: Any, start: int, edits: Edits, path: Path) -> Any:
    """For the rows from `start` on. Each column keeps its type."""
    import pyarrow as pa

    own = {row: edits[start + row] for row in range(len(table)) if start + row in edits}
    for column in {column for cells in own.values() for column in cells or ()}:
        if column not in table.column_names:
            raise ValueError(f"The column {column} is in the folder names of {path}. Save the table as one file first.")
        values, field = table[column].to_pylist(), table.field(column)
        usual = next((value for value in values if value is not None), None)
        for row, cells in own.items():
            if cells and column in cells:
                values[row] = cells[column](usual if values[row] is None else values[row])
        try:
            table = table.set_column(table.column_names.index(column), field, pa.array(values, field.type))
        except (pa.ArrowException, OverflowError) as error:
            raise ValueError(
                f"The column {column} of {path} is of the type {field.type}, which cannot hold a new label ({error}). "
                "Name the new class as the others are."
            ) from error
    return table.filter(pa.array([own.get(row, {}) is not None for row in range(len(table))], pa.bool_()))


def _with_names(schema: Any, class_names: Mapping[str, list[str]]) -> Any:
    if not class_names:
        return schema
    stored = json.loads(schema.metadata[b"huggingface"])
    for column, names in class_names.items():
        stored["info"]["features"][column]["names"] = names
    return schema.with_metadata(schema.metadata | {b"huggingface": json.dumps(stored)})
