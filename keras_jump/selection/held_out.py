"""A network comes to believe what it is taught. Samples that it was not taught show by how much."""

import numpy as np
import pandas as pd
import scipy.optimize

from keras_jump.selection.evidence import TINY, Evidence
from keras_jump.selection.noise_model import PLAUSIBLY, NoiseModel


def choose(labels: np.ndarray, share: float, most: int, seed: int) -> np.ndarray:
    """The ids of that share of each class, rounded down, and of at most `most` in all. Sorted."""
    labelled = np.flatnonzero(labels >= 0)
    shuffled = labelled[np.argsort(np.random.default_rng([seed, len(labels), 0]).random(len(labels))[labelled])]
    classes = pd.Series(shuffled).groupby(labels[shuffled])
    # Each sample has the share at which its turn comes, so that every class gives its part.
    turns = ((classes.cumcount() + 1) / classes.transform("size")).to_numpy()
    chosen = np.flatnonzero(turns <= share)
    return np.sort(shuffled[chosen[np.argsort(turns[chosen], kind="stable")[:most]]])


def with_copies(taught: np.ndarray, groups: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """What each label was taught, by its own sample and by the others of its group that have it."""
    return np.asarray(pd.Series(taught).groupby([groups, labels]).transform("sum"))


def own_influence(evidence: Evidence, taught: np.ndarray, held: np.ndarray, deviations: float) -> tuple[float, float]:
    """By how much a label's score rose for each unit that it `taught`, and what the evidence is still worth.

    With that taken off, trained labels are as likely as those that were `held` out. A gap that may be chance is left.
    The clearer the gap, the more rests on this rough repair, until only the held samples count.
    """
    if held.all() or not held.any():
        return 0.0, 1.0

    def beliefs(influence: float) -> np.ndarray:
        return np.asarray(np.log(evidence.normalised(evidence.lowered(influence * taught).scores)[0] + TINY))

    before = beliefs(0)
    gap, by_chance = before[~held].mean() - before[held].mean(), deviations * before.std() / np.sqrt(held.sum())
    if gap <= by_chance:
        return 0.0, 1.0
    aim = before[held].mean() + by_chance**2 / gap

    def excess(influence: float) -> float:
        return float(beliefs(influence)[~held].mean() - aim)

    most = float(np.ptp(evidence.scores) / (np.abs(taught).mean() + TINY))  # Enough to turn any usual belief around.
    influence = scipy.optimize.brentq(excess, 0, most, rtol=1e-3) if excess(most) < 0 else 0.0
    return influence, held.mean() + (1 - held.mean()) * (by_chance / gap) ** 2


def fits(evidence: Evidence, noise: NoiseModel) -> np.ndarray:
    """How well each label is predicted, from 0 downwards: its log-likelihood, or -1 if it is not the top class.

    The second is for plausible noise. That can be learned, and the likelihood would favour a network that learns it.
    """
    if noise.rates[PLAUSIBLY]:
        return np.where(evidence.scores[0] >= evidence.scores[1], 0.0, -1.0)
    return np.asarray(np.log(noise.explain(evidence).likelihoods))


def fits_to_shares(evidence: Evidence, shares: np.ndarray) -> tuple[np.ndarray, float]:
    """The log-likelihoods of labels that are shared among the candidates, and the sharpness that makes them highest.

    What the shares leave goes to the other classes together.
    """

    def at(sharpness: float) -> np.ndarray:
        beliefs = evidence.normalised(sharpness * evidence.scores.astype("float64"))[evidence.candidates]
        others = (1 - (beliefs * (shares > 0)).sum(0)).clip(TINY)
        return np.asarray((shares * np.log(beliefs + TINY)).sum(0) + (1 - shares.sum(0)).clip(0) * np.log(others))

    best = scipy.optimize.minimize_scalar(lambda power: -at(np.exp(power)).sum(), bounds=(-5, 3), method="bounded")
    return at(sharpness := float(np.exp(best.x))), sharpness


def is_worse(fits: np.ndarray, best: np.ndarray, deviations: float) -> bool:
    """Whether the same samples' `fits` fall short of the best ones by over a standard error. NaN is unknown.

    A handful of samples does that by chance, so the sum must be large too.
    """
    losses = (best - fits)[~np.isnan(best - fits)]
    return len(losses) > 0 and bool(losses.sum() > max(losses.std() * np.sqrt(len(losses)), deviations**2 / 2))
