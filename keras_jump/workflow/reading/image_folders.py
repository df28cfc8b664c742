"""Images whose labels are the names of their folders, or a part of their own names."""

import dataclasses
import os
import re
from collections.abc import Collection, Sequence

import pandas as pd

from keras_jump.workflow.reading.folders import Tree, name_of
from keras_jump.workflow.reading.image_files import listed
from keras_jump.workflow.reading.names import plain, some
from keras_jump.workflow.reading.origin import Origin
from keras_jump.workflow.reading.samples import Samples
from keras_jump.workflow.reading.table import MOSTLY

# Where a label may stand in a file's name, which has no ending here. The first that gives classes is used.
LABEL_IN_NAME = (
    r"^(.*?[^\W\d_])[\W_]*\d[\W\d_]*$",  # cat.12, golden_retriever_3, cat (1)
    r"^\d+[\W_]*([^\W\d_].*)$",  # 12_cat
    r"^([^\W_]+)[\W_]",  # 3_0012, cat-f3a9
    r"[\W_]([^\W_]+)$",  # f3a9-cat, img_12_3
)


def _readable(name: str) -> str:
    return os.fsencode(name).decode(errors="backslashreplace")


def _samples(tree: Tree, folders: Sequence[str], names: list[str], labels: list[str], labels_from: str) -> Samples:
    origin = Origin(str(tree.root.absolute()), [folder or "./" for folder in folders], labels_from)
    return dataclasses.replace(listed(tree.root, names, labels), origin=origin)


def by_folders(tree: Tree, folders: Sequence[str], notes: list[str], classes: Collection[str] = ()) -> Samples:
    """The images in the class folders of `folders`. A folder that is one of the known `classes` is never a wrapper."""
    names, labels, others, tops = list[str](), list[str](), list[str](), list[str]()
    for folder in folders:
        is_class = any(plain(name_of(inner)) in classes for inner in tree.subfolders(folder))
        tops.append(top := folder if is_class else tree.unwrapped(folder))
        for class_folder in tree.subfolders(top):
            if not (images := tree.images(class_folder, strict=True)):
                notes.append(f"{class_folder.rstrip('/')} holds no image, so it is not a class.")
            others += [name for entries in tree.walk(class_folder) for name in entries.others]
            names += images
            labels += [_readable(name_of(class_folder))] * len(images)
    if others:
        notes.append(f"Left out {len(others):,} files that are not images of a known kind: {some(others)}.")
    loose = sorted(image for top in tops for image in tree.entries(top).images)
    return _samples(tree, tops, names + loose, labels + [""] * len(loose), "folders")


def by_names(tree: Tree, folders: Sequence[str], classes: Collection[str] = ()) -> Samples:
    """All have no label unless their names hold classes: the known `classes`, if there are any."""
    names = [image for folder in folders for image in tree.images(folder, strict=True)]
    stems = pd.Series([_readable(name_of(name)).rpartition(".")[0] for name in names], dtype=object)
    for pattern in LABEL_IN_NAME if names else ():
        labels = stems.str.extract(re.compile(pattern))[0].fillna("")
        if classes:
            are_classes = labels.map(plain).isin(classes).mean() > 0.5
        else:
            counts = labels[labels != ""].value_counts()
            are_classes = (counts > 1).sum() > 1 and counts[counts > 1].sum() >= MOSTLY * len(names)
        if are_classes:
            return _samples(tree, folders, names, labels.tolist(), "names")
    return _samples(tree, folders, names, [""] * len(names), "names")
