"""Which kinds of noise the evidence shows. Each must earn its place, so weak evidence means few flags."""

import dataclasses
from typing import NamedTuple

import numpy as np
import scipy.optimize

from keras_jump.selection.evidence import TINY, Evidence
from keras_jump.selection.noise_model import BY_FREQUENCY, EVENLY, PLAUSIBLY, NoiseModel
from keras_jump.selection.pairs import Pairs
from keras_jump.settings import Settings

SHARPER = 4  # What `_crisp` multiplies the sharpness by.
FIRMER = 2  # And `for_lessons`, and the lessons that follow a review.


class Estimate(NamedTuple):
    """Two views of one fit, as a false alarm costs a report more than it costs training."""

    for_report: NoiseModel
    for_training: NoiseModel


def estimate(
    evidence: Evidence, settings: Settings, worth: float = 1.0, *, presuming: bool = False, presumed: bool = False
) -> Estimate:
    """Fits the kinds of noise one after the other, and keeps those that are clear.

    Args:
        worth: Of a sample here, against one that was held out. It is under 1 if the network has memorised.
        presuming: Whether training may allow for noise that the evidence merely does not rule out.
        presumed: Whether it has. The network then fits that noise, which takes strong evidence to report.
    """
    sample = evidence[spread(len(evidence), settings.most_fitted)]
    # A class that only the sample lacks keeps a trace of a share.
    shares = shares_of(sample.labels, evidence.num_classes) + TINY * shares_of(evidence.labels, evidence.num_classes)
    blank = NoiseModel(shares, settings.flatness)
    # From no noise, a network that has learned the noise would leave the likelihood on a lower peak.
    drawn = blank.with_rates(0.2, 0.1, sharpness=2.0).fitted(sample, [EVENLY, BY_FREQUENCY])
    beliefs = drawn.explain(evidence).in_candidates
    predicted = np.take_along_axis(evidence.classes, beliefs.argmax(0)[None], 0)[0]
    pairs, clear = Pairs.counted(predicted, beliefs.max(0), evidence.labels, drawn.background, settings.deviations)
    paired = _beside(pairs, drawn, sample, settings, worth, presuming, presumed)
    if clear or not len(pairs.rates):
        return paired
    # A network that goes on to learn a pair hides it. One that is kept from it soon shows whether it is real.
    return paired._replace(for_report=_beside(Pairs(), drawn, sample, settings, worth, presuming, presumed).for_report)


def _beside(
    pairs: Pairs, drawn: NoiseModel, sample: Evidence, settings: Settings, worth: float, presuming: bool, presumed: bool
) -> Estimate:
    """The drawn noise that there is beside these pairs. `drawn` is its fit without them."""
    least_gain = settings.deviations**2 / 2
    if len(pairs.rates):
        drawn = dataclasses.replace(drawn, pairs=pairs).fitted(sample, [EVENLY, BY_FREQUENCY])
    undrawn = NoiseModel(drawn.label_shares, settings.flatness, pairs=pairs).fitted(sample)
    even, ways = drawn.with_rates(drawn.rates.sum()).fitted(sample, [EVENLY]), [EVENLY, BY_FREQUENCY]
    # A network that neglects the rare classes imitates draws by frequency.
    if drawn.log_likelihood - max(even.log_likelihood, undrawn.log_likelihood) < settings.strong_gain:
        drawn, ways = even, [EVENLY]

    gain = drawn.log_likelihood - undrawn.log_likelihood
    if gain <= (max(settings.strong_gain, least_gain) if presumed else least_gain / worth):
        crisp, least = _crisp(undrawn, sample, EVENLY), undrawn.log_likelihood - (2 * settings.deviations) ** 2 / 2
        # A network that always predicts the commonest class has a gap too, with nothing on the other side.
        is_possible = crisp.log_likelihood > least and crisp.gain_a_sample(len(sample)) * len(sample) > least_gain
        if is_possible and _has_gap(undrawn, sample):
            return Estimate(crisp, crisp)
        # A small set cannot show its noise, nor rule it out, and training on wrong labels costs more than doubting.
        if gain > least_gain or not presuming:
            return Estimate(undrawn, drawn if gain > least_gain else undrawn)
        if crisp.log_likelihood < least:  # One rare class rules out even noise, and no other kind.
            crisp = _crisp(undrawn, sample, BY_FREQUENCY)
        return Estimate(undrawn, crisp if crisp.log_likelihood > least else undrawn)
    only_drawn = Estimate(_beyond_chance(drawn, sample, least_gain / gain), drawn)
    if not settings.flatness or sample.num_classes == 2:  # Between two classes there is no likelier wrong label.
        return only_drawn
    richer = drawn.fitted(sample, [*ways, PLAUSIBLY])
    lost = pairs.lost(sample.num_classes).mean()
    is_outvoted = 1 - lost - richer.rates.sum() < lost  # Then it only stands in for a calibration that fits poorly.
    if is_outvoted or richer.log_likelihood - drawn.log_likelihood < least_gain:
        return only_drawn
    if richer.explain(sample).in_candidates.max(0).mean() > settings.least_sureness:
        # A network's own mistakes look plausible too, so clean labels gain a little from such noise.
        if richer.log_likelihood - undrawn.log_likelihood < settings.strong_gain:
            return only_drawn
        # One network should also get to mend them. Not so if it is learning noise, as members do over a whole run.
        return Estimate(richer, richer if worth < 1 or len(pairs.rates) or settings.members > 1 else drawn)
    # A weak one makes too many of them to tell. They are taken for its own, and only what they leave is noise.
    if undrawn.fitted(sample.levelled()).log_likelihood > richer.log_likelihood:  # Its sureness means nothing.
        return Estimate(undrawn, undrawn)
    left = richer.with_rates(*richer.rates[:PLAUSIBLY]).fitted(sample)
    gain = richer.log_likelihood - undrawn.fitted(sample, [PLAUSIBLY]).log_likelihood
    return Estimate(_beyond_chance(left, sample, least_gain / gain) if gain > least_gain / worth else undrawn, left)


