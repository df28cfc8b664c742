"""Ends warm-up on evidence, by comparing samples that were trained on with some that were not."""

import dataclasses
from typing import NamedTuple

import numpy as np

from keras_jump.selection.posterior import Beliefs

HELD_SHARE, MOST_HELD = 0.1, 1000
RARE = 20  # A class with fewer samples has none to spare.
FEWEST_TO_TEST = 30  # Fewer held samples cannot show that nothing was learned.
STRICT_AT = 0.2  # Nats memorised for each one learned.
PRECISE, VAGUE = 0.05, 0.1  # Vagueness up to the first costs no leniency; the second, beyond it, costs all.


def choose(labels: np.ndarray, eligible: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The ids to hold out of warm-up, and as many like them to train on."""
    common = np.bincount(labels[eligible], minlength=labels.max() + 1) >= RARE
    ids = np.flatnonzero(eligible & common[labels.clip(0)])
    chosen = rng.choice(ids, 2 * min(MOST_HELD, int(HELD_SHARE * len(ids))), replace=False)
    return chosen[::2], chosen[1::2]


class Chances(NamedTuple):
    """Some samples' given labels, and how likely the model finds each."""

    labels: np.ndarray
    chances: np.ndarray

    def gains(self, label_shares: np.ndarray) -> np.ndarray:
        """How much likelier than its frequency each label is found, in nats."""
        return np.asarray(np.log(self.chances.clip(1e-9) / np.maximum(label_shares[self.labels], 1e-9)))


def deviations_above_chance(beliefs: Beliefs) -> float:
    """A z-score for the labels being likelier under their own beliefs than under other samples'."""
    shares = beliefs.label_shares()
    mean_belief = beliefs.class_shares(beliefs.probabilities)
    probabilities = beliefs.probabilities / beliefs.probabilities.sum(0)
    expected = (probabilities * shares[beliefs.classes]).sum(0) + mean_belief[beliefs.labels] - mean_belief @ shares
    excess = probabilities[0] - expected
    return float(excess.mean() * np.sqrt(len(excess)) / (excess.std() + 1e-9))


@dataclasses.dataclass(frozen=True)
class Audit:
    """What an epoch of warm-up has done.

    Attributes:
        gain: The held samples' mean of `Chances.gains`.
        gap: How far the trained samples' mean is above that.
        error: The standard error of `gap`.
        vagueness: That error, and at least one over the root of the held samples' number. Allowing for noise
            makes the gains alike, which would let a handful of samples pass for a precise audit.
    """

    gain: float
    gap: float
    error: float
    vagueness: float

    @classmethod
    def compare(cls, held: Chances, trained: Chances, label_shares: np.ndarray) -> "Audit":
        both = held.gains(label_shares), trained.gains(label_shares)
        error = float(np.sqrt(sum(values.var() / len(values) for values in both)))
        vagueness = max(error, len(held.labels) ** -0.5)
        return cls(float(both[0].mean()), float(both[1].mean() - both[0].mean()), error, vagueness)

    @property
    def strictness(self) -> float:
        """0 if the network is seen to memorise little; 1 if it memorises much, or too few samples can tell."""
        memorised = max(0.0, self.gap - self.error) / max(self.gain, 0.05)
        return min(1.0, memorised / STRICT_AT + max(0.0, self.vagueness - PRECISE) / VAGUE)

    def learns_less_than_it_memorises(self, last_gain: float) -> bool:
        return self.gain - last_gain < 0.15 * self.gap

    def has_stalled(self, last_gain: float, gain_before_last: float) -> bool:
        """Whether the network now memorises more than it learns, or has stopped learning."""
        clear_gap = self.gap - 2 * self.error > 0.1 * abs(self.gain)
        memorising = clear_gap and self.learns_less_than_it_memorises(last_gain)
        return memorising or self.gain - gain_before_last < 0.01 * abs(self.gain)
