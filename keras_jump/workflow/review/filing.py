"""Where image files go when their labels, which their folders or their names hold, change."""

import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from keras_jump.workflow.reading.folders import folder_of, is_clutter, name_of
from keras_jump.workflow.reading.image_files import ImageFiles
from keras_jump.workflow.reading.names import plain
from keras_jump.workflow.reading.samples import Samples
from keras_jump.workflow.review.corrections import REMOVED

LONGEST_NAME = 200  # In bytes. Most file systems allow 255.
DEVICES = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)  # Windows keeps these names.


def is_outside(path: str) -> bool:
    """Whether a table names an image that is not in or below the data's folder."""
    return bool(Path(path).anchor) or ".." in Path(path).parts


def new_paths(samples: Samples, spelled: np.ndarray, files: Iterable[str], notes: list[str]) -> np.ndarray:
    """Each sample's path in the copy, or `""`. No two files meet, even where letter case does not count."""
    assert isinstance(samples.content, ImageFiles) and samples.origin is not None
    paths, labels, by = samples.content.names, samples.labels, samples.origin.labels_from
    new = np.where(labels == REMOVED, "", paths)
    moving = np.flatnonzero((labels != samples.source_labels) & (labels != REMOVED))
    if by == "table":
        filed = zip(paths[spelled != ""], spelled[spelled != ""], strict=True)
        if any(is_outside(path) or plain(name_of(folder_of(path))) != plain(label) for path, label in filed):
            return new
    names = _file_names(samples, set(labels[moving]), notes)
    tops = [_top(path, samples) for path in paths]
    folders = {
        (top, label): path.removeprefix(top).partition("/")[0]
        for path, top, label in zip(paths, tops, samples.source_labels, strict=True)
    }
    taken, moved = {name.casefold() for name in files}, dict[str, str]()
    for row in moving:
        path, top, label = paths[row], tops[row], labels[row]
        if by == "names":
            choices = _renamed(path, spelled[row], names[label])
        else:
            below = path.removeprefix(top).split("/", 1)[-1]
            choices = _numbered(f"{top}{folders.get((top, label), names[label])}/{below}")
        if path not in moved:  # A table may list an image twice.
            moved[path] = next(choice for choice in choices if choice.casefold() not in taken)
            taken.add(moved[path].casefold())
        new[row] = moved[path]
    return new


def _top(path: str, samples: Samples) -> str:
    """The folder that holds the image's class folder."""
    assert samples.origin is not None
    if samples.origin.labels_from != "folders":
        return folder_of(folder_of(path))
    return max((top for top in samples.origin.files if path.startswith(top)), key=len, default="")


def _file_names(samples: Samples, classes: set[str], notes: list[str]) -> dict[str, str]:
    """For each class, a name that every system takes as that of one visible folder."""
    known, names = set(samples.source_labels), {}
    for label in sorted(classes):
        name = re.sub(r'[\x00-\x1f/\\:*?"<>|]|^[.~]|[. ]$', "_", label.encode()[:LONGEST_NAME].decode(errors="ignore"))
        names[label] = label if label in known else f"_{name}" if is_clutter(name) or DEVICES.fullmatch(name) else name
        others = {*known, *(names[other] for other in names if other != label)} - {label}
        if label not in known and (twins := [own for own in others if own.casefold() == names[label].casefold()]):
            raise ValueError(f"The new class {label!r} would share the name {twins[0]!r} on disk. Give it another.")
        if names[label] != label:
            notes.append(f"{label!r} cannot be a file's name, so that class is called {names[label]!r}.")
    return names


def _numbered(path: str) -> Iterator[str]:
    stem, _, ending = path.rpartition(".")
    return itertools.chain([path], (f"{stem}-{number}.{ending}" for number in itertools.count(2)))


def _renamed(path: str, old: str, new: str) -> Iterator[str]:
    """The label keeps its end of the name, and the other end makes the name unique."""
    stem, _, ending = name_of(path).rpartition(".")
    if stem.startswith(old):
        return _numbered(f"{folder_of(path)}{new}{'' if old else '_'}{stem.removeprefix(old)}.{ending}")
    before, _, after = stem.rpartition(old)
    return (f"{folder_of(path)}{'0' * zeros}{before}{new}{after}.{ending}" for zeros in itertools.count())
