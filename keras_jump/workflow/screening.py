"""Looks at every sample once before training, and leaves out those that cannot be used."""

import dataclasses
import warnings
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from keras_jump import cluster
from keras_jump.data.files import decoders
from keras_jump.data.images import open_image
from keras_jump.limits import MAX_CLASSES, check_limit
from keras_jump.workflow.console import Console
from keras_jump.workflow.names import natural, plain, respelled, some
from keras_jump.workflow.samples import ImagePaths, Samples

CHUNK = 256
MOST_NAMED = 20
NO_LABEL = ("unlabelled", "unlabeled")


def _inspect(path: Path) -> tuple[int, int, int, int] | str:
    """Height, width, whether it has colour, and a checksum; or what is wrong with the file."""
    try:
        with Image.open(path) as file:
            width, height = file.size
        pixels = np.asarray(open_image(path, 64))
    except FileNotFoundError:
        return "missing"
    except Image.UnidentifiedImageError:
        return "not an image" if path.stat().st_size else "empty"
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        return str(error).rstrip(".")
    has_colour = pixels.ndim == 3 and np.ptp(pixels[::3, ::3], axis=2).max() > 8
    return height, width, int(has_colour), zlib.crc32(pixels.tobytes())


def readable(samples: Samples, console: Console, *, alone: bool = False) -> tuple[Samples, pd.DataFrame]:
    """The samples whose images decode to the end, and a row of facts for each of those images.

    The workers of a cluster share the work, unless `alone`.
    """
    paths = samples.inputs
    if not isinstance(paths, ImagePaths) or not len(samples):
        return samples, pd.DataFrame()

    def inspect(rows: np.ndarray) -> np.ndarray:
        facts = np.zeros((len(rows), 4), "int64")
        for part in console.chunks("Checking images", len(rows), CHUNK):
            found = decoders().map(_inspect, (paths.root / name for name in paths.names[rows[part]]))
            facts[part] = [(0, 0, 0, 0) if isinstance(result, str) else result for result in found]
        return facts

    with warnings.catch_warnings(action="ignore"):  # Pillow's, of odd metadata in files that it reads well.
        facts = pd.DataFrame(
            inspect(np.arange(len(samples))) if alone else cluster.share_out(inspect, len(samples)),
            columns=["height", "width", "colour", "checksum"],
        )
    whole = facts["height"].to_numpy() > 0
    if len(broken := np.flatnonzero(~whole)):
        causes = [f"{samples.ids[row]} ({_inspect(paths.root / paths.names[row])})" for row in broken[:MOST_NAMED]]
        if len(broken) > len(samples) / 2:
            raise ValueError(
                f"{len(broken):,} of the {len(samples):,} images in {paths.root} cannot be read: {some(causes, 3)}."
            )
        console.note(f"Left out {len(broken):,} of {len(samples):,} images that cannot be read: {', '.join(causes)}.")
        for start in range(MOST_NAMED, len(broken), 1000):
            console.note(f"Also unreadable: {', '.join(samples.ids[broken[start : start + 1000]])}.", printed=False)
    return samples.where(whole), facts[whole]


def with_one_spelling(samples: Samples, console: Console) -> Samples:
    """Merges labels that differ only in spaces and letter case."""
    given = pd.Series(samples.labels, dtype=object)
    merged = respelled(given)
    if (changed := (given != merged) & (merged != "")).any():
        pairs = dict(zip(given[changed], merged[changed], strict=True))
        console.note(
            f"Merged other spellings of a label: {some(f'{old!r} into {new!r}' for old, new in pairs.items())}."
        )
    if rare := [name for name, count in merged[merged != ""].value_counts().items() if count < 3]:
        console.note(f"These classes have only one or two samples, and may be slips: {some(map(repr, rare))}.")
    return dataclasses.replace(samples, labels=merged.to_numpy(object))


def admitted(samples: Samples, console: Console, *, unlabelled_too: bool) -> Samples:
    """Reads the usual marks for no label as such, and keeps those samples or leaves them out."""
    spellings = {plain(name): name for name in set(samples.labels) - {""}}
    marks = {spellings.pop(mark) for mark in NO_LABEL if mark in spellings}
    if unlabelled_too and _minus_one_is_a_mark(set(spellings)):
        marks.add(spellings["-1"])
    samples = dataclasses.replace(samples, labels=np.where(pd.Index(samples.labels).isin(marks), "", samples.labels))
    if len(ids := samples.ids[samples.labels == ""]):
        marked = f" ({some(map(repr, sorted(marks)))} means none)" if marks else ""
        which = f"{len(ids):,} samples that have no label{marked}: {some(ids)}."
        console.note(f"Also training on {which}" if unlabelled_too else f"Left out {which} --preset semi uses them.")
    return samples if unlabelled_too else samples.where(samples.labels != "")


def _minus_one_is_a_mark(names: set[str]) -> bool:
    if names == {"-1", "0", "1"}:
        raise ValueError(
            "The labels are -1, 0 and 1, so -1 may be a class or may mean no label. "
            "Give that class another name, or leave those labels empty."
        )
    return {"-1", "0"} <= names and all(name.isdigit() for name in names - {"-1"})


def class_names(labels: np.ndarray, data: str) -> list[str]:
    names = [name for name in pd.unique(labels) if name]
    count = np.count_nonzero(labels != "")
    if len(names) < 2:
        found = f"only the class {names[0]!r}" if names else "no labelled sample"
        raise ValueError(f"{data} has {found}. Training needs two classes or more.")
    if len(names) > max(20, 0.7 * count):
        raise ValueError(
            f"{data} has {len(names):,} different labels in {count:,} samples ({some(names, 3)}), so they are not "
            "classes. Name another column with --label-column; predicting numbers is not supported."
        )
    check_limit("The number of classes", len(names), MAX_CLASSES, "Group the classes.")
    return sorted(names, key=natural)


def of_known_classes(test: Samples, names: list[str], console: Console) -> Samples | None:
    labels = respelled(pd.Series(test.labels, dtype=object), names)
    if not (known := labels.isin(names).to_numpy()).all():
        strange = some(repr(label) if label else "no label" for label in labels[~known].unique())
        console.note(f"Left out {(~known).sum():,} test samples whose labels no training sample has: {strange}.")
    return dataclasses.replace(test, labels=labels.to_numpy(object)).where(known) if known.any() else None
