"""Finds image files: in class folders, or from the paths that a table gives."""

import collections
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import pandas as pd

from keras_jump.data.images import SUFFIXES, is_image
from keras_jump.workflow.reading.image_files import listed
from keras_jump.workflow.reading.names import as_text, natural, some, tidy
from keras_jump.workflow.reading.samples import Samples

CLUTTER = ("thumbs.db", "desktop.ini", "__macosx", "__pycache__", "@eadir", "icon\r")
TEST_FOLDERS = ("test", "testing", "val", "valid", "validation")
TRAIN_FOLDERS = ("train", "training")


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name.lower() in CLUTTER


def has_images(folder: Path) -> bool:
    return any(is_image(path.name) for path in folder.rglob("*"))


def files_under(root: Path, folder: Path) -> Iterator[str]:
    """Paths from `root`, in natural order, through links but past clutter and the outputs of runs."""
    for place, folders, files in os.walk(folder, onerror=_raise, followlinks=True):
        folders[:] = sorted((name for name in folders if _holds_data(Path(place, name))), key=natural)
        prefix = "" if Path(place) == root else f"{Path(place).relative_to(root).as_posix()}/"
        yield from (prefix + name for name in sorted(files, key=natural) if not is_clutter(name))


def _raise(error: OSError) -> None:
    raise error


def _holds_data(folder: Path) -> bool:
    is_run = (folder / "run.json").exists() or (folder / "checkpoint/run.json").exists()
    loops = folder.is_symlink() and folder.parent.resolve().is_relative_to(folder.resolve())
    if not folder.is_dir() or is_clutter(folder.name) or loops:
        return False
    return not is_run or has_images(folder)  # A run writes no images.


def subfolders(folder: Path) -> list[Path]:
    return sorted(filter(_holds_data, folder.iterdir()), key=lambda path: natural(path.name))


def read_class_folders(root: Path, notes: list[str]) -> tuple[Samples, Samples | None]:
    """The training images, and the test images if there are any."""
    top = root
    while len(inside := subfolders(top)) == 1 and subfolders(inside[0]):  # As unpacking an archive leaves it.
        top = inside[0]
    by_name = {folder.name.lower(): folder for folder in inside}
    training = next((by_name[name] for name in TRAIN_FOLDERS if name in by_name), None)
    if training is None or not subfolders(training):  # Then `train` is a class, beside `car` and `ship`.
        return _classes_in(root, top, notes), None
    testing = next((by_name[name] for name in TEST_FOLDERS if name in by_name and subfolders(by_name[name])), None)
    if others := [folder.name for folder in inside if folder not in (training, testing)]:
        notes.append(f"Not used: the folders {some(others)}.")
    return _classes_in(root, training, notes), _classes_in(root, testing, notes) if testing else None


def _classes_in(root: Path, folder: Path, notes: list[str]) -> Samples:
    names, labels, others = [], [], []
    for class_folder in subfolders(folder):
        files = list(files_under(root, class_folder))
        images = list(filter(is_image, files))
        others += [name for name in files if not is_image(name)]
        if not images:
            notes.append(f"{class_folder.relative_to(root).as_posix()} holds no image, so it is not a class.")
        names += images
        labels += [os.fsencode(class_folder.name).decode(errors="backslashreplace")] * len(images)
    if not names:
        raise ValueError(
            f"{folder} has no class folders with images in them. Put each class's images in a folder of its name, "
            f"or pass a CSV of paths and labels. The kinds of image that are read: {' '.join(sorted(SUFFIXES))}"
        )
    if others:
        notes.append(f"Left out {len(others):,} files that are not images of a known kind: {some(others)}.")
    loose = sorted(path.name for path in folder.iterdir() if is_image(path.name) and not is_clutter(path.name))
    unlabelled = [(folder / name).relative_to(root).as_posix() for name in loose]
    return listed(root, names + unlabelled, labels + [""] * len(loose))


def path_column(table: pd.DataFrame) -> str | None:
    """The first column that mostly names image files."""
    for name in table.select_dtypes(exclude=["number", "bool"]):
        cells = as_text(table[name].head(500))
        if (cells := cells[cells != ""]).size and cells.map(is_image).mean() > 0.5:
            return str(name)
    return None


def located(root: Path, paths: pd.Series) -> list[str]:
    """Each path as it is on disk from `root`, or as given if there is no such file.

    A table may leave out leading folders or the ending, and differ in letter case, accents and slashes.
    """
    names = [os.path.normpath(path.replace("\\", "/")).replace(os.sep, "/") if path else "" for path in as_text(paths)]
    lost = {name for name in names if name and not os.path.isfile(root / name)}  # noqa: PTH113 (`Path` raises on a long one)
    if not lost:
        return names
    by_ending = collections.defaultdict(list)
    for file in filter(is_image, files_under(root, root)):
        path = PurePosixPath(tidy(file).casefold())
        for parts in (path.parts, path.with_suffix("").parts):
            for start in range(len(parts)):
                by_ending["/".join(parts[start:])].append(file)
    found = {name: by_ending.get(tidy(name).casefold(), [name]) for name in sorted(lost)}
    for name, files in found.items():
        if len(files) > 1:
            raise ValueError(f"{name} could be any of {some(files)}. In the table, give each path from {root}.")
    return [found[name][0] if name in lost else name for name in names]
