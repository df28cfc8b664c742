"""Nests of input arrays: conversion, checks and checksums."""

import dataclasses
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import scipy.sparse
from keras import tree

from keras_jump import backend
from keras_jump.backend import Nest
from keras_jump.data.files import FileRows


@dataclasses.dataclass(frozen=True)
class Rows:
    """Some samples, on the host."""

    x: Nest
    labels: np.ndarray
    ids: np.ndarray
    weights: np.ndarray

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, index: np.ndarray | slice) -> "Rows":
        return Rows(take(self.x, index), self.labels[index], self.ids[index], self.weights[index])

    @staticmethod
    def concatenate(parts: Sequence["Rows"]) -> "Rows":
        nests = [(part.x, part.labels, part.ids, part.weights) for part in parts]
        return Rows(*tree.map_structure(lambda *arrays: np.concatenate(arrays), *nests))


def as_arrays(x: Any) -> Nest:
    """Every input as something that takes NumPy indices, without copying it."""
    if isinstance(x, Mapping):
        return {key: as_arrays(value) for key, value in x.items()}
    # A list of arrays is a list of inputs, as in Keras. A list of plain values is one input.
    if isinstance(x, list | tuple) and x and (hasattr(x[0], "shape") or isinstance(x[0], Mapping)):
        return [as_arrays(value) for value in x]
    if isinstance(x, FileRows):
        return x
    if scipy.sparse.issparse(x):
        return x.tocsr()
    array = backend.to_numpy(x)
    if array.ndim == 0:
        raise TypeError(
            "`x` must be arrays (or a list or dict of them), a `tf.data.Dataset` or a `keras.utils.PyDataset`. "
            f"Received: {type(x).__name__}"
        )
    if array.dtype.kind == "O" and array.size and not isinstance(array.flat[0], str | bytes):
        return array.astype("float32")  # A data frame whose columns differ in type.
    return array


def count_rows(x: Nest, **others: np.ndarray | None) -> int:
    """The length that all inputs, and the arrays in `others`, share."""
    lengths = {f"x{''.join(f'[{k!r}]' for k in path)}": a.shape[0] for path, a in tree.flatten_with_path(x)}
    lengths |= {name: len(array) for name, array in others.items() if array is not None}
    if len(set(lengths.values())) > 1:
        found = ", ".join(f"{name} has {length:,}" for name, length in lengths.items())
        raise ValueError(f"Every array needs one row a sample, but their lengths differ: {found}.")
    return int(next(iter(lengths.values())))


def size_in_bytes(x: Nest) -> int:
    """Of dense arrays, with the strings that they point to."""
    return sum(a.nbytes + (sum(map(len, a.flat)) if a.dtype.kind == "O" else 0) for a in tree.flatten(x))


def take(x: Nest, index: np.ndarray | slice, *, keep_sparse: bool = False) -> Nest:
    """Some rows of every input, as dense arrays of types that all backends take."""

    def rows_of(array: Any) -> Any:
        if not scipy.sparse.issparse(rows := array[index]):
            rows = np.asarray(rows)
        elif not keep_sparse:
            rows = rows.toarray()
        return rows.astype("float32") if rows.dtype == "float64" else rows

    return rows_of(x) if isinstance(x, np.ndarray) else tree.map_structure(rows_of, x)


def batches(x: Any, count: int, size: int) -> Iterator[Any]:
    """Successive slices of an array, or of a dict of them, as they are."""
    for start in range(0, count, size):
        part = slice(start, start + size)
        yield {key: values[part] for key, values in x.items()} if isinstance(x, dict) else x[part]


def check_finite(x: Nest, ids: np.ndarray) -> None:
    for array in tree.flatten(x):
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            row = np.argwhere(~np.isfinite(array))[0, 0]
            raise ValueError(f"Sample {ids[row]} has a NaN or infinite input. Fill in or drop such values.")


def checksums(x: Nest, seeds: np.ndarray) -> np.ndarray:
    """Continues a CRC for each row over all of its inputs."""
    sums = seeds.tolist()
    for array in tree.flatten(x):
        rows = np.ascontiguousarray(array).reshape(len(array), -1)
        contents: Any = (
            [repr(row).encode() for row in rows.tolist()] if array.dtype.kind in "OUST" else rows.view("uint8")
        )
        sums = list(map(zlib.crc32, contents, sums))
    return np.array(sums, "uint32")


def check_weights(weights: Any) -> np.ndarray:
    array = backend.to_numpy(weights).astype("float32")
    if array.ndim == 0 or array.size != len(array) or not (np.isfinite(array) & (array >= 0)).all():
        raise ValueError("Weights must be finite numbers, 0 or more, with one for each sample or class.")
    return array.ravel()
