"""The identifier table: what training remembers about each sample."""

from collections.abc import Mapping

import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from keras_jump import backend
from keras_jump.backend import Tensor
from keras_jump.data.source import NO_ID
from keras_jump.engine.named_variables import NamedVariables

TableRows = dict[str, Tensor]
Columns = dict[str, np.ndarray]


class IdentifierTable(NamedVariables):
    """Named columns with one row a sample, kept on the device beside the model's weights.

    A step calls `read` and `write`, whose cost does not depend on the table's length.
    Between epochs, `columns` and `set_columns` exchange whole NumPy columns.
    All are float32, which every device can scatter and gather, and which holds class numbers exactly.
    """

    def __init__(self) -> None:
        super().__init__(name="table")

    def reset(self, size: int, blank_row: Mapping[str, np.ndarray | np.generic]) -> None:
        """Makes `size` blank rows, then one that `NO_ID` reads and one that it writes."""
        self.allocate({name: np.broadcast_to(v, (size + 2, *v.shape)) for name, v in blank_row.items()})

    @property
    def size(self) -> int:
        return int(self.weights[0].shape[0]) - 2 if self.weights else 0

    def read(self, ids: Tensor) -> TableRows:
        ids = ops.where(ids == NO_ID, self.size, ids)
        return {name: backend.read_rows(column, ids) for name, column in self.by_name.items()}

    def write(self, ids: Tensor, rows: TableRows) -> None:
        ids = ops.where(ids == NO_ID, self.size + 1, ids)
        columns = self.by_name
        for name, values in rows.items():
            backend.write_rows(columns[name], ids, values)

    def column(self, name: str) -> np.ndarray:
        return self.get(name)[:-2]

    def columns(self) -> Columns:
        return {name: values[:-2] for name, values in self.arrays().items()}

    def set_columns(self, **columns: ArrayLike) -> None:
        self.set_rows(slice(-2), **columns)

    def set_rows(self, ids: np.ndarray | slice, **columns: ArrayLike) -> None:
        for name, values in columns.items():
            whole = self.get(name)
            whole[ids] = values
            self.put(**{name: whole})
