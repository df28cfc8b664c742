"""Labels as users have them, to class numbers."""

import collections
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from keras_jump import backend
from keras_jump.data.record import UNLABELLED
from keras_jump.system.limits import MAX_CLASSES, check_limit

ClassName = str | int
MISSING = np.iinfo("int64").min  # What `flatten` gives for no label, among numbers and strings alike.


def minus_one_is_a_mark(
    others: Collection[int], remedy: str, *, count: int | None = None, names: Collection[ClassName] | None = None
) -> bool:
    """Whether the label -1, beside these other numbers, means no label. If it could be a class too, that is an error.

    The classes' `names` settle it; else their `count`, unless it leaves room for just one more; else the numbers.
    """
    if names is not None:
        return -1 not in names and "-1" not in names
    if max(others) == count - 2 if count else set(others) == {0, 1}:
        raise ValueError(f"Beside labels up to {max(others)}, -1 may be a class or may mean no label. {remedy}")
    return count is not None or 0 in others


class Classes:
    """The classes of a model, and the mapping from labels to their numbers.

    Args:
        unlabelled: Whether NaN, None, `""`, -1 and a one-hot row of zeros are taken to mean no label.
    """

    def __init__(
        self, count: int | None, names: Sequence[ClassName] | None = None, *, unlabelled: bool = False
    ) -> None:
        self.unlabelled, self.met_minus_one = unlabelled, False
        self.names: list[ClassName] | None = None if names is None else pd.Index(list(names)).tolist()
        if count is None and self.names is not None:
            count = len(self.names)
        if not isinstance(count, int | np.integer) or count < 2:
            raise ValueError(f"Pass `num_classes`, 2 or more, or `class_names`. Received: num_classes={count!r}")
        check_limit("The number of classes", int(count), MAX_CLASSES, "Group the classes.")
        self.count = int(count)
        if self.names is not None:
            if len(self.names) != count:
                raise ValueError(f"`class_names` has {len(self.names)} names for {count} classes. Give one a class.")
            if repeated := [name for name, uses in collections.Counter(self.names).items() if uses > 1]:
                raise ValueError(f"`class_names` repeats {repeated[0]!r}. Give each class a name of its own.")

    @property
    def display_names(self) -> list[ClassName]:
        return list(self.names or range(self.count))

    def learn_names(self, labels: np.ndarray) -> None:
        """Takes the sorted strings as the class names, unless there are names already."""
        if self.names is None and labels.dtype.kind == "O":
            found = sorted(label for label in pd.unique(labels) if label != MISSING)
            if len(found) > self.count:
                raise ValueError(
                    f"The labels name {len(found)} classes ({_some(found)}), but the model has {self.count}. "
                    f"Merge other spellings of one class, or make a model of {len(found)} classes."
                )
            self.names = [*found, *(f"(unused class {c})" for c in range(len(found), self.count))]

    def take_folders(self, names: list[str]) -> None:
        """Takes the names of class folders as the class names."""
        if len(names) != self.count or self.names not in (None, names):
            raise ValueError(
                f"The folders are the classes {names}, but the model's are {self.display_names}. "
                "Give the model and `image_dataset_from_directory` the same `class_names`."
            )
        self.names = list(names)

    def flatten(self, y: Any) -> tuple[np.ndarray, bool]:
        """One number or string a sample, and whether `y` was one-hot."""
        # As objects, a missing value among strings stays missing and does not become "nan".
        labels = np.array(y, object) if isinstance(y, list | tuple) else backend.to_numpy(y)
        if labels.ndim == 2 and labels.shape[1] == 1:
            labels = labels[:, 0]
        if labels.ndim not in (1, 2):
            raise ValueError(f"Labels must have the shape (N,), (N, 1) or (N, classes). Received: {labels.shape}")
        missing = pd.isna(labels)
        if self.unlabelled and labels.ndim == 1:
            known, whole = self._flat(labels[~missing])[0], np.full(len(labels), MISSING)
            whole = whole.astype(known.dtype)
            whole[~missing] = self._without_marks(known)
            return whole, False
        if missing.any():
            raise ValueError(
                f"{missing.sum():,} labels are missing (NaN or None), the first in row {np.argwhere(missing)[0, 0]}. "
                'Leave those rows out or label them. To train on them too, use preset="semi".'
            )
        return self._flat(labels)

    def _without_marks(self, labels: np.ndarray) -> np.ndarray:
        mark: ClassName = "" if labels.dtype.kind == "O" else -1
        if mark in (self.names or ()):
            return labels
        marked = labels == mark
        self.met_minus_one |= mark == -1 and bool(marked.any())
        return np.where(marked, MISSING, labels)

    def _flat(self, labels: np.ndarray) -> tuple[np.ndarray, bool]:
        if labels.dtype.kind in "OUST":
            kind = pd.api.types.infer_dtype(labels.astype(object).ravel())
            if labels.ndim == 1 and kind in ("string", "bytes"):
                return np.array([v.decode() if kind == "bytes" else v for v in labels.tolist()], object), False
            if kind not in ("integer", "floating", "mixed-integer-float", "boolean", "empty"):
                raise ValueError(
                    "Labels must be all numbers or all strings, one a sample (multi-label targets are not "
                    f"supported). Received labels such as {_some(labels[:3].tolist())}"
                )
            labels = labels.astype("float64")
        if labels.ndim == 2:
            return self._from_one_hot(labels), True
        if labels.dtype.kind == "f" and (odd := np.isinf(labels) | (labels != np.round(labels))).any():
            raise ValueError(f"Labels must be whole class numbers, but row {odd.argmax()} has {labels[odd.argmax()]}.")
        return labels.astype("int64"), False

    def _from_one_hot(self, labels: np.ndarray) -> np.ndarray:
        if labels.shape[1] != self.count:
            raise ValueError(
                f"One-hot labels need {self.count} columns, one a class, but have {labels.shape[1]}. "
                "Multi-label targets are not supported."
            )
        odd = (np.count_nonzero(labels, axis=1) != 1) | (labels.max(axis=1, initial=0) != 1)
        blank = ~labels.any(axis=1) & self.unlabelled
        odd &= ~blank
        if odd.any():
            raise ValueError(
                f"Row {odd.argmax()} of the labels is not one-hot. Each sample needs exactly one class: "
                "multi-label and soft targets are not supported. For soft ones, pass `y.argmax(axis=1)`."
            )
        return np.where(blank, MISSING, labels.argmax(axis=1))

    def encode(self, labels: np.ndarray, *, one_hot: bool = False) -> np.ndarray:
        """Class numbers for what `flatten` returned, and `UNLABELLED` where there is none."""
        if self.unlabelled and (missing := labels == MISSING).any():
            numbers = np.full(len(labels), UNLABELLED, "int32")
            numbers[~missing] = self.encode(labels[~missing], one_hot=one_hot)
            return numbers
        named_by_numbers = self.names is not None and not isinstance(self.names[0], str)
        if labels.dtype.kind == "O" or (named_by_numbers and not one_hot):
            numbers = pd.Index(self.display_names).get_indexer(pd.Index(labels))
            if (numbers < 0).any():
                raise ValueError(
                    f"The labels {_some(pd.unique(labels[numbers < 0]).tolist())} are not among the class names "
                    f"({_some(self.display_names)}). Correct them, or list every class in `class_names`."
                )
            return numbers.astype("int32")
        if (outside := (labels < 0) | (labels >= self.count)).any():
            raise ValueError(
                f"Labels must be from 0 to {self.count - 1}, as there are {self.count} classes, but "
                f"{_some(np.unique(labels[outside]).tolist())} lie out of that range. Raise `num_classes`, or, "
                "if your classes are numbered otherwise, list their numbers in `class_names`."
                + (' To train on rows where -1 means no label, use preset="semi".' if (labels == -1).any() else "")
            )
        return labels.astype("int32")

    def weights(self, class_weight: Mapping[ClassName, float]) -> np.ndarray:
        """One weight a class, from a dict whose keys are labels. As in Keras, the others weigh 1.

        `UNLABELLED` indexes it too, from the end, and weighs 1.
        """
        weights = np.ones(self.count - UNLABELLED, "float32")
        weights[self.encode(self.flatten(list(class_weight))[0])] = list(class_weight.values())
        return weights


def _some(values: Sequence[Any]) -> str:
    return ", ".join(map(repr, values[:6])) + (", ..." if len(values) > 6 else "")
