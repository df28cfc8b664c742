"""The checked data that a run trains on."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from keras_jump.workflow.checking import identities, labels
from keras_jump.workflow.console import Console
from keras_jump.workflow.options import Options
from keras_jump.workflow.reading.names import some
from keras_jump.workflow.reading.samples import Samples
from keras_jump.workflow.review.corrections import REMOVED, TEST, Files, as_table, by_split, corrected, read_all


@dataclasses.dataclass(frozen=True)
class Split:
    """The training or the test samples, with a person's decisions applied.

    Attributes:
        confirmed: The mask of the samples whose labels they have checked.
        removed: The samples that they have left out.
    """

    samples: Samples
    confirmed: np.ndarray
    removed: Samples | None = None

    @classmethod
    def of(cls, usable: Samples, decided: Samples) -> Self:
        is_removed = decided.labels == REMOVED
        return cls(usable, pd.Index(usable.ids).isin(decided.ids), decided.where(is_removed) or None)

    def decisions(self) -> list[dict[Any, Any]]:
        """As the rows of a corrections file."""
        parts = filter(None, (self.samples.where(self.confirmed), self.removed))
        return [row for part in parts for row in as_table(part).to_dict("records")]

    def corrections(self) -> str:
        removed = f", and {len(self.removed):,} samples are removed" if self.removed else ""
        return f"{self.confirmed.sum():,} labels are trusted{removed}" if self.confirmed.any() or removed else ""


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Samples that can all be used, with one spelling for each class.

    Attributes:
        identity: Equal for the same data, labels and options.
        test_in_data: Whether the test samples are a split of the data, and were not given apart.
    """

    title: str
    training: Split
    testing: Split | None
    class_names: list[str]
    identity: str
    test_in_data: bool = False

    @property
    def samples(self) -> Samples:
        return self.training.samples

    @property
    def test(self) -> Samples | None:
        return self.testing.samples if self.testing else None

    @property
    def splits(self) -> list[Split]:
        return list(filter(None, (self.training, self.testing)))

    def describe(self, console: Console) -> None:
        held, names = f"; {len(self.test):,} test samples" if self.test else "", self.class_names
        console.fact("Data", f"{len(self.samples):,} samples of {len(names):,} classes ({some(names)}){held}")
        for heading, split in zip(("Corrections", "Test corrections"), self.splits, strict=False):
            if text := split.corrections():
                console.fact(heading, text)

    def stored(self) -> dict[str, Any]:
        """For `run.json`: where the data lies, if that is a file or a folder, and every decision on it."""
        on_test = [row | {"split": TEST} for row in self.testing.decisions()] if self.testing else []
        is_stored = self.samples.origin and Path(self.title).exists()
        place = str(Path(self.title).absolute()) if is_stored else None
        return {"data": place, "test_in_data": self.test_in_data, "decisions": self.training.decisions() + on_test}


def checked(
    title: str, samples: Samples, test: Samples | None, corrections: Sequence[Path], options: Options, console: Console
) -> Dataset:
    """Applies the corrections, and leaves out what cannot be used."""
    source = (
        f"{Path(samples.origin.root, samples.origin.files[0])}" if samples.origin and Path(title).is_dir() else title
    )
    labels.class_names(samples.labels, source)  # Labels that are no classes are refused before any file is read.
    samples = identities.identified(labels.with_one_spelling(samples, console).inspected(console))
    with console.noting() as notes:
        for_training, for_test = by_split(read_all(corrections, samples), samples, test, notes)
        samples, decided = corrected(samples, for_training, notes)
    kept = samples.where(samples.labels != REMOVED)
    kept = labels.admitted(kept, console, unlabelled_too=options.preset == "semi").readable(console)
    training, names = Split.of(kept, samples.where(decided)), labels.class_names(kept.labels, source)
    testing = _checked_test(test, for_test, names, console) if test else None
    parts = [(split.samples, split.confirmed) for split in (training, testing) if split]
    return Dataset(title, training, testing, names, identities.run_identity(options, parts))


def _checked_test(test: Samples, files: Files, names: list[str], console: Console) -> Split | None:
    test = identities.identified(labels.spelled_like(test, names).inspected(console))
    with console.noting() as notes:
        test, decided = corrected(test, files, notes, names)
    kept = labels.of_known_classes(test.where(test.labels != REMOVED).readable(console), names, console)
    return Split.of(kept, test.where(decided)) if kept else None
