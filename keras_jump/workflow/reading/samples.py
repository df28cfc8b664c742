"""The user's data, of whatever kind, as ids, labels and content."""

import abc
import dataclasses
import hashlib
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from PIL import Image

from keras_jump.workflow.console import Console
from keras_jump.workflow.reading.names import as_text, plain
from keras_jump.workflow.reading.origin import Origin

THUMBNAIL_SIDE = 144
type View = Image.Image | list[tuple[str, str]]  # A sample as a picture, or as named cells.


def digest(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8], signed=True)


class Content(abc.ABC):
    """What the samples hold: image files, an array or a table. Each has a row for every sample."""

    @property
    def are_images(self) -> bool:
        return False

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @abc.abstractmethod
    def where(self, kept: np.ndarray) -> Self: ...

    @abc.abstractmethod
    def view(self, row: int, side: int = THUMBNAIL_SIDE) -> View:
        """One sample, for a person to judge. A picture is at most `side` pixels long."""

    def file(self, row: int) -> Path | None:
        """The sample's own file, if it has one."""
        return None

    def sketches(self) -> np.ndarray:
        """Of images: a row each, by which its copies are known."""
        raise NotImplementedError

    @abc.abstractmethod
    def digests(self) -> np.ndarray:
        """A 64-bit hash of each sample. Users keep files that hold these, so the recipes must never change."""

    @abc.abstractmethod
    def identity(self) -> tuple[Any, bytes]:
        """The bytes by which a run knows its data again: those that are held, and those that `inspected` found."""

    def inspected(self, console: Console, *, alone: bool = False) -> Self:
        """The same, once every file has been read. The workers of a cluster share that, unless `alone`."""
        return self

    def usable(self, ids: np.ndarray, console: Console) -> np.ndarray:
        """The mask of the samples that `inspected` could read. The others are named on the console."""
        return np.ones(len(self), bool)


@dataclasses.dataclass(frozen=True)
class Key:
    """The column by which the user knows the samples, as strings."""

    name: str
    values: np.ndarray
    named_by_user: bool

    @property
    def counts_rows(self) -> bool:
        steps = pd.to_numeric(pd.Series(self.values), errors="coerce").diff()
        return bool((steps[1:] == 1).all())


@dataclasses.dataclass(frozen=True)
class Samples:
    """Rows of a set. Leaving some out never changes the others' ids.

    Attributes:
        ids: A file's path, or a row's number from 0.
        labels: Strings, with `""` for none.
        fingerprints: Of each sample's content, once `identities.identified` has made them.
        source_labels: From then too: the labels as the user's data has them, before any correction.
        origin: How they were read.
        rows: Each one's row in the table of its origin, if it has one.
    """

    ids: np.ndarray
    labels: np.ndarray
    content: Content
    key: Key | None = None
    fingerprints: np.ndarray = dataclasses.field(default_factory=lambda: np.array([], object))
    source_labels: np.ndarray = dataclasses.field(default_factory=lambda: np.array([], object))
    rows: np.ndarray = dataclasses.field(default_factory=lambda: np.array([], int))
    origin: Origin | None = None

    @classmethod
    def numbered(cls, content: Content, labels: Any) -> "Samples":
        text = np.full(len(content), "", object) if labels is None else as_text(pd.Series(labels)).to_numpy(object)
        return cls(np.arange(len(content)), text, content)

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def ids_are_paths(self) -> bool:
        return self.ids.dtype.kind == "O"

    @property
    def classes(self) -> set[str]:
        """In their plain spelling."""
        return set(map(plain, set(self.labels) - {""}))

    def where(self, kept: np.ndarray) -> "Samples":
        if kept.all():
            return self
        key = self.key and dataclasses.replace(self.key, values=self.key.values[kept])
        optional = (self.fingerprints, self.source_labels, self.rows)
        prints, labels, rows = (column[kept] if len(column) else column for column in optional)
        return Samples(
            self.ids[kept], self.labels[kept], self.content.where(kept), key, prints, labels, rows, self.origin
        )

    def with_origin(self, **changes: Any) -> "Samples":
        return dataclasses.replace(self, origin=self.origin and dataclasses.replace(self.origin, **changes))

    def inspected(self, console: Console, *, alone: bool = False) -> "Samples":
        return dataclasses.replace(self, content=self.content.inspected(console, alone=alone))

    def readable(self, console: Console) -> "Samples":
        """Those of the inspected samples that can be used."""
        return self.where(self.content.usable(self.ids, console))
