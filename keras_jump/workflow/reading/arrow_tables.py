"""Tables in Parquet and Arrow files, whose images are never all in memory."""

import contextlib
import json
from collections.abc import Generator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from keras_jump.workflow.reading.packed_images import Spool, is_encoded_image

SUFFIXES = (".parquet", ".parq", ".pq", ".arrow", ".feather")
BATCH_ROWS, BUFFER_BYTES = 64, 1 << 20


def read(path: Path, spool: Spool | None) -> pd.DataFrame:
    """Images go into `spool`, if there is one, and their cells say where."""
    import pyarrow as pa

    try:
        with contextlib.closing(_batches(path)) as batches:
            glance = next(batches, None)
        if glance is None:
            return pd.DataFrame()
        images = [name for name in glance.column_names if _holds_images(glance[name])]
        table = _with_images(path, images, spool) if images and spool else whole(path).to_pandas()
    except (pa.ArrowException, OSError) as error:
        if getattr(error, "errno", None):  # The system's, and not about what the file holds.
            raise
        kind = "Arrow" if is_arrow(path) else "Parquet"
        raise ValueError(f"{path} cannot be read as {kind} ({error}). Download or export it again.") from error
    table.attrs = {"class_names": _class_names(glance.schema)}
    return table


def is_arrow(path: Path) -> bool:
    return path.suffix.lower() in (".arrow", ".feather")


def whole(path: Path) -> Any:
    import pyarrow as pa
    import pyarrow.parquet as pq

    if not is_arrow(path):
        with pq.ParquetFile(path) as file:
            return file.read()
    mapped = pa.memory_map(str(path))
    return (pa.ipc.open_file if mapped.read_at(6, 0) == b"ARROW1" else pa.ipc.open_stream)(mapped).read_all()


def _batches(path: Path) -> Generator[Any]:
    import pyarrow.parquet as pq

    if is_arrow(path):
        yield from whole(path).to_batches(BATCH_ROWS)
    else:
        with pq.ParquetFile(path, buffer_size=BUFFER_BYTES, pre_buffer=False) as file:
            yield from file.iter_batches(BATCH_ROWS, use_threads=False)


def _holds_images(column: Any) -> bool:
    """Bytes, alone or in a record such as Hugging Face's `{bytes, path}`."""
    return "binary" in str(column.type) and any(map(is_encoded_image, column.to_pylist()))


def _with_images(path: Path, images: list[str], spool: Spool) -> pd.DataFrame:
    import pyarrow as pa

    others, packed, order = [], {name: list[Any]() for name in images}, []
    for batch in _batches(path):
        order = batch.column_names
        for name in images:
            packed[name] += map(spool.packed, batch[name].to_pylist())
        others.append(batch.drop_columns(images))
    rest = pa.Table.from_batches(others).to_pandas(ignore_metadata=True)
    table = pd.DataFrame({name: np.array(packed[name], object) if name in packed else rest[name] for name in order})
    return table.loc[:, ~table.columns.str.startswith("__index_level_")]


def _class_names(schema: Any) -> dict[str, list[str]]:
    """Hugging Face numbers the classes, and keeps their names in the schema."""
    with contextlib.suppress(ValueError, KeyError, TypeError, AttributeError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {name: own["names"] for name, own in features.items() if isinstance(own, dict) and own.get("names")}
    return {}