def _beyond_chance(noise: NoiseModel, sample: Evidence, by_chance: float) -> NoiseModel:
    """Noise that only just stands out from a network's own mistakes has mostly been overrated, and is taken down.

    So flags grow from none as the evidence does. Noise that outnumbers those mistakes is not made of them, and stays.

    Args:
        by_chance: The share of the noise's gain in likelihood that chance could give.
    """
    beliefs = noise.explain(sample).in_candidates
    own, disagreements = 1 - beliefs.max(0).mean(), (beliefs.argmax(0) > 0).mean()
    if (lead := min(1.0, 2 * own / (disagreements + TINY) - 1)) <= 0:
        return noise
    return dataclasses.replace(noise, rates=noise.rates * np.float32(1 - by_chance * lead)).fitted(sample)


def _crisp(undrawn: NoiseModel, evidence: Evidence, way: int) -> NoiseModel:
    """The model in which nearly every disagreement is noise, drawn in this way."""
    sharp, room = undrawn.sharpened(SHARPER), 1 - float(undrawn.pairs.lost(evidence.num_classes).max())

    def at(rate: float) -> NoiseModel:
        return sharp.with_rates(rate * (way == EVENLY), rate * (way == BY_FREQUENCY))

    best = scipy.optimize.minimize_scalar(
        lambda rate: -np.log(at(rate).explain(evidence).likelihoods).sum(), bounds=(0, room), method="bounded"
    )
    return dataclasses.replace(at(best.x), log_likelihood=-best.fun)


def _has_gap(undrawn: NoiseModel, evidence: Evidence) -> bool:
    """Whether hardly a sample lies near a boundary.

    In such a gap, the likelihood cannot tell noise from a network that is evenly unsure. But classes that overlap have
    samples all across their boundary, so their doubt falls only as fast as the sharpness grows.
    """
    before, after = (model.explain(evidence).in_candidates for model in (undrawn, undrawn.sharpened(SHARPER)))
    return bool(1 - after.max(0).mean() < (1 - before.max(0).mean()) / SHARPER**2)


def for_lessons(noise: NoiseModel, *, first: bool, settled: bool) -> NoiseModel:
    """For training, which would otherwise deepen three mistakes.

    After its `first` epoch a network has whole classes wrong, and correcting for pairs would keep them so. Until it has
    `settled`, a class that it splits with its pair's label is counted both ways, and correcting for that gives the
    class away. And it would learn where a pair or a plausible label is more frequent than on average, which firmer
    beliefs keep it from.
    """
    if not len(noise.pairs.rates):
        return noise.sharpened(FIRMER) if noise.rates[PLAUSIBLY] else noise
    if first:
        return dataclasses.replace(noise, pairs=Pairs())
    if not settled:
        return dataclasses.replace(noise, pairs=noise.pairs.one_way(len(noise.label_shares)))
    return noise.sharpened(FIRMER)


def from_verdicts(evidence: Evidence, rejected: np.ndarray, settings: Settings) -> NoiseModel:
    """For beliefs that another rule has trained into agreement with its verdicts: even noise, as much as it rejects."""
    size, sample = evidence.num_classes, evidence[spread(len(evidence), settings.most_fitted)]
    rate = min(rejected.mean() * size / (size - 1), 1 - 1 / len(evidence))
    blank = NoiseModel(shares_of(evidence.labels, size), settings.flatness)
    # Averages over a run's visits hedge. They are sharpened until they account for nearly all that was rejected.
    for sharpness in np.geomspace(1, 16, 9):
        noise = blank.with_rates(rate, sharpness=sharpness)
        if 1 - noise.explain(sample).posterior[0].mean() > 0.95 * rejected.mean():
            break
    return noise


def shares_of(labels: np.ndarray, num_classes: int) -> np.ndarray:
    return np.asarray(
        np.bincount(labels[labels >= 0], minlength=num_classes) / np.count_nonzero(labels >= 0), "float32"
    )


def spread(count: int, most: int) -> np.ndarray:
    """At most `most` of the numbers below `count`, the same each time."""
    return np.arange(count) if count <= most else np.sort(np.random.default_rng(0).choice(count, most, replace=False))
