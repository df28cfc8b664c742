"""Where a split's samples came from, and how they were read."""

import dataclasses
import re
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from keras_jump.workflow.reading.names import some

IMAGES_AS = {"files": "the files named", "bytes": "stored", "pixels": "pixel values"}


@dataclasses.dataclass(frozen=True)
class Origin:
    """`train` prints it, and `run.json` keeps it.

    Attributes:
        root: The folder from which `files` and the paths of images start.
        files: The tables, in the order in which their rows are numbered; or the folders of images.
        labels_from: `table`, `folders`, `names` or `array`.
        rows: How many rows each table has.
        skips: Pairs of a row's number and how far down its file it stands, wherever that shift changes.
        columns: All of the table's, in its order.
        label_columns: One, or one for each class, or none if the labels are the images' folders.
        set_aside: The columns about splits and annotators, which say nothing of a sample.
        class_names: By column, the names that the file gives to numbered classes.
        images_as: A key of `IMAGES_AS`, if there is an `image_column`.
        marked: What sets these samples apart from the others in the same files.
    """

    root: str
    files: Sequence[str]
    labels_from: str = "table"
    rows: Sequence[int] = ()
    sheet: str | None = None
    encoding: str | None = None
    separator: str | None = None
    has_header: bool = True
    columns: Sequence[str] = ()
    label_columns: Sequence[str] = ()
    set_aside: Sequence[str] = ()
    class_names: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)
    image_column: str | None = None
    images_as: str | None = None
    marked: str | None = None
    skips: Sequence[Sequence[int]] = ()

    def in_files(self, rows: np.ndarray) -> pd.DataFrame:
        """Each row's `file`, and its `row` there from 0, counting titles, the header and blank rows."""
        starts, shifts = np.transpose(self.skips)
        files = np.array(self.files, object)[np.searchsorted(np.cumsum(self.rows), rows, "right")]
        return pd.DataFrame({"file": files, "row": rows + shifts[np.searchsorted(starts, rows, "right") - 1]})

    def __str__(self) -> str:
        shards = re.search(r"\d-of-(\d+)", self.files[0])
        details = [
            shards and int(shards[1]) > len(self.files) and f"only {len(self.files)} of {int(shards[1])} shards",
            self.sheet and f"sheet {self.sheet}",
            self.encoding not in (None, "ascii", "utf-8", "utf-8-sig") and f"as {self.encoding}, see --encoding",
            not self.has_header and "no header",
            self.marked,
        ]
        return some(self.files, 3) + (f" ({'; '.join(map(str, filter(None, details)))})" if any(details) else "")

    def facts(self) -> dict[str, str]:
        facts = {"Read": str(self)}
        if self.images_as:
            facts["Images"] = f"{IMAGES_AS[self.images_as]} in the column {self.image_column}"
        if len(self.label_columns) > 1:
            return facts | {"Labels": f"one column for each class: {some(self.label_columns)}"}
        if self.label_columns:
            return facts | {
                "Labels": f"the {'array' if self.labels_from == 'array' else 'column'} {self.label_columns[0]}"
            }
        return facts | {"Labels": f"the names of the {'files' if self.labels_from == 'names' else 'class folders'}"}
