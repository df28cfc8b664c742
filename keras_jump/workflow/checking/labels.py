"""Settles what each label means, and which classes there are."""

import dataclasses

import numpy as np
import pandas as pd

from keras_jump.data.labels import minus_one_is_a_mark
from keras_jump.system.limits import MAX_CLASSES, check_limit
from keras_jump.workflow.console import Console
from keras_jump.workflow.reading.names import natural, plain, respelled, some
from keras_jump.workflow.reading.numbers import Numbers
from keras_jump.workflow.reading.samples import Samples

NO_LABEL = ("unlabelled", "unlabeled")
MOST_GRADES, RARE = 100, 4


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
    others = set(spellings) - {"-1"}
    are_numbers = "-1" in spellings and others and all(map(str.isdecimal, others))
    remedy = "Give that class another name, or leave those labels empty."
    if unlabelled_too and are_numbers and minus_one_is_a_mark(set(map(int, others)), remedy):
        marks.add(spellings["-1"])
    samples = dataclasses.replace(samples, labels=np.where(pd.Index(samples.labels).isin(marks), "", samples.labels))
    if len(ids := samples.ids[samples.labels == ""]):
        marked = f" ({some(map(repr, sorted(marks)))} means none)" if marks else ""
        which = f"{len(ids):,} samples that have no label{marked}: {some(ids)}."
        console.note(f"Also training on {which}" if unlabelled_too else f"Left out {which} --preset semi uses them.")
    return samples if unlabelled_too else samples.where(samples.labels != "")


def class_names(labels: np.ndarray, data: str) -> list[str]:
    names = [name for name in pd.unique(labels) if name]
    count = np.count_nonzero(labels != "")
    if len(names) < 2:
        found = f"only the class {names[0]!r}" if names else "no labelled sample"
        raise ValueError(f"{data} has {found}. Training needs two classes or more.")
    if len(names) > max(20, 0.7 * count) or _are_amounts(labels[labels != ""], names):
        raise ValueError(
            f"{data} has {len(names):,} different labels in {count:,} samples ({some(names, 3)}), so they are not "
            "classes. Name another column with --label-column; predicting numbers is not supported. If they are codes "
            "of classes, put a letter before each."
        )
    check_limit("The number of classes", len(names), MAX_CLASSES, "Group the classes.")
    return sorted(names, key=natural)


def _are_amounts(labels: np.ndarray, names: list[str]) -> bool:
    """Whether they are many different numbers, with fractions or mostly rare, where numbered classes would repeat."""
    if len(names) <= MOST_GRADES or np.isnan(values := Numbers.of(pd.Series(names)).values(False)).mean() > 0.1:
        return False
    return bool((values % 1 > 0).mean() > 0.25 or np.median(pd.Series(labels).value_counts()) <= RARE)


def spelled_like(test: Samples, names: list[str]) -> Samples:
    return dataclasses.replace(test, labels=respelled(pd.Series(test.labels, dtype=object), names).to_numpy(object))


def of_known_classes(test: Samples, names: list[str], console: Console) -> Samples:
    if not (known := pd.Index(test.labels).isin(names)).all():
        strange = some(repr(label) if label else "no label" for label in pd.unique(test.labels[~known]))
        console.note(f"Left out {(~known).sum():,} test samples whose labels no training sample has: {strange}.")
    return test.where(known)
