"""The record of which sample each row of the table belongs to."""

import dataclasses

import numpy as np

UNSEEN, UNLABELLED = -1, -2


@dataclasses.dataclass
class SampleRecord:
    """A label and a checksum for each id, so that other data is recognised as other.

    Attributes:
        labels: Class numbers; `UNSEEN` for ids that a stream has not delivered, and `UNLABELLED` for
            samples that have no label.
        checksums: Of each sample's inputs, when it was first seen.
        names: What the report calls each sample, such as its file. `None` for the ids.
        augmented: Whether the stream gives a sample other inputs at each visit.
        of_files: Whether the checksums are of the files' names and lengths instead.
    """

    labels: np.ndarray
    checksums: np.ndarray
    names: list[str] | None = None
    augmented: bool = False
    of_files: bool = False

    def add_missing(self, earlier: "SampleRecord") -> None:
        """Takes over the samples that only an earlier record of the same data has seen."""
        for row in np.flatnonzero((self.labels == UNSEEN) & (earlier.labels != UNSEEN)):
            self.labels[row], self.checksums[row] = earlier.labels[row], earlier.checksums[row]
            if self.names and earlier.names:
                self.names[row] = earlier.names[row]

    def describes_same_samples(self, other: "SampleRecord") -> bool:
        if len(self.labels) != len(other.labels):
            return False
        both = np.flatnonzero((self.labels != UNSEEN) & (other.labels != UNSEEN))
        if not len(both) or not np.array_equal(self.labels[both], other.labels[both]):
            return False
        if self.names and other.names and any(self.names[i] != other.names[i] for i in both):
            return False
        if self.of_files != other.of_files:
            return bool(self.names and other.names)
        return (self.augmented and other.augmented) or np.array_equal(self.checksums[both], other.checksums[both])
