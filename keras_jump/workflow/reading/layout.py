"""A download as splits, each with its folders and tables. Only names are looked at."""

import collections
import contextlib
import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from keras_jump.workflow.reading.folders import Tree, folder_of, name_of
from keras_jump.workflow.reading.names import some
from keras_jump.workflow.reading.roles import TRAIN, role_of, roles_among, subject_of
from keras_jump.workflow.reading.table_files import TableFiles, format_of, in_shards

DOCUMENT = re.compile(
    r"(readme|licen[cs]e|changelog|citation|requirements|dataset_(infos?|dict)|state)(\..*)?\.(txt|json)$",
    re.IGNORECASE,
)
SUBMISSION = re.compile("submission(?!s)", re.IGNORECASE)  # Its labels are placeholders.
MOST_TABLES = 20  # A folder with more has a file for each sample.
DEEPEST_SPLITS = 3


@dataclasses.dataclass(frozen=True)
class Layout:
    """Both dicts go by role. What has none in its name is under `""`.

    Attributes:
        top: The folder that holds the splits, or else the classes.
        folders: The folders in `top`, if any of them is a split.
    """

    tree: Tree
    top: str
    folders: dict[str, list[str]]
    tables: dict[str, list[TableFiles]]
    submissions: Sequence[str] = ()
    is_folder: bool = True

    @classmethod
    def of_file(cls, path: Path, sheet: str | None) -> Self:
        tables = TableFiles(path.parent, (path.name,)).by_sheet(sheet)
        return cls(Tree(path.parent), "", {}, _by_role(tables, "", False), is_folder=False)

    @classmethod
    def of_folder(cls, root: Path, sheet: str | None) -> Self:
        if (error := (tree := Tree(root)).entries("").error) is not None:
            raise error
        top = _top(tree)
        roles, folders = _splits_in(tree, top), collections.defaultdict(list)
        for folder in tree.subfolders(top) if roles else ():
            folders[roles.get(folder, "")].append(folder)
        names = [name for entries in tree.walk() for name in entries.others if format_of(name)]
        submissions = [name for name in names if SUBMISSION.search(name_of(name))]
        groups = in_shards(name for name in names if name not in submissions and not DOCUMENT.match(name_of(name)))
        crowd, tables = collections.Counter(folder_of(group[0]) for group in groups), []
        for group in (group for group in groups if crowd[folder_of(group[0])] <= MOST_TABLES):
            sheets = [TableFiles(root, tuple(group))]
            with contextlib.suppress(*(() if sheet else (ValueError, OSError))):  # If it matters, reading it tells.
                sheets = sheets[0].by_sheet(sheet)
            tables += sheets
        return cls(tree, top, dict(folders), _by_role(tables, top, bool(roles)), submissions)

    @property
    def training_folders(self) -> list[str]:
        return self.folders.get(TRAIN, []) if self.folders else [self.top]

    @property
    def training_tables(self) -> list[TableFiles]:
        """Those named for training come first. A table such as `blood_test.csv` is the data if there is no other."""
        own = [*self.tables.get(TRAIN, []), *self.tables.get("", [])]
        if own or TRAIN in self.folders:
            return own
        return [table for tables in self.tables.values() for table in tables]


def _splits_in(tree: Tree, folder: str) -> dict[str, str]:
    """The roles of the folders in it. Beside `car/` and `ship/`, a `train/` of images is a class."""
    by_name = {name_of(inner): inner for inner in tree.subfolders(folder)}
    roles = {by_name[name]: role for name, role in roles_among(list(by_name)).items()}
    if len(set(roles.values())) < 2:  # Any names will do, if nothing else is there or they hold the same classes.
        loose = {inner: role for name, inner in by_name.items() if (role := role_of(name))}
        if {TRAIN} < set(loose.values()) and (len(loose) == len(by_name) or len(tree.shared_subfolders(loose)) > 1):
            return loose
    if len(set(roles.values())) > 1 and (TRAIN in roles.values() or len(roles) == len(by_name)):
        return roles
    return roles if any(_is_organised(tree, inner) for inner, role in roles.items() if role == TRAIN) else {}


def _is_organised(tree: Tree, folder: str) -> bool:
    """Whether it has folders or a table, and not just images."""
    tables = list(filter(format_of, tree.entries(folder).others))
    return bool(tree.subfolders(folder)) or 0 < len(tables) <= MOST_TABLES


def _top(tree: Tree) -> str:
    """Where the splits are, which may be beside documents and examples. Each class may also have splits of its own."""
    level = [top := tree.unwrapped("")]
    if _splits_in(tree, top):
        return top
    for _ in range(DEEPEST_SPLITS):
        level = [inner for folder in level for inner in tree.subfolders(folder)]
        found = [
            folder
            for folder in level
            if len(set((roles := _splits_in(tree, folder)).values())) > 1
            and any(_is_organised(tree, inner) for inner in roles)
        ]
        if len(found) > 1:
            raise ValueError(f"{tree.root} holds several data sets: {some(found)}. Pass the folder of one.")
        if found:
            return found[0]
    return top


def _by_role(tables: list[TableFiles], top: str, has_splits: bool) -> dict[str, list[TableFiles]]:
    """A sheet's name goes before its file's, and that before its folders'."""

    def name(table: TableFiles) -> str:
        *folders, file = table.names[0].removeprefix(top).split("/")
        names = [*filter(None, [table.sheet]), re.sub(r"(\.(?!test$|train$)[a-z]+)+$", "", file, flags=re.I)]
        return next(filter(role_of, [*names, *folders[::-1]]), names[0])

    names, by_role = list(map(name, tables)), collections.defaultdict(list)
    has_splits = has_splits or TRAIN in map(role_of, names)
    # Otherwise `blood_test.csv` is a split only beside `blood.csv`.
    subjects = {(), *(subject_of(name) for name in names if not role_of(name))}
    for table, own in zip(tables, names, strict=True):
        by_role[role_of(own) or "" if has_splits or subject_of(own) in subjects else ""].append(table)
    return dict(by_role)
