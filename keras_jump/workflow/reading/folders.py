"""What a folder holds, past its clutter."""

import collections
import dataclasses
import functools
import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from keras_jump.data.images import is_image
from keras_jump.workflow.reading.names import natural

CLUTTER = ("thumbs.db", "desktop.ini", "__macosx", "__pycache__", "@eadir", "icon\r")
GLANCED_DEPTH, GLANCED_FOLDERS, GLANCED_NAMES = 4, 300, 5000


def is_clutter(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower() in CLUTTER  # `~$` marks a file that is open in Excel.


def has_images(folder: Path) -> bool:
    return any(is_image(path.name) for path in folder.rglob("*"))


def _holds_data(folder: Path) -> bool:
    is_run = os.path.exists(folder / "run.json") or os.path.exists(folder / "checkpoint/run.json")  # noqa: PTH110 (never raises)
    loops = folder.is_symlink() and folder.parent.resolve().is_relative_to(folder.resolve())
    if not folder.is_dir() or is_clutter(folder.name) or loops:
        return False
    return not is_run or has_images(folder)  # A run writes no images.


def name_of(path: str) -> str:
    return path.rstrip("/").rpartition("/")[2]


def folder_of(path: str) -> str:
    return path[: path.rstrip("/").rfind("/") + 1]


@dataclasses.dataclass(frozen=True)
class Entries:
    """The paths of what is directly in a folder, in natural order, and why it cannot be opened, if so."""

    folders: list[str]
    images: list[str]
    others: list[str]
    error: OSError | None = None


class Tree:
    """Looks into each folder once, when it is first needed, through links but past the outputs of runs.

    Paths are from `root`. Those of folders end in a slash, and that of `root` is empty.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self.entries = functools.cache(self._entries)

    def _entries(self, folder: str) -> Entries:
        try:
            with os.scandir(self.root / folder) as found:
                are_folders = {entry.name: entry.is_dir() for entry in found if not is_clutter(entry.name)}
        except OSError as error:
            return Entries([], [], [], error)
        entries = Entries([], [], [])
        for name in sorted(are_folders, key=natural):
            if not are_folders[name]:
                (entries.images if is_image(name) else entries.others).append(folder + name)
            elif _holds_data(self.root / folder / name):
                entries.folders.append(f"{folder}{name}/")
        return entries

    def subfolders(self, folder: str) -> list[str]:
        return self.entries(folder).folders

    def shared_subfolders(self, folders: Iterable[str]) -> set[str]:
        """The names that each of them has among its folders."""
        names = [set(map(name_of, self.subfolders(self.unwrapped(folder)))) for folder in folders]
        return set.intersection(*names) if names else set()

    def walk(self, folder: str = "", *, strict: bool = False) -> Iterator[Entries]:
        """A folder that cannot be opened is an error only if `strict`."""
        if (entries := self.entries(folder)).error and strict:
            raise entries.error
        yield entries
        for inner in entries.folders:
            yield from self.walk(inner, strict=strict)

    def images(self, folder: str = "", *, strict: bool = False) -> list[str]:
        return [image for entries in self.walk(folder, strict=strict) for image in entries.images]

    def unwrapped(self, folder: str) -> str:
        """Past folders that only hold another, as unpacking an archive leaves them."""
        while len(inside := self.subfolders(folder)) == 1 and self.subfolders(inside[0]):
            folder = inside[0]
        return folder

    def glance(self) -> list[str]:
        """The names of some images near the root. A table may lie in a home folder, which is too large to walk."""
        names, waiting = list[str](), collections.deque([(self.root, 0)])
        for _ in range(GLANCED_FOLDERS):
            if not waiting:
                break
            folder, depth = waiting.popleft()
            if not os.access(folder, os.R_OK | os.X_OK):
                continue
            with os.scandir(folder) as found:
                for entry in itertools.islice(found, GLANCED_NAMES if depth else None):
                    if is_image(entry.name):
                        names.append(entry.name)
                    elif depth < GLANCED_DEPTH and not is_clutter(entry.name) and entry.is_dir():
                        waiting.append((Path(entry.path), depth + 1))
        return names
