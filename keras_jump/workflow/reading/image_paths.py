"""Finds the image files that a table's cells name."""

import collections
import filecmp
import functools
import os
import re
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import unquote

from keras_jump.data.images import is_image
from keras_jump.workflow.reading.folders import Tree, folder_of, name_of
from keras_jump.workflow.reading.names import some, tidy
from keras_jump.workflow.reading.roles import TRAIN, roles_of_folders

UPLOAD_PREFIX = re.compile(r"(?<![^/])[0-9a-f]{8}-(?=[^/]+$)")  # Label Studio puts it before a file's own name.


class Cell(NamedTuple):
    """A path, the folder of the table that gives it, and the split that its row is in."""

    path: str
    beside: str
    role: str


def as_path(cell: str) -> str:
    """With forward slashes, and without what a web address has around its path."""
    if "?" in cell and (served := re.search(r"[?&]d=([^&]+)", cell) or re.match(r"(\w+://[^?]+)\?", cell)):
        cell = unquote(served[1])
    return os.path.normpath(cell.replace("\\", "/")).replace(os.sep, "/") if cell else ""


def stem_of(name: str) -> str:
    """What other spellings of a file's name share. A spreadsheet drops the zeros before a number."""
    stem = tidy(name.rpartition(".")[0] if is_image(name) else name).casefold()
    return stem.lstrip("0") or "0" if stem.isdecimal() else stem


def _tails(path: str) -> list[str]:
    """The path from each of its folders on, longest first, down to the file's stem."""
    stem = stem_of(name_of(path))
    return [tail + stem for tail in _folder_tails(folder_of(path))]


@functools.lru_cache(4096)
def _folder_tails(folder: str) -> list[str]:
    parts = tidy(folder).casefold().split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


class Finder:
    """A cell may have other leading folders than the file, and differ in its ending, letter case and accents."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree

    @functools.cached_property
    def by_tail(self) -> dict[str, list[str]]:
        files = collections.defaultdict(list)
        for file in self.tree.images():
            for tail in _tails(file):
                files[tail].append(file)
        return files

    @functools.cached_property
    def stems(self) -> set[str]:
        """Those of some images near the root."""
        return set(map(stem_of, self.tree.glance()))

    @functools.cached_property
    def roles(self) -> dict[str, str]:
        return roles_of_folders([folder_of(entries.images[0]) for entries in self.tree.walk() if entries.images])

    def located(self, cells: Sequence[Cell]) -> list[str | None]:
        """Each file's path from the root, or `None`."""
        exact = {cell: self._exactly(cell.path, cell.beside) for cell in cells if cell.path}
        matches = {cell: self._matches(cell.path) for cell, file in exact.items() if not file}
        # Where a folder's other files are found by a longer tail, a shorter one leads to a namesake elsewhere.
        longest = (
            {folder_of(cell.path): cell.path.count("/") + 1 for cell, file in exact.items() if file} if matches else {}
        )
        for cell, (length, _) in matches.items():
            longest[folder_of(cell.path)] = max(length, longest.get(folder_of(cell.path), 0))
        taken = set(exact.values())
        options = {
            cell: [file for file in files if file not in taken or _tails(cell.path)[0] in _tails(file)]
            for cell, (length, files) in matches.items()
            if length == longest[folder_of(cell.path)]
        }
        # If splits repeat each other's names, a row can only mean a file of its own split.
        repeated = any(len(set(map(self._role, files))) > 1 for files in options.values() if len(files) > 1)
        found = {cell: self._one_of(files, cell, repeated) for cell, files in options.items()}
        _drop_namesakes(found, {cell: length for cell, (length, _) in matches.items()})
        return [exact.get(cell) or found.get(cell) for cell in cells]

    def _exactly(self, path: str, beside: str) -> str | None:
        """From the table, from the root, or from above it, as when a table lies in `annotations/`."""
        root = os.fspath(self.tree.root)
        for start in (beside, "", "../") if beside else ("", "../"):
            file = as_path(os.path.join(start, path)) if start else path  # noqa: PTH118 (faster, for a million rows)
            if os.path.isfile(os.path.join(root, file)) and (start != "../" or "/" in path):  # noqa: PTH113, PTH118
                return file
        return None

    def _matches(self, path: str) -> tuple[int, list[str]]:
        """The files that share the longest tail with it, and how many parts that has."""
        for spelling in dict.fromkeys((path, as_path(unquote(path)), UPLOAD_PREFIX.sub("", unquote(path)))):
            for tail in _tails(spelling):
                if files := self.by_tail.get(tail):
                    return tail.count("/") + 1, files
        return 0, []

    def _role(self, file: str) -> str:
        return self.roles[folder_of(file)]

    def _one_of(self, files: list[str], cell: Cell, repeated: bool) -> str | None:
        path, beside, role = cell
        if repeated:
            role = role if role in self.roles.values() else TRAIN
            files = [file for file in files if self._role(file) in (role, "")]
        if len(files) > 1:
            name = name_of(path).casefold()
            files = [file for file in files if file.startswith(beside)] or files
            files = [
                file for file in files if name in (own := name_of(file).casefold(), own.rpartition(".")[0])
            ] or files
            first, *others = (self.tree.root / file for file in files)
            # Some archives hold a folder twice, in two letter cases.
            if len(set(map(str.casefold, files))) > 1 or not all(filecmp.cmp(first, own, False) for own in others):
                raise ValueError(
                    f"{path} could be any of {some(files)}. In the table, give each path from {self.tree.root}."
                )
        return next(iter(files), None)


def _drop_namesakes(found: dict[Cell, str | None], lengths: dict[Cell, int]) -> None:
    """Paths in different folders never mean one file. It goes to the one that is most like it, if one is."""
    claims = collections.defaultdict(list)
    for cell, file in found.items():
        claims[file].append(cell)
    for cells in (cells for file, cells in claims.items() if file and len(cells) > 1):
        best = max(cells, key=lengths.__getitem__)
        for cell in cells:
            ours, theirs = _tails(cell.path), _tails(best.path)
            if ours[0] not in theirs and theirs[0] not in ours:
                found |= dict.fromkeys([cell, best] if lengths[cell] == lengths[best] else [cell])
