"""Noise from one class to one label. A network learns that kind, so it is counted, and not fitted."""

import dataclasses
from typing import Self

import numpy as np

PAIRS_A_CLASS = 4  # The room that a run keeps for them.


@dataclasses.dataclass(frozen=True)
class Pairs:
    """A share `rates[i]` of class `sources[i]` is labelled `targets[i]`. They are sorted by source, then by target."""

    sources: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, "int64"))
    targets: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, "int64"))
    rates: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, "float32"))

    @classmethod
    def counted(
        cls, predicted: np.ndarray, sureness: np.ndarray, labels: np.ndarray, background: np.ndarray, deviations: float
    ) -> tuple[Self, bool]:
        """The pairs that stay frequent where the network is sure, and whether they are clear or only likely.

        Classes that overlap are confused both ways, and a weak network confuses a class with several. So there are none
        unless some are more frequent than their reverse and their class's other confusions together.

        Args:
            background: For each label, the chance that any class gets it from noise of other kinds.
        """
        size = len(background)
        counts, order = np.bincount(predicted, minlength=size), np.lexsort((-sureness, predicted))
        ranks = np.arange(len(order)) - (np.cumsum(counts) - counts)[predicted[order]]
        sure = order[ranks < counts[predicted[order]] / 2]
        keys, among_sure = np.unique((predicted * size + labels)[sure], return_counts=True)
        sources, targets = np.divmod(keys, size)
        sure_counts = np.bincount(predicted[sure], minlength=size)[sources]
        rates = among_sure / sure_counts - background[targets]

        # A rare class loses a large share to a common one, and gains as many samples back. So the smaller one counts.
        back = looked_up(*np.unique(predicted * size + labels, return_counts=True), targets * size + sources)
        smaller = np.minimum(counts[sources], counts[targets]).clip(1e-9)
        back_rates = (back - counts[targets] * background[sources]).clip(0) / smaller
        sure_error = np.sqrt(among_sure + 1) / sure_counts
        least = np.sqrt(deviations**2 + 2 * np.log(size))  # The more classes, the more pairs stand out by chance.
        others, own = sources != targets, looked_up(keys, rates, sources * (size + 1))
        # Noise is taken never to outvote the truth, as then the two could not be told apart.
        elsewhere, rates = (1 - background.sum() - own - rates).clip(0), np.minimum(rates, own)
        error, frequent = np.hypot(sure_error, np.sqrt(back + 1) / smaller), others & (rates > least * sure_error)
        standard_errors = np.linalg.norm(((rates - back_rates - elsewhere) / error)[frequent].clip(0))
        if standard_errors <= deviations / 2:
            return cls(), False

        rates *= frequent
        rates *= (rates - back_rates > least * error) | (rates > rates.max() / 2)  # A small two-way one is overlap.
        kept = np.sort(np.argsort(-rates)[: min(np.count_nonzero(rates > 0), PAIRS_A_CLASS * size)])
        return cls(sources[kept], targets[kept], rates[kept].astype("float32")), bool(standard_errors > least)

    @classmethod
    def from_array(cls, array: np.ndarray) -> Self:
        sources, targets, rates = array[:, array[2] > 0]
        return cls(sources.astype("int64"), targets.astype("int64"), rates)

    def as_array(self, num_classes: int) -> np.ndarray:
        array = np.zeros((3, PAIRS_A_CLASS * num_classes), "float32")
        array[:, : len(self.rates)] = self.sources, self.targets, self.rates
        return array

    def one_way(self, num_classes: int) -> Self:
        """Without those that are counted in both directions."""
        kept = self.between(self.targets, self.sources, num_classes) == 0
        return type(self)(self.sources[kept], self.targets[kept], self.rates[kept])

    def lost(self, num_classes: int) -> np.ndarray:
        """The share of each class that goes to other labels."""
        return np.bincount(self.sources, self.rates, num_classes).astype("float32")

    def between(self, sources: np.ndarray, targets: np.ndarray, num_classes: int) -> np.ndarray:
        return looked_up(self.sources * num_classes + self.targets, self.rates, sources * num_classes + targets)


def looked_up(keys: np.ndarray, values: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The values of sorted keys, and 0 for any other."""
    places = np.searchsorted(keys, wanted)
    return np.asarray(np.append(values, values.dtype.type(0))[places] * (np.append(keys, -1)[places] == wanted))
