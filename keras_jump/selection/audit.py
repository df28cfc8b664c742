"""Ends warm-up on evidence, by comparing samples that were trained on with some that were not."""

import dataclasses

import numpy as np

from keras_jump.selection.posterior import Beliefs

HELD_SHARE, MOST_HELD = 0.1, 1000
RARE = 20  # A class with fewer samples has none to spare.
FEWEST_TO_TEST = 30  # Fewer held samples cannot show that nothing was learned.
STRICT_AT = 0.2  # Nats memorised for each one learned.
PRECISE, VAGUE = 0.05, 0.1  # Standard errors up to the first cost no leniency; the second, beyond it, costs all.


def choose(labels: np.ndarray, eligible: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The ids to hold out of warm-up, and as many like them to train on."""
    common = np.bincount(labels[eligible], minlength=labels.max() + 1) >= RARE
    ids = np.flatnonzero(eligible & common[labels])
    chosen = rng.choice(ids, 2 * min(MOST_HELD, int(HELD_SHARE * len(ids))), replace=False)
    return chosen[::2], chosen[1::2]


def gains(beliefs: Beliefs, label_shares: np.ndarray) -> np.ndarray:
    """How much likelier than its frequency each given label is found, in nats."""
    return np.asarray(np.log(beliefs.probabilities[0] / np.maximum(label_shares[beliefs.labels], 1e-9)))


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
        gain: The held samples' mean of `gains`.
        gap: How far the trained samples' mean is above that.
        error: The standard error of `gap`.
    """

    gain: float
    gap: float
    error: float

    @classmethod
    def compare(cls, held: Beliefs, trained: Beliefs, label_shares: np.ndarray) -> "Audit":
        both = gains(held, label_shares), gains(trained, label_shares)
        error = np.sqrt(sum(values.var() / len(values) for values in both))
        return cls(float(both[0].mean()), float(both[1].mean() - both[0].mean()), float(error))

    @property
    def strictness(self) -> float:
        """0 if the network is seen to memorise little; 1 if it memorises much, or too few samples can tell."""
        memorised = max(0.0, self.gap - self.error) / max(self.gain, 0.05)
        return min(1.0, memorised / STRICT_AT + max(0.0, self.error - PRECISE) / VAGUE)

    def has_stalled(self, last_gain: float, gain_before_last: float) -> bool:
        """Whether the network now memorises more than it learns, or has stopped learning."""
        clear_gap = self.gap - 2 * self.error > 0.1 * abs(self.gain)
        memorising = clear_gap and self.gain - last_gain < 0.15 * self.gap
        return memorising or self.gain - gain_before_last < 0.01 * abs(self.gain)
