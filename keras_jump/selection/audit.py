"""Ends warm-up on evidence, by comparing samples that were trained on with some that were not."""

import dataclasses

import numpy as np
import scipy.optimize
import scipy.special

from keras_jump.selection.posterior import Beliefs

HELD_SHARE, MOST_HELD = 0.1, 1000
RARE = 20  # A class with fewer samples has none to spare.
FEWEST_TO_TEST = 30  # Fewer held samples cannot show that nothing was learned.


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
        leak: The log-odds that a label gains for each unit that it is taught; 0 unless the gap is clear.
    """

    gain: float
    gap: float
    leak: float

    @classmethod
    def compare(cls, held: Beliefs, trained: Beliefs, taught: np.ndarray, label_shares: np.ndarray) -> "Audit":
        held_gains, trained_gains = gains(held, label_shares), gains(trained, label_shares)
        gain, error = float(held_gains.mean()), float(held_gains.std() / np.sqrt(len(held_gains)))
        gap = float(trained_gains.mean()) - gain
        if gap - 2 * error <= 0.1 * abs(gain) or not taught.any():
            return cls(gain, gap, 0.0)
        log_odds = scipy.special.logit(trained.probabilities[0].clip(1e-6, 1 - 1e-6).astype("float64"))

        def gap_left(leak: float) -> float:
            lost = scipy.special.log_expit(log_odds) - scipy.special.log_expit(log_odds - leak * taught)
            return float(gap - error - lost.mean())

        most = 10.0
        return cls(gain, gap, most if gap_left(most) > 0 else scipy.optimize.brentq(gap_left, 0, most))

    def has_stalled(self, last_gain: float, gain_before_last: float) -> bool:
        """Whether the network now memorises more than it learns, or has stopped learning."""
        memorising = self.leak > 0 and self.gain - last_gain < self.gap / 2
        return memorising or self.gain - gain_before_last < 0.01 * abs(self.gain)
