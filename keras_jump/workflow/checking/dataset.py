"""The checked data that a run trains on."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from keras_jump.workflow.checking import identities, labels
from keras_jump.workflow.console import Console
from keras_jump.workflow.options import Options
from keras_jump.workflow.reading.names import some
from keras_jump.workflow.reading.samples import Samples
from keras_jump.workflow.review.corrections import REMOVED, as_table, corrected


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Samples that can all be used, with one spelling for each class.

    Attributes:
        confirmed: The mask of the samples whose labels a person has checked.
        identity: Equal for the same data, labels and options.
        removed: The samples that a person has left out.
    """

    title: str
    samples: Samples
    test: Samples | None
    class_names: list[str]
    confirmed: np.ndarray
    identity: str
    removed: Samples | None = None

    def describe(self, console: Console) -> None:
        held, names = f"; {len(self.test):,} test samples" if self.test else "", self.class_names
        console.fact("Data", f"{len(self.samples):,} samples of {len(names):,} classes ({some(names)}){held}")
        if self.confirmed.any() or self.removed:
            removed = f", and {len(self.removed):,} samples are removed" if self.removed else ""
            console.fact("Corrections", f"{self.confirmed.sum():,} labels are trusted{removed}")

    def stored(self) -> dict[str, Any]:
        """For `run.json`: where the data lies, if that is a file or a folder, and every decision on it."""
        decided = filter(None, (self.samples.where(self.confirmed), self.removed))
        decisions = [row for part in decided for row in as_table(part).to_dict("records")]
        is_stored = self.samples.origin and Path(self.title).exists()
        return {"data": str(Path(self.title).absolute()) if is_stored else None, "decisions": decisions}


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
        samples, decided = corrected(samples, corrections, notes)
    decided_ids, is_removed = samples.ids[decided], samples.labels == REMOVED
    removed, samples = samples.where(is_removed) if is_removed.any() else None, samples.where(~is_removed)
    samples = labels.admitted(samples, console, unlabelled_too=options.preset == "semi").readable(console)
    names, confirmed = labels.class_names(samples.labels, source), pd.Index(samples.ids).isin(decided_ids)
    test = test and labels.of_known_classes(test.inspected(console).readable(console), names, console)
    identity = identities.run_identity(options, samples, confirmed, test)
    return Dataset(title, samples, test, names, confirmed, identity, removed)
